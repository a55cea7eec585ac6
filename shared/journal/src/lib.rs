//! A run's folder: the sled log and its blobs. docs/internals/storage.md describes the format.

mod blobs;
mod error;
mod frame;
mod head;
mod lease;
mod reader;
mod segments;
mod writer;

pub use blobs::FileBlobs;
pub use error::JournalError;
pub use head::Head;
pub use lease::Lease;
pub use reader::Reader;
pub use writer::Writer;

use reroll_protocol::RunFolder;
use std::{fs::File, io, path::Path, path::PathBuf};

/// Whether a run has been created in this folder.
pub fn holds_run(folder: &RunFolder) -> bool {
    log_path(folder).is_dir()
}

fn log_path(folder: &RunFolder) -> PathBuf {
    folder.0.join("log")
}

/// Makes a file's content, or a folder's entries, durable.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
