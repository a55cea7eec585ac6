//! Reads a run's policies, which are whole weights or adapters.

use std::path::Path;

use reroll_config::ModelRole;
use reroll_protocol::{Assignment, Digest, Failure};

use crate::{Architecture, Result, Weights};

/// What a run's saved policies are shaped like.
#[derive(Clone)]
pub enum PolicyShape {
    Whole(Box<Architecture>),
    /// Any adapter on the run's base.
    Adapter(Weights),
}

impl PolicyShape {
    pub fn of(assignment: &Assignment) -> std::result::Result<Self, Failure> {
        Ok(match assignment.config().has_lora() {
            true => Self::Adapter(initial_policy(assignment, 0)?),
            false => Self::Whole(Box::new(Architecture::read_source(&assignment.inputs().model)?)),
        })
    }

    /// As [`Weights::load`].
    pub fn load(&self, path: &Path, digest: Digest) -> Result<Weights> {
        match self {
            Self::Whole(architecture) => Weights::load(path, architecture, digest),
            Self::Adapter(alike) => alike.load_alike(path)?.expecting(path, digest),
        }
    }

    /// Reads a Hugging Face model or a PEFT adapter.
    pub fn load_folder(&self, folder: &Path) -> Result<Weights> {
        match self {
            Self::Whole(_) => Weights::read(folder),
            Self::Adapter(alike) => alike.load_alike(&folder.join(reroll_text::ADAPTER_WEIGHTS)),
        }
    }
}

/// What training starts from. `seed` decides an adapter's first values.
pub fn initial_policy(assignment: &Assignment, seed: u64) -> std::result::Result<Weights, Failure> {
    let base = Weights::read_source(
        ModelRole::ActorTrain,
        &assignment.inputs().model,
        assignment.config(),
    )?;
    match assignment.config().lora().map_err(Failure::invalid)? {
        Some(lora) => Ok(base.adapted(lora, seed)?),
        None => Ok(base),
    }
}
