//! From a file's bytes to rows of named columns. A row is decoded only when it is asked for, so
//! that many threads can share that work.

mod arrow_values;
mod columnar;
mod delimited;
mod json;
mod spreadsheet;
mod text;

use std::path::Path;

use reroll_config::RewardWorker;

/// A file is held in memory whole. The limit holds on disk and after decompression.
pub(crate) const FILE_GIB_MAX: u64 = 4;
const FILE_ROWS_MAX: usize = 10_000_000;
const ROW_MIB_MAX: usize = 16;

pub(crate) use reroll_protocol::Columns;

pub(crate) trait Table: Send + Sync {
    fn row_count(&self) -> usize;
    fn place(&self, index: usize) -> RowLocation;
    fn columns(&self, index: usize) -> Result<Columns, Fault>;
    /// Only the formats that spreadsheets save have anything to check.
    fn check_as_typed(&self, _: Wanted<'_>, _: Answers) -> Result<(), Fault> {
        Ok(())
    }
}

/// What becomes of the answers in a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Answers {
    /// They are text to imitate, as in SFT.
    Ungraded,
    Graded,
    Math,
}

impl Answers {
    pub fn of(graders: impl IntoIterator<Item = RewardWorker>) -> Self {
        let of = |grader| if grader == RewardWorker::Math { Self::Math } else { Self::Graded };
        graders.into_iter().map(of).max().unwrap_or(Self::Ungraded)
    }
}

/// Where a row is. All counts are from 1.
#[derive(Clone, Copy)]
pub(crate) enum RowLocation {
    Line(usize),
    Row(usize),
    /// In a JSON array, all of which may be on one line.
    Item {
        line: usize,
        row: usize,
    },
}

/// What is wrong with a file, or with one place in it.
pub(crate) struct Fault {
    pub place: Option<RowLocation>,
    pub cause: String,
}

impl RowLocation {
    pub fn fault(self, cause: impl Into<String>) -> Fault {
        Fault { place: Some(self), cause: cause.into() }
    }
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self { place: None, cause }
    }
}

/// The names of the columns that are read.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub prompt: &'a str,
    pub answer: &'a str,
    pub optional: [&'a str; 3],
    /// Any of these can take the place of `prompt`.
    pub other_prompts: &'a [&'a str],
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Json,
    Parquet,
    Arrow,
    Delimited,
    Text,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self, String> {
        match extension(path).as_str() {
            "jsonl" | "ndjson" | "json" => Ok(Self::Json),
            "parquet" => Ok(Self::Parquet),
            "arrow" | "feather" => Ok(Self::Arrow),
            "csv" | "tsv" => Ok(Self::Delimited),
            "txt" => Ok(Self::Text),
            _ => Err(format!(
                "{} is not a .jsonl, .json, .parquet, .arrow, .csv, .tsv or .txt file; {}",
                path.display(),
                conversion(path).unwrap_or("give it the extension of its format")
            )),
        }
    }

    pub fn read(self, bytes: Vec<u8>, wanted: Wanted<'_>) -> Result<Box<dyn Table>, Fault> {
        if bytes.starts_with(b"version https://git-lfs.") {
            return Err("this is a Git LFS pointer; fetch the data with `git lfs pull`"
                .to_owned()
                .into());
        }
        Ok(match self {
            Self::Json => Box::new(json::read(decode(bytes)?)?),
            Self::Parquet => Box::new(columnar::read_parquet(bytes)?),
            Self::Arrow => Box::new(columnar::read_arrow(&bytes)?),
            Self::Delimited => Box::new(delimited::read(decode(bytes)?, wanted)?),
            Self::Text => Box::new(text::read(decode(bytes)?)?),
        })
    }
}

/// What to do with a file that holds data in a format that is not read. None for any other file.
pub(crate) fn conversion(path: &Path) -> Option<&'static str> {
    match extension(path).as_str() {
        "xlsx" | "xls" => Some("save it as CSV in UTF-8"),
        "gz" | "zst" | "zip" | "bz2" | "xz" | "tar" => Some("unpack it"),
        _ => None,
    }
}

/// In lower case.
fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// UTF-8 text, without a byte order mark.
pub(crate) fn decode(bytes: Vec<u8>) -> Result<String, Fault> {
    let mut text = String::from_utf8(bytes).map_err(|error| {
        let line = 1 + count_newlines(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        RowLocation::Line(line).fault("this is not UTF-8; save the file as UTF-8")
    })?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

fn count_newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}

/// The same text whichever system saved it, inside quoted cells too.
fn with_plain_newlines(text: String) -> String {
    match (text.contains('\r'), text.contains('\n')) {
        (false, _) => text,
        (true, true) => text.replace("\r\n", "\n"),
        (true, false) => text.replace('\r', "\n"),
    }
}

fn check_row_count(rows: usize) -> Result<(), String> {
    if rows > FILE_ROWS_MAX {
        return Err(format!("it has more than the limit of {FILE_ROWS_MAX} rows; split it"));
    }
    Ok(())
}

fn check_row_size(bytes: usize) -> Result<(), String> {
    if bytes > ROW_MIB_MAX << 20 {
        return Err(format!("the row is larger than the limit of {ROW_MIB_MAX} MiB"));
    }
    Ok(())
}
