//! A data file's text, and where each row lies in it.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use reroll_protocol::{Failure, FileSource};
use serde_json::{Map, Value};

const ROW_MIB_MAX: usize = 16;

pub(crate) type Columns = Map<String, Value>;

pub(crate) struct DataFile {
    path: PathBuf,
    text: String,
}

#[derive(Clone)]
pub(crate) struct Place {
    bytes: Range<usize>,
    line: usize,
    /// The position in a JSON array, from 1. A whole array may be on one line.
    item: Option<usize>,
}

/// The logged text of a file, without a byte order mark.
pub(crate) fn read_text(source: &FileSource) -> Result<String, Failure> {
    let mut text = String::from_utf8(source.read()?).map_err(|error| {
        let line = 1 + count_newlines(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        Failure::invalid(format!(
            "{}:{line}: this is not UTF-8; save the file as UTF-8",
            source.path.display()
        ))
    })?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl DataFile {
    pub fn read(source: &FileSource) -> Result<Self, Failure> {
        Ok(Self { path: source.path.clone(), text: read_text(source)? })
    }

    /// The content decides between an array and JSON Lines, since `.json` is used for both.
    pub fn places(&self) -> Result<Vec<Place>, Failure> {
        let places = match self.text.trim_start().strip_prefix('[') {
            Some(items) => self.array_items(items)?,
            None => self.lines(),
        };
        if places.is_empty() {
            return Err(Failure::invalid(format!("{} has no rows", self.path.display())));
        }
        Ok(places)
    }

    fn lines(&self) -> Vec<Place> {
        let mut end = 0;
        let place = |(text, line): (&str, usize)| {
            let start = end;
            end += text.len();
            (!text.trim().is_empty()).then(|| Place {
                bytes: start..start + text.trim_end().len(),
                line,
                item: None,
            })
        };
        self.text.split_inclusive('\n').zip(1..).filter_map(place).collect()
    }

    /// `rest` is the end of the text, after the opening bracket.
    fn array_items<'a>(&'a self, mut rest: &'a str) -> Result<Vec<Place>, Failure> {
        let mut places = Vec::new();
        let (mut line, mut counted_to) = (1, 0);
        while rest.trim() != "]" {
            let start = self.text.len() - rest.trim_start().len();
            line += count_newlines(&self.text.as_bytes()[counted_to..start]);
            counted_to = start;
            let mut place = Place { bytes: start..start, line, item: Some(places.len() + 1) };

            let mut values = serde_json::Deserializer::from_str(&self.text[start..])
                .into_iter::<serde::de::IgnoredAny>();
            match values.next() {
                Some(Ok(_)) => place.bytes.end += values.byte_offset(),
                Some(Err(error)) => return Err(self.invalid_json(&place, &error)),
                None => return Err(self.refuse(&place, "the array is not closed")),
            }
            rest = self.text[place.bytes.end..].trim_start();
            if rest.trim_end() != "]" {
                let unexpected = || {
                    self.refuse(
                        &place,
                        "a comma, or `]` and the end of the file, has to follow this row",
                    )
                };
                rest = rest.strip_prefix(',').ok_or_else(unexpected)?;
            }
            places.push(place);
        }
        Ok(places)
    }

    pub fn columns(&self, place: &Place) -> Result<Columns, Failure> {
        if place.bytes.len() > ROW_MIB_MAX << 20 {
            return Err(self
                .refuse(place, format!("the row is larger than the limit of {ROW_MIB_MAX} MiB")));
        }
        match serde_json::from_str(&self.text[place.bytes.clone()]) {
            Ok(Value::Object(columns)) => Ok(columns),
            Ok(_) => Err(self.refuse(place, "a row has to be a JSON object")),
            Err(error) => Err(self.invalid_json(place, &error)),
        }
    }

    /// The id of a row that has none of its own.
    pub fn default_id(&self, place: &Place) -> String {
        format!("{}:{}", file_name(&self.path), place.item.unwrap_or(place.line))
    }

    pub fn refuse(&self, place: &Place, cause: impl Display) -> Failure {
        let item = place.item.map(|item| format!(" (row {item})")).unwrap_or_default();
        Failure::invalid(format!("{}:{}{item}: {cause}", self.path.display(), place.line))
    }

    /// The parser counts lines from the start of the row.
    fn invalid_json(&self, place: &Place, error: &serde_json::Error) -> Failure {
        let place = Place { line: place.line + error.line().saturating_sub(1), ..place.clone() };
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        let column = if place.item.is_none() {
            format!(" at byte {}", error.column())
        } else {
            String::new()
        };
        self.refuse(&place, format!("invalid JSON{column}: {cause}"))
    }
}

fn count_newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}
