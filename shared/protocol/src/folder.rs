//! Where things lie in a run's folder.

use crate::{Digest, Policy};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// A run's `output_dir`. Whoever writes into a subfolder creates it, and gives unfinished files and
/// folders there a name that starts with `.tmp`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunFolder(pub PathBuf);

/// A word for a command that a message suggests, so that it can be pasted into a shell.
pub fn shell_word(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "=/._-".contains(c));
    shlex::try_quote(word).ok().filter(|_| !is_plain).map_or_else(|| word.to_owned(), Into::into)
}

impl RunFolder {
    /// Its path as a [`shell_word`].
    pub fn quoted(&self) -> String {
        shell_word(&self.0.to_string_lossy())
    }

    pub fn blobs(&self) -> PathBuf {
        self.0.join("blobs")
    }

    pub fn blob(&self, digest: Digest) -> PathBuf {
        let name = digest.to_string();
        self.blobs().join(&name[..2]).join(name)
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.0.join("checkpoints")
    }

    pub fn checkpoint(&self, policy: Policy) -> PathBuf {
        self.checkpoints().join(policy_name(policy))
    }

    pub fn weights(&self) -> PathBuf {
        self.0.join("weights")
    }

    /// The file through which a trainer hands a policy to rollout workers in other processes.
    pub fn published(&self, policy: Policy) -> PathBuf {
        self.weights().join(policy_name(policy) + ".safetensors")
    }

    /// The published policy as a Hugging Face folder, for runs that use an outside engine.
    pub fn published_folder(&self, policy: Policy) -> PathBuf {
        self.weights().join(policy_name(policy))
    }

    /// Outside engines' logs, locks and scratch folders.
    pub fn engines(&self) -> PathBuf {
        self.0.join("engines")
    }
}

/// A file of published weights that is no longer needed. The next policy is written over it, which
/// is several times as fast as filling a new file.
pub const SPARE_WEIGHTS: &str = ".tmp-spare";

/// Whether reroll gives this name to a checkpoint, to published weights or to something unfinished.
/// Whatever else lies in those folders is the user's.
pub fn is_own_name(name: &str) -> bool {
    let is_policy = |(version, digest): (&str, &str)| {
        version.len() >= 6
            && version.parse::<u64>().is_ok()
            && digest.len() == 16
            && u64::from_str_radix(digest, 16).is_ok()
    };
    name.starts_with(".tmp")
        || name.trim_end_matches(".safetensors").split_once('-').is_some_and(is_policy)
}

fn policy_name(policy: Policy) -> String {
    format!("{:06}-{}", policy.version, policy.digest.short())
}
