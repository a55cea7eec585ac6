//! A ground truth that is JSON, or that Python has printed, as in open-instruct's data sets.

use crate::text::pattern;
use regex::{Captures, Regex};
use serde_json::Value;
use std::sync::LazyLock;

/// A list of one text, that holds a list of one text, that holds the object.
const WRAPPINGS_MAX: usize = 4;

static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|None|True|False"#));
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\\(?:x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|[nrt\\'\x22])")
});

/// The value, out of any lists of one item and texts that wrap it.
pub fn unwrapped(text: &str) -> serde_json::Result<Value> {
    let mut value = parse(text)?;
    for _ in 0..WRAPPINGS_MAX {
        value = match value {
            Value::Array(mut items) if items.len() == 1 => items.remove(0),
            Value::String(text) => parse(&text)?,
            _ => break,
        };
    }
    Ok(value)
}

fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).or_else(|error| {
        let json = TOKEN.replace_all(text, |token: &Captures<'_>| match &token[0] {
            "None" => "null".to_owned(),
            word @ ("True" | "False") => word.to_lowercase(),
            quoted => Value::from(unescaped(&quoted[1..quoted.len() - 1])).to_string(),
        });
        serde_json::from_str(&json).map_err(|_| error)
    })
}

fn unescaped(text: &str) -> String {
    let character = |escape: &Captures<'_>| match &escape[0][1..] {
        "n" => "\n".to_owned(),
        "r" => "\r".to_owned(),
        "t" => "\t".to_owned(),
        mark if mark.len() == 1 => mark.to_owned(),
        code => {
            let character = u32::from_str_radix(&code[1..], 16).ok().and_then(char::from_u32);
            character.unwrap_or(char::REPLACEMENT_CHARACTER).into()
        }
    };
    ESCAPE.replace_all(text, character).into_owned()
}
