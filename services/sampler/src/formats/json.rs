//! JSON Lines, or one JSON array.

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use super::text::{Span, TextTable, filled_lines};
use super::{
    Columns, Fault, RowLocation, check_row_count, check_row_size, count_newlines,
    with_plain_newlines,
};

/// The content decides between an array and JSON Lines, since `.json` is used for both.
pub(super) fn read(text: String) -> Result<TextTable, Fault> {
    let text = with_plain_newlines(text);
    let rows = match text.trim_start().strip_prefix('[') {
        Some(items) => array_items(&text, items)?,
        None => filled_lines(&text)?,
    };
    Ok(TextTable { text, rows, parse })
}

/// `rest` is the end of `text`, after the opening bracket.
fn array_items<'a>(text: &'a str, mut rest: &'a str) -> Result<Vec<Span>, Fault> {
    let mut rows = Vec::new();
    let (mut line, mut counted_to) = (1, 0);
    while rest.trim() != "]" {
        let start = text.len() - rest.trim_start().len();
        line += count_newlines(&text.as_bytes()[counted_to..start]);
        counted_to = start;
        let place = RowLocation::Item { line, row: rows.len() + 1 };

        let mut values = Deserializer::from_str(&text[start..]).into_iter::<IgnoredAny>();
        let end = match values.next() {
            Some(Ok(_)) => start + values.byte_offset(),
            Some(Err(error)) => return Err(invalid_json(place, &text[start..], &error)),
            None => return Err(place.fault("the array is not closed")),
        };
        check_row_size(end - start).map_err(|cause| place.fault(cause))?;
        rest = text[end..].trim_start();
        if rest.trim_end() != "]" {
            rest = rest.strip_prefix(',').ok_or_else(|| {
                place.fault("a comma, or `]` and the end of the file, has to follow this row")
            })?;
        }
        rows.push((place, start..end));
        check_row_count(rows.len())?;
    }
    Ok(rows)
}

fn parse(place: RowLocation, row: &str) -> Result<Columns, Fault> {
    let row = row.trim_end();
    match serde_json::from_str(row) {
        Ok(Value::Object(columns)) => Ok(columns),
        Ok(_) => Err(place.fault("a row has to be a JSON object")),
        Err(error) => Err(invalid_json(place, row, &error)),
    }
}

fn invalid_json(place: RowLocation, row: &str, error: &serde_json::Error) -> Fault {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    let line = row.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let found = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    // Python's `json` writes these.
    let cause = match ["NaN", "Infinity"].into_iter().find(|word| found.starts_with(word)) {
        Some(word) => format!("`{word}` is not a JSON value; write null"),
        None => cause.to_owned(),
    };
    if let RowLocation::Item { line, row } = place {
        // The parser counts lines from the start of the row.
        let line = line + error.line().saturating_sub(1);
        return RowLocation::Item { line, row }.fault(format!("invalid JSON: {cause}"));
    }
    let advice = if error.is_eof() { "; each row has to be whole on one line" } else { "" };
    place.fault(format!("invalid JSON at byte {}: {cause}{advice}", error.column()))
}
