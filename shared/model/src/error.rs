use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use reroll_protocol::{Failure, FailureKind};

/// What can go wrong with a model, its files or its inputs.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be opened or read.
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    /// A file could not be written, as on a full disk. No part of it is left behind.
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    /// A file is malformed, or does not hold what it should.
    #[error("{}: {problem}", path.display())]
    Invalid { path: PathBuf, problem: String },
    /// The model needs maths that the built-in engine lacks.
    #[error("{}: {feature} is not supported", path.display())]
    Unsupported { path: PathBuf, feature: String },
    /// The tokens handed to the model cannot be run.
    #[error("{0}")]
    Input(String),
    #[error("out of memory: cannot allocate another {} MiB", bytes.div_ceil(1 << 20))]
    Memory { bytes: usize },
    /// libtorch found no room for a tensor; this is the first line of its message.
    #[error(
        "out of memory: lower rollout_token_budget or \
         actor_train.max_tokens_per_microbatch_in_train, or on a GPU set REROLL_DEVICE_MEMORY_GIB \
         lower, so that idle roles and activations leave more room (libtorch: {0})"
    )]
    TensorMemory(String),
    /// libtorch failed; this is the first line of its message.
    #[error("libtorch: {0}")]
    Torch(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// A failure of `kind` if a file is missing or damaged, which the run can repair.
    pub fn damage(self, kind: FailureKind) -> Failure {
        match self {
            Self::Write { .. }
            | Self::Memory { .. }
            | Self::TensorMemory(_)
            | Self::Torch(_)
            | Self::Input(_) => self.into(),
            Self::Read { .. } | Self::Invalid { .. } | Self::Unsupported { .. } => {
                Failure::new(kind, self)
            }
        }
    }

    pub(crate) fn read(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Read { path: path.to_owned(), cause }
    }

    pub(crate) fn write(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Write { path: path.to_owned(), cause }
    }

    pub(crate) fn invalid(path: &Path, problem: impl Display) -> Self {
        Self::Invalid { path: path.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn frozen() -> Self {
        Self::Input("the model is frozen".into())
    }

    pub(crate) fn misshapen_gradients() -> Self {
        Self::Input("the gradients do not have the outputs' shape".into())
    }
}

impl From<tch::TchError> for Error {
    fn from(error: tch::TchError) -> Self {
        let message = match error {
            tch::TchError::Torch(message) => message,
            other => other.to_string(),
        };
        // The lines after the first are a C++ stack trace.
        let line = message.lines().next().unwrap_or_default().to_owned();
        let lacks_memory = ["out of memory", "can't allocate memory", "_ALLOC_FAILED"];
        if lacks_memory.iter().any(|words| line.contains(words)) {
            Self::TensorMemory(line)
        } else {
            Self::Torch(line)
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Write { .. }
            | Error::Memory { .. }
            | Error::TensorMemory(_)
            | Error::Torch(_) => Self::fatal(error),
            Error::Read { .. }
            | Error::Invalid { .. }
            | Error::Unsupported { .. }
            | Error::Input(_) => Self::invalid(error),
        }
    }
}
