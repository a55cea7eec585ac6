//! Reads the columns that hold tests. Errors name the column.

use super::suite::Test;
use serde_json::{Map, Value};

pub type Columns = Map<String, Value>;

pub fn each<Case>(
    column: &str,
    cases: impl IntoIterator<Item = Case>,
    read: impl Fn(Case) -> Result<Test, String>,
) -> Result<Vec<Test>, String> {
    let placed = |(index, case): (usize, Case)| {
        read(case).map_err(|cause| format!("test {} of `{column}` {cause}", index + 1))
    };
    cases.into_iter().enumerate().map(placed).collect()
}

/// A list, or a JSON string of one. `None` if it is missing or empty.
pub fn list(columns: &Columns, name: &str) -> Result<Option<Vec<Value>>, String> {
    let items = match columns.get(name) {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::String(json)) if is_blank(json) => Vec::new(),
        Some(Value::String(json)) => serde_json::from_str(json)
            .map_err(|error| format!("`{name}` is not a JSON list: {:.200}", error.to_string()))?,
        Some(Value::Array(items)) => items.clone(),
        Some(_) => return Err(format!("`{name}` is not a list")),
    };
    Ok((!items.is_empty()).then_some(items))
}

pub fn text<'a>(columns: &'a Columns, name: &str) -> Option<&'a str> {
    columns.get(name)?.as_str().filter(|text| !is_blank(text))
}

/// Some data sets give a text as the list of its lines.
pub fn lines(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(lines)).join("\n"),
        other => other.to_string(),
    }
}

pub fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}
