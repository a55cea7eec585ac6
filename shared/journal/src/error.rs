use std::{io, path::Path, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("{} holds no run", .0.display())]
    NoRun(PathBuf),
    #[error("{} already has a coordinator (process {holder})", folder.display())]
    Held { folder: PathBuf, holder: String },
    #[error("the log in {} is damaged: {cause}", log.display())]
    Damaged { log: PathBuf, cause: String },
    #[error("event {seq} has format {format}, from a newer reroll: upgrade to read this run")]
    NewerFormat { seq: u64, format: u16 },
    #[error(transparent)]
    Blob(#[from] reroll_protocol::Failure),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

pub(crate) fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> JournalError {
    move |cause| JournalError::Io { action, path: path.to_owned(), cause }
}
