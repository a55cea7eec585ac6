//! The `tojson` filter of chat templates, which is Python's `json.dumps`. Its spacing ends up in
//! the prompt, so it has to match.

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind, Value};
use serde_json::Value as Json;

const MAX_INDENT: usize = 64;

struct Style {
    indent: Option<usize>,
    item_separator: String,
    key_separator: String,
}

pub(crate) fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let (sort_keys, ensure_ascii) = (flag("sort_keys")?, flag("ensure_ascii")?);
    let indent = options.get::<Option<usize>>("indent")?;
    if indent.is_some_and(|indent| indent > MAX_INDENT) {
        return Err(raised(format!("tojson indents by at most {MAX_INDENT}")));
    }
    let [item_separator, key_separator] = match options.get::<Option<Vec<String>>>("separators")? {
        Some(pair) => {
            pair.try_into().map_err(|_| raised("tojson takes two separators".to_owned()))?
        }
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(str::to_owned),
    };
    options.assert_all_used()?;

    let mut json = serde_json::to_value(value).map_err(|error| raised(error.to_string()))?;
    if sort_keys {
        json.sort_all_objects();
    }
    let text = Style { indent, item_separator, key_separator }.write(&json, 0);
    Ok(if ensure_ascii { escape_non_ascii(&text) } else { text })
}

/// As `json.dumps` writes it by default, but for non-ASCII characters, which stay.
pub(crate) fn dumps(json: &Json) -> String {
    Style { indent: None, item_separator: ", ".into(), key_separator: ": ".into() }.write(json, 0)
}

impl Style {
    fn write(&self, json: &Json, depth: usize) -> String {
        let member = |(key, value): (&String, &Json)| {
            format!(
                "{}{}{}",
                Json::from(key.as_str()),
                self.key_separator,
                self.write(value, depth + 1)
            )
        };
        let (open, items, close): (_, Vec<_>, _) = match json {
            Json::Array(items) if !items.is_empty() => {
                ('[', items.iter().map(|item| self.write(item, depth + 1)).collect(), ']')
            }
            Json::Object(members) if !members.is_empty() => {
                ('{', members.iter().map(member).collect(), '}')
            }
            Json::Number(number) if number.is_f64() => {
                return number.as_f64().map(python_float).unwrap_or_default();
            }
            leaf => return leaf.to_string(),
        };
        let line = |depth: usize| {
            self.indent.map(|width| format!("\n{}", " ".repeat(width * depth))).unwrap_or_default()
        };
        let separator = format!("{}{}", self.item_separator, line(depth + 1));
        format!("{open}{}{}{}{close}", line(depth + 1), items.join(&separator), line(depth))
    }
}

/// Rust turns to an exponent where Python does, but gives it no sign or second digit.
fn python_float(value: f64) -> String {
    let text = format!("{value:?}");
    let with_exponent = text.split_once('e').and_then(|(digits, exponent)| {
        Some(format!("{digits}e{:+03}", exponent.parse::<i32>().ok()?))
    });
    with_exponent.unwrap_or(text)
}

fn escape_non_ascii(text: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(escape).collect()
}

pub(crate) fn raised(message: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_written_as_python_writes_them() {
        let python = "[1e-06, 1.5e-05, 0.0001, 2.0, -0.25, 1000000000000000.0, 1e+16, 1e+100, 3]";
        let style = Style { indent: None, item_separator: ", ".into(), key_separator: ": ".into() };
        assert_eq!(style.write(&serde_json::from_str(python).unwrap(), 0), python);
    }
}
