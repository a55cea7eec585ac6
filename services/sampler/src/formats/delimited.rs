//! CSV and TSV. Every cell is text, so `007` and long numbers stay as they were written.

use csv::{ReaderBuilder, StringRecord};

use super::spreadsheet::{mangled_answer, totals_label};
use super::{
    Answers, Columns, Fault, RowLocation, Table, Wanted, check_row_count, check_row_size,
    with_plain_newlines,
};

const DELIMITERS: [u8; 4] = *b",\t;|";
/// The header is looked for in this many lines.
const HEADER_LINES: usize = 20;
/// What spreadsheets and databases write in place of a value, in any case.
const NO_VALUE: [&str; 10] =
    ["nan", "n/a", "null", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"];

pub(super) struct DelimitedTable {
    header: Header,
    /// Each with its line.
    rows: Vec<(usize, StringRecord)>,
}

struct Header {
    delimiter: u8,
    /// Up to the last column that has a name.
    written: Vec<String>,
    /// The same, with the wanted ones spelled as the settings spell them.
    names: Vec<String>,
    /// Spaces around the names show that those around the cells are layout too.
    is_padded: bool,
    line: usize,
    /// Where the rows start, in bytes.
    end: usize,
}

struct Record<'a> {
    line: usize,
    cells: StringRecord,
    source: &'a str,
}

pub(super) fn read(text: String, wanted: Wanted<'_>) -> Result<DelimitedTable, Fault> {
    let text = with_plain_newlines(text);
    let header = Header::find(&text, wanted)?;
    let mut rows = Vec::new();
    for record in records(&text[header.end..], header.delimiter, header.line + 1) {
        let cells = || record.cells.iter().map(str::trim);
        // Files that were joined end to end repeat the header.
        let is_header = cells().take(header.names.len()).eq(&header.written);
        if is_header || cells().all(str::is_empty) {
            continue;
        }
        header
            .check(&record, wanted)
            .map_err(|cause| RowLocation::Line(record.line).fault(cause))?;
        rows.push((record.line, record.cells));
        check_row_count(rows.len())?;
    }
    Ok(DelimitedTable { header, rows })
}

/// The records of `text`, which begins on line `first_line` of its file.
fn records(text: &str, delimiter: u8, first_line: usize) -> impl Iterator<Item = Record<'_>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    // Its only errors are failed I/O, bad UTF-8 and uneven rows, and none can occur here.
    let mut all = builder.from_reader(text.as_bytes()).into_records();
    std::iter::from_fn(move || {
        let cells = all.next()?.ok()?;
        let (start, end) = (cells.position()?, all.reader().position());
        // A record's position is that of the blank lines before it.
        let read = &text[start.byte() as usize..end.byte() as usize];
        let source = read.trim_start_matches(['\n', '\r']);
        let line = first_line + start.line() as usize - 1 + read.len() - source.len();
        Some(Record { line, cells, source })
    })
}

