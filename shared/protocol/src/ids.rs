//! Counters and names that must not be mixed up.

use crate::Digest;
use serde::{Deserialize, Serialize};
use std::fmt;

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

counter! {
    /// A pipeline step, from 0: one rollout and the training on it.
    Step
}
counter! {
    /// Policy n is the one that step n starts from; policy 0 is the initial model.
    PolicyVersion
}
counter! {
    /// The number of optimizer updates made, skipped ones included.
    OptimizerStep
}
counter! {
    /// Names one [`Setup`](crate::Setup) within a run.
    ConfigVersion
}

impl Step {
    /// The policy that this step starts from.
    pub fn policy(self) -> PolicyVersion {
        PolicyVersion(self.0)
    }
}

impl PolicyVersion {
    /// The step that starts from this policy.
    pub fn step(self) -> Step {
        Step(self.0)
    }
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub String);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

name! {
    /// Random, because many config files share one `output_dir`.
    RunId
}
name! {
    /// Unique to one worker in one process, so a restarted worker is a new one.
    WorkerId
}
name! {
    /// Derived from the run and everything in the task, so a reissue has the same id.
    TaskId
}

/// Weights, by version and content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Policy {
    pub version: PolicyVersion,
    /// Of the f32 master weights. For version 0 it is [`ModelSource::digest`](crate::ModelSource::digest).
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
