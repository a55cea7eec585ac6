//! Why a task has no result, and what that means for the run.

use serde::{Deserialize, Serialize};

/// Why a task has no result. The message names the cause and the place, and is shown as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// Bad config, data or model. The run ends with exit status 2.
    Invalid,
    /// A full disk, a damaged blob: trying again cannot help. The run ends with exit status 1.
    Fatal,
    /// The task is reissued; too many in a row pause the run.
    Transient,
    /// The policy of a generate task is not published, or its file is damaged.
    WeightsMissing,
    /// A file of the lineage's checkpoint is missing or damaged.
    CheckpointDamaged,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(FailureKind::Invalid, message)
    }

    pub fn fatal(message: impl ToString) -> Self {
        Self::new(FailureKind::Fatal, message)
    }

    pub fn damaged_blob(name: impl std::fmt::Display) -> Self {
        Self::fatal(format!("blob {name} is damaged: its content does not match its digest"))
    }

    pub fn transient(message: impl ToString) -> Self {
        Self::new(FailureKind::Transient, message)
    }
}
