//! The trainer's log-probs for a fixed text, which a server must repeat after it has reloaded.

use std::fs;

use reroll_protocol::Failure;
use serde::{Deserialize, Serialize};

use crate::PolicyFolder;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    /// The log-prob of each token but the first, at temperature 1.
    pub log_probs: Vec<f32>,
    /// The same log-probs under the previous policy, if the trainer held that one.
    pub parent: Option<Vec<f32>>,
}

impl Probe {
    pub const FILE: &str = "probe.json";
    const TEXT: &str = "If 3 pens cost 12 coins, then 7 pens cost 28. The answer is 28, because one \
                        pen costs 4. def add(a, b): return a + b";
    const TOKENS_MAX: usize = 48;

    /// The text's ids, within a server's `context`.
    pub fn ids<E>(
        context: usize,
        encode: impl FnOnce(&str) -> Result<Vec<u32>, E>,
    ) -> Result<Vec<u32>, E> {
        let mut ids = encode(Self::TEXT)?;
        ids.truncate(context.saturating_sub(2).clamp(2, Self::TOKENS_MAX));
        Ok(ids)
    }

    pub fn write(&self, folder: &PolicyFolder) -> Result<(), Failure> {
        if !self.log_probs.iter().all(|value| value.is_finite()) {
            return Err(Failure::fatal(
                "the model's log-probs are not finite; if training diverged, fork an earlier step \
                 with a lower learning rate",
            ));
        }
        let path = folder.path().join(Self::FILE);
        fs::write(&path, serde_json::json!(self).to_string()).map_err(crate::unwritable(&path))
    }

    pub fn read(folder: &PolicyFolder) -> Result<Self, Failure> {
        let path = folder.path().join(Self::FILE);
        let read = || Ok::<_, std::io::Error>(serde_json::from_slice(&fs::read(&path)?)?);
        read().map_err(|error| folder.discard(format!("cannot read {}: {error}", path.display())))
    }
}
