//! Reads one column of a row. Errors name the column; the caller adds the place.

pub(crate) use reroll_protocol::filled_column as present;
use reroll_protocol::{Message, column};
use serde_json::Value;

use crate::formats::Columns;

/// Above this a JSON number may have lost digits while it was parsed.
const EXACT_FLOAT_MAX: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// The chat in a column.
pub(crate) fn messages(columns: &Columns, name: &str) -> Result<Vec<Message>, String> {
    let chat = present(columns, name).ok_or_else(|| missing(columns, name))?;
    Message::list(chat).map_err(|cause| format!("column `{name}`: {cause}"))
}

/// Whatever the column holds, as text: JSON unless it is a string.
pub(crate) fn reference_text(columns: &Columns, name: &str) -> Option<String> {
    let value = present(columns, name)?;
    Some(value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned()))
}

/// A string or a number, as trimmed text.
pub(crate) fn scalar(columns: &Columns, name: &str) -> Result<Option<String>, String> {
    match present(columns, name) {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.trim().to_owned())),
        Some(Value::Number(number))
            if number.is_f64() && number.as_f64().map(f64::abs) >= Some(EXACT_FLOAT_MAX) =>
        {
            Err(format!(
                "column `{name}`: the number is too large to be read exactly; write it as a string"
            ))
        }
        Some(Value::Number(number)) => Ok(Some(number.to_string())),
        Some(_) => Err(format!("column `{name}` has to be a string or a number")),
    }
}

/// The error for a column that is not [`present`].
pub(crate) fn missing(columns: &Columns, name: &str) -> String {
    if column(columns, name).is_some() {
        return format!("column `{name}` is empty");
    }
    let nested = |(outer, value): (&String, &Value)| match value.as_object() {
        Some(inner) if !inner.is_empty() => {
            Vec::from_iter(inner.keys().map(|it| format!("{outer}.{it}")))
        }
        _ => vec![outer.clone()],
    };
    let names = Vec::from_iter(columns.iter().flat_map(nested));
    format!("column `{name}` is missing (the row has: {:.300})", listed(names.iter()))
}

pub(crate) fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.map(String::as_str).collect::<Vec<_>>().join(", ")
}
