//! From a model's folder to its [`Architecture`].

use std::path::Path;

use reroll_protocol::{Failure, ModelSource};

use super::architecture::{Architecture, Output};
use super::families::{self, CRITIC_CLASSES, POLICY_CLASSES};
use super::keys::{Fault, Keys};
use super::{CONFIG_FILE, read_json};
use crate::{Error, Result};

impl Architecture {
    /// Reads `config.json` in `folder`, and refuses by name whatever the engine would compute
    /// differently from transformers. It opens no weights, so it is cheap.
    pub fn read(folder: &Path) -> Result<Self> {
        Self::read_one_of(folder, &POLICY_CLASSES)
    }

    /// Like [`Architecture::read`], with a value head in place of the model's own.
    pub fn read_critic(folder: &Path) -> Result<Self> {
        Ok(Self { output: Output::Value, ..Self::read_one_of(folder, &CRITIC_CLASSES)? })
    }

    /// Whether the config is sound, but describes a model that the built-in engine cannot compute.
    pub fn is_beyond_built_in(folder: &Path) -> bool {
        matches!(Self::read_critic(folder), Err(Error::Unsupported { .. }))
    }

    fn read_one_of(folder: &Path, classes: &[&str]) -> Result<Self> {
        let path = folder.join(CONFIG_FILE);
        families::describe(Keys(read_json(&path)?), classes).map_err(|fault| match fault {
            Fault::Invalid(problem) => Error::invalid(&path, problem),
            Fault::Unsupported(feature) => Error::Unsupported { path, feature },
        })
    }

    /// Reads the architecture of a run's model. Fails if its `config.json` has changed.
    pub fn read_source(source: &ModelSource) -> std::result::Result<Self, Failure> {
        source.verify(|name| name == CONFIG_FILE)?;
        Ok(Self::read(&source.folder)?)
    }
}