impl Header {
    /// The header is the line that names the wanted columns, which also tells the delimiter.
    /// Whatever stands above it is a title.
    fn find(text: &str, wanted: Wanted<'_>) -> Result<Self, Fault> {
        let mut candidates = Vec::new();
        let mut end = 0;
        for (source, line) in text.split_inclusive('\n').zip(1..).take(HEADER_LINES) {
            end += source.len();
            check_row_size(source.len()).map_err(|cause| RowLocation::Line(line).fault(cause))?;
            candidates.extend(
                DELIMITERS.map(|delimiter| Self::new(source, delimiter, line, end, wanted)),
            );
        }
        // An agent's rows need no prompt, whose name is then empty.
        let lacks = |header: &Self, name: &str| {
            !name.is_empty() && header.names.iter().all(|found| found != name)
        };
        let lacks_prompt = |it: &Self| {
            lacks(it, wanted.prompt) && wanted.other_prompts.iter().all(|name| lacks(it, name))
        };
        let best =
            candidates.into_iter().filter(|header| !header.names.is_empty()).min_by_key(|header| {
                (
                    lacks(header, wanted.prompt),
                    lacks_prompt(header),
                    lacks(header, wanted.answer),
                    header.names.len() < 2,
                )
            });
        let header =
            best.ok_or_else(|| format!("its first {HEADER_LINES} lines hold no header"))?;
        let place = RowLocation::Line(header.line);
        if lacks_prompt(&header) {
            return Err(place.fault(format!(
                "column `{}` is missing: no header in the first {HEADER_LINES} lines names it (this line has: {:.300})",
                wanted.prompt,
                header.names.join(", ")
            )));
        }
        let mut seen = std::collections::HashSet::new();
        match header.names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            Some(name) => Err(place.fault(format!("the header names column `{name:.80}` twice"))),
            None => Ok(header),
        }
    }

    fn new(source: &str, delimiter: u8, line: usize, end: usize, wanted: Wanted<'_>) -> Self {
        let cells = records(source, delimiter, line).next().map(|record| record.cells);
        let cells = cells.unwrap_or_default();
        let mut names: Vec<_> = cells.iter().map(|name| name.trim().to_owned()).collect();
        let is_padded = !cells.iter().eq(&names);
        while names.pop_if(|name| name.is_empty()).is_some() {}
        let written = names.clone();
        let known = [wanted.prompt, wanted.answer].into_iter().chain(wanted.optional);
        for name in known.chain(wanted.other_prompts.iter().copied()) {
            if names.iter().all(|found| found != name) {
                // If two are alike, they are refused as one name used twice.
                let alike = names.iter_mut().filter(|found| loosely(found) == loosely(name));
                alike.for_each(|found| name.clone_into(found));
            }
        }
        Self { delimiter, written, names, is_padded, line, end }
    }

    fn check(&self, record: &Record<'_>, wanted: Wanted<'_>) -> Result<(), String> {
        self.check_quotes(record)?;
        check_row_size(record.source.len())?;
        let (cells, width) = (&record.cells, self.names.len());
        if cells.len() < width || cells.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
            return Err(format!(
                "the header on line {} has {width} columns, but this row has {}; a cell that holds {:?} or a line break needs quotes",
                self.line,
                cells.len(),
                char::from(self.delimiter)
            ));
        }
        match self.names.iter().zip(cells).find(|(name, _)| *name == wanted.answer) {
            Some((name, cell))
                if NO_VALUE.iter().any(|mark| mark.eq_ignore_ascii_case(cell.trim())) =>
            {
                Err(format!("column `{name}`: `{}` stands for a missing value", cell.trim()))
            }
            // Spreadsheets separate by semicolons where the comma is the decimal mark.
            Some((name, cell)) if self.delimiter == b';' && may_have_decimal_comma(cell) => {
                Err(format!(
                    "column `{name}`: in a file with semicolons, the comma in `{cell:.80}` may be a decimal mark; write numbers with a decimal point and no separators, and lists with a space after the comma"
                ))
            }
            _ => Ok(()),
        }
    }

    /// The parser forgives any quoting, and would swallow the rows after a stray quote.
    fn check_quotes(&self, record: &Record<'_>) -> Result<(), String> {
        let mut rest = record.source;
        for (index, cell) in record.cells.iter().enumerate() {
            let after = if rest.starts_with('"') {
                rest.strip_prefix(&format!("\"{}\"", cell.replace('"', "\"\"")))
            } else {
                rest.strip_prefix(cell).filter(|_| !cell.trim_start().starts_with('"'))
            };
            let Some(after) = after else {
                let name = self.names.get(index).cloned().unwrap_or((index + 1).to_string());
                return Err(format!(
                    "column `{name}`: a quote is not closed, or there is text or a space outside it; quote the whole cell and double the quotes inside it"
                ));
            };
            rest = after.strip_prefix(char::from(self.delimiter)).unwrap_or(after);
        }
        Ok(())
    }
}

/// `Ground Truth` is how a person heads the column `ground_truth`.
fn loosely(name: &str) -> String {
    name.to_lowercase().replace([' ', '-'], "_")
}

fn may_have_decimal_comma(cell: &str) -> bool {
    cell.split_once(',').is_some_and(|(whole, fraction)| {
        whole.ends_with(|last: char| last.is_ascii_digit())
            && fraction.starts_with(|first: char| first.is_ascii_digit())
            && !fraction.contains([',', '.'])
            && !whole.contains(['(', '[', '{'])
    })
}

impl Table for DelimitedTable {
    fn check_as_typed(&self, wanted: Wanted<'_>, answers: Answers) -> Result<(), Fault> {
        let column = self.header.names.iter().position(|name| name == wanted.answer);
        for (line, cells) in &self.rows {
            let refuse = |cause| Err(RowLocation::Line(*line).fault(cause));
            if let Some(label) = totals_label(cells.iter()).filter(|_| cells.len() > 1) {
                return refuse(format!("`{label}` looks like a row of totals; delete the row"));
            }
            let answer = column.filter(|_| answers != Answers::Ungraded).map(|at| cells[at].trim());
            if let Some(answer) = answer
                && let Some(why) = mangled_answer(answer, answers == Answers::Math)
            {
                return refuse(format!("column `{}`: `{answer}` {why}", wanted.answer));
            }
        }
        Ok(())
    }

    fn row_count(&self) -> usize {
        self.rows.len()
    }

    fn place(&self, index: usize) -> RowLocation {
        RowLocation::Line(self.rows[index].0)
    }

    fn columns(&self, index: usize) -> Result<Columns, Fault> {
        let Header { names, is_padded, .. } = &self.header;
        // pandas writes its index as a column without a name.
        let named = names.iter().zip(&self.rows[index].1).filter(|(name, _)| !name.is_empty());
        let column = |(name, cell): (&String, &str)| {
            (name.clone(), if *is_padded { cell.trim() } else { cell }.into())
        };
        Ok(named.map(column).collect())
    }
}
