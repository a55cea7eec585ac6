use std::fmt::Display;
use std::path::Path;

use reroll_protocol::Failure;

pub type Result<T> = std::result::Result<T, Error>;

/// A complete message for the user, sorted by what has to change.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A name, file or setting that the user gave is wrong.
    #[error("{0}")]
    Input(String),
    /// The network, the hub or the disk failed; the same input may work later.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    /// Whether the user's input is at fault.
    pub fn is_input(&self) -> bool {
        matches!(self, Self::Input(_))
    }

    pub(crate) fn bad_file(path: &Path, cause: impl Display) -> Self {
        Self::Input(format!("{}: {cause}", path.display()))
    }

    pub(crate) fn disk(path: &Path, cause: impl Display) -> Self {
        Self::Unavailable(format!("cannot write {}: {cause}", path.display()))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.is_input() { Self::invalid(error) } else { Self::transient(error) }
    }
}
