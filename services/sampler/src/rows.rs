//! A data file in memory, and errors that name a place in it.

use std::path::{Path, PathBuf};

use reroll_protocol::{Digest, Failure, FileSource};

use crate::formats::{Answers, Columns, Fault, Format, RowLocation, Table, Wanted};

pub(crate) struct DataFile {
    path: PathBuf,
    name: String,
    pub digest: Digest,
    table: Box<dyn Table>,
}

impl DataFile {
    pub fn read(source: &FileSource, wanted: Wanted<'_>) -> Result<Self, Failure> {
        let format = Format::of(&source.path).map_err(Failure::invalid)?;
        Self::parse(source, format, source.read()?, wanted)
    }

    pub fn parse(
        source: &FileSource,
        format: Format,
        bytes: Vec<u8>,
        wanted: Wanted<'_>,
    ) -> Result<Self, Failure> {
        let (path, name) = (source.path.clone(), source.name());
        let table = format.read(bytes, wanted).map_err(|fault| refuse(&path, fault))?;
        if table.row_count() == 0 {
            return Err(Failure::invalid(format!("{} has no rows", path.display())));
        }
        Ok(Self { path, name, digest: source.digest, table })
    }

    /// Refuses a row that a spreadsheet seems to have added or changed. Only data that is new to a
    /// run is checked, so that no run is ever kept from resuming.
    pub fn check_as_typed(&self, wanted: Wanted<'_>, answers: Answers) -> Result<(), Failure> {
        self.table.check_as_typed(wanted, answers).map_err(|fault| refuse(&self.path, fault))
    }

    pub fn row_count(&self) -> usize {
        self.table.row_count()
    }

    /// The file and the row's place in it.
    pub fn place(&self, index: usize) -> String {
        located(&self.path, Some(self.table.place(index)))
    }

    /// Hands over a row's columns and the id that it gets if it has none of its own, and adds the
    /// row's place to an error.
    pub fn with_row<T>(
        &self,
        index: usize,
        read: impl FnOnce(Columns, String) -> Result<T, String>,
    ) -> Result<T, Failure> {
        let place = self.table.place(index);
        let (RowLocation::Line(number)
        | RowLocation::Row(number)
        | RowLocation::Item { row: number, .. }) = place;
        let default_id = format!("{}:{number}", self.name);
        self.table
            .columns(index)
            .and_then(|columns| read(columns, default_id).map_err(|cause| place.fault(cause)))
            .map_err(|fault| refuse(&self.path, fault))
    }
}

fn refuse(path: &Path, Fault { place, cause }: Fault) -> Failure {
    Failure::invalid(format!("{}: {cause}", located(path, place)))
}

fn located(path: &Path, place: Option<RowLocation>) -> String {
    let place = match place {
        None => String::new(),
        Some(RowLocation::Line(line)) => format!(":{line}"),
        Some(RowLocation::Row(row)) => format!(" (row {row})"),
        Some(RowLocation::Item { line, row }) => format!(":{line} (row {row})"),
    };
    format!("{}{place}", path.display())
}
