//! Where things lie in a run's folder.

use crate::{Digest, Policy};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// A run's `output_dir`. Whoever writes into a subfolder creates it, and gives unfinished files and
/// folders there a name that starts with `.tmp`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunFolder(pub PathBuf);

impl RunFolder {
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
}

fn policy_name(policy: Policy) -> String {
    format!("{:06}-{}", policy.version, policy.digest.short())
}
