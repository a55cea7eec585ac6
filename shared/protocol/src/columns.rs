//! The columns of a data row.

use serde_json::{Map, Value};

pub type Columns = Map<String, Value>;

/// The column of this name. Failing that, a dotted name is a path into nested objects and lists.
pub fn column<'a>(columns: &'a Columns, name: &str) -> Option<&'a Value> {
    columns.get(name).or_else(|| {
        let mut path = name.split('.');
        let outer = columns.get(path.next()?)?;
        path.try_fold(outer, |value, part| match value {
            Value::Array(items) => items.get(part.parse::<usize>().ok()?),
            _ => value.get(part),
        })
    })
}

/// As [`column`], unless it is null or blank. Tables fill unused cells with those.
pub fn filled_column<'a>(columns: &'a Columns, name: &str) -> Option<&'a Value> {
    column(columns, name).filter(|value| {
        !value.is_null() && value.as_str().is_none_or(|text| !text.trim().is_empty())
    })
}
