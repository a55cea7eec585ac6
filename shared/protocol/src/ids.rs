//! Counters and names that must not be mixed up.

use crate::Digest;
use serde::{Deserialize, Serialize};
use std::fmt;

/// Declares wrappers that are stored and printed as the value inside.
macro_rules! newtypes {
    ($($(#[$attribute:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

newtypes! {
    /// A pipeline step, from 0: one rollout and the training on it.
    #[derive(Copy)]
    Step(u64);
    /// Policy n is the one that step n starts from; policy 0 is the initial model.
    #[derive(Copy)]
    PolicyVersion(u64);
    /// The number of optimizer updates made, skipped ones included.
    #[derive(Copy)]
    OptimizerStep(u64);
    /// Names one [`Setup`](crate::Setup) within a run.
    #[derive(Copy)]
    ConfigVersion(u64);
    /// A run's id is random, because many config files share one `output_dir`.
    RunId(String);
    /// Unique to one worker in one process, so a restarted worker is a new one.
    WorkerId(String);
    /// Derived from the run and everything in the task, so a reissue has the same id.
    TaskId(String);
}

impl Step {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// The policy that this step starts from.
    pub fn policy(self) -> PolicyVersion {
        PolicyVersion(self.0)
    }
}

impl PolicyVersion {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// The step that starts from this policy.
    pub fn step(self) -> Step {
        Step(self.0)
    }
}

/// Weights, by version and content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Policy {
    pub version: PolicyVersion,
    /// The digest of the f32 master weights, or for version 0 of the initial model's files.
    pub digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    Validation,
    Train,
}

/// One pass of sampling, generating and scoring. The validation round of step n measures policy n.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Round {
    pub step: Step,
    pub split: Split,
}

impl Round {
    pub fn train(step: Step) -> Self {
        Self { step, split: Split::Train }
    }

    pub fn validation(step: Step) -> Self {
        Self { step, split: Split::Validation }
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.split {
            Split::Train => write!(f, "step {}", self.step),
            Split::Validation => write!(f, "the validation at step {}", self.step),
        }
    }
}
