//! Reads one column of a row. Errors name the column; the caller adds the place.

use serde_json::Value;

use crate::formats::Columns;

/// Many templates leave out a message of any other role without a word.
const ROLES: [&str; 7] =
    ["system", "user", "assistant", "tool", "developer", "function", "ipython"];
/// Above this a JSON number may have lost digits while it was parsed.
const EXACT_FLOAT_MAX: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// A list of messages, or a JSON string of one.
pub(crate) fn messages(chat: &Value) -> Result<Vec<Value>, String> {
    let chat = match chat {
        Value::String(text) => serde_json::from_str(text).map_err(|error| {
            let advice = match text.starts_with("[{'") {
                true => "this is how Python prints a list, so write it with json.dumps",
                false => "name a column of plain text in data_args.question",
            };
            format!("the string is not a list of messages in JSON ({error}); {advice}")
        })?,
        other => other.clone(),
    };
    let messages = match chat {
        Value::Array(messages) if !messages.is_empty() => messages,
        _ => return Err("it has to be a list of one or more messages".to_owned()),
    };
    for (message, number) in messages.iter().zip(1..) {
        if !message["role"].as_str().is_some_and(|role| ROLES.contains(&role)) {
            return Err(format!(
                "message {number} needs a `role` among {}, not {:.80}",
                ROLES.join(", "),
                message["role"].to_string()
            ));
        }
        let only_calls_tools = message["content"].is_null() && message["tool_calls"].is_array();
        if !message["content"].is_string() && !only_calls_tools {
            return Err(format!("message {number} needs a string as its `content`"));
        }
    }
    Ok(messages)
}

/// Tables fill unused columns with null or with an empty string.
pub(crate) fn present<'a>(columns: &'a Columns, name: &str) -> Option<&'a Value> {
    columns.get(name).filter(|value| {
        !value.is_null() && value.as_str().is_none_or(|text| !text.trim().is_empty())
    })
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
    if columns.contains_key(name) {
        return format!("column `{name}` is empty");
    }
    format!("column `{name}` is missing (the row has: {:.300})", listed(columns.keys()))
}

pub(crate) fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.map(String::as_str).collect::<Vec<_>>().join(", ")
}
