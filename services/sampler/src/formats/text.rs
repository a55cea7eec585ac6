//! Plain text: each line that is not blank is a row with the one column `text`.

use std::ops::Range;

use super::{
    Columns, Fault, RowLocation, Table, check_row_count, check_row_size, with_plain_newlines,
};

/// A row's place, and its bytes in the file's text.
pub(super) type Span = (RowLocation, Range<usize>);

/// A file's text, cut into rows that are parsed on demand. JSON files use it too.
pub(super) struct TextTable {
    pub text: String,
    pub rows: Vec<Span>,
    pub parse: fn(RowLocation, &str) -> Result<Columns, Fault>,
}

pub(super) fn read(text: String) -> Result<TextTable, Fault> {
    let text = with_plain_newlines(text);
    let parse = |_, line: &str| Ok(Columns::from_iter([("text".to_owned(), line.into())]));
    Ok(TextTable { rows: filled_lines(&text)?, text, parse })
}

pub(super) fn filled_lines(text: &str) -> Result<Vec<Span>, Fault> {
    let (mut rows, mut start) = (Vec::new(), 0);
    for (line, number) in text.split('\n').zip(1..) {
        if !line.trim().is_empty() {
            let place = RowLocation::Line(number);
            check_row_size(line.len()).map_err(|cause| place.fault(cause))?;
            rows.push((place, start..start + line.len()));
            check_row_count(rows.len())?;
        }
        start += line.len() + 1;
    }
    Ok(rows)
}

impl Table for TextTable {
    fn row_count(&self) -> usize {
        self.rows.len()
    }

    fn place(&self, index: usize) -> RowLocation {
        self.rows[index].0
    }

    fn columns(&self, index: usize) -> Result<Columns, Fault> {
        let (place, bytes) = &self.rows[index];
        (self.parse)(*place, &self.text[bytes.clone()])
    }
}
