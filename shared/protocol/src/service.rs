//! What a service implements. The worker loop in `reroll-bus` does the rest.

use crate::{Assignment, Digest, Event, PolicyReply, PolicyRequest, decode, encode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

/// Serves one task at a time, for any run, on a thread of its own outside tokio. It may keep
/// caches, but its answer must not depend on them.
pub trait Service: Send {
    /// The events that answer the task; see [`Task`](crate::Task). Blobs are put first.
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure>;

    /// Serves one request of a cohort whose task, the job's, another worker holds. The caller
    /// numbers the cohorts.
    fn converse(
        &mut self,
        job: &Job<'_>,
        _cohort: u64,
        _request: PolicyRequest,
    ) -> Result<PolicyReply, Failure> {
        Err(job.misrouted())
    }
}

pub struct Job<'a> {
    pub assignment: &'a Assignment,
    pub blobs: &'a dyn Blobs,
    /// Set when nobody waits for the answer any more.
    pub cancelled: &'a AtomicBool,
}

impl Job<'_> {
    pub fn get<T: DeserializeOwned>(&self, digest: Digest) -> Result<T, Failure> {
        get_blob(self.blobs, digest)
    }

    pub fn put<T: Serialize>(&self, value: &T) -> Result<Digest, Failure> {
        self.blobs.put(&encode(value))
    }

    pub fn check_cancelled(&self) -> Result<(), Failure> {
        if self.cancelled.load(Ordering::Relaxed) {
            return Err(Failure::transient("the task was cancelled"));
        }
        Ok(())
    }

    /// The failure for a task that belongs to another service.
    pub fn misrouted(&self) -> Failure {
        Failure::fatal(format!("this service cannot {}", self.assignment.task))
    }
}

/// A run's large values, by digest.
pub trait Blobs: Sync {
    /// Verified against the digest.
    fn get(&self, digest: Digest) -> Result<Vec<u8>, Failure>;
    /// Durable when it returns.
    fn put(&self, bytes: &[u8]) -> Result<Digest, Failure>;
}

pub fn get_blob<T: DeserializeOwned>(blobs: &dyn Blobs, digest: Digest) -> Result<T, Failure> {
    decode(&blobs.get(digest)?)
        .map_err(|error| Failure::fatal(format!("cannot decode blob {digest}: {error}")))
}

/// Blobs that are never stored, for replays and tests.
#[derive(Default)]
pub struct MemoryBlobs(Mutex<HashMap<Digest, Vec<u8>>>);

impl MemoryBlobs {
    pub fn remove(&self, digest: Digest) {
        self.0.lock().expect("no holder panics").remove(&digest);
    }
}

impl Blobs for MemoryBlobs {
    fn get(&self, digest: Digest) -> Result<Vec<u8>, Failure> {
        let found = self.0.lock().expect("no holder panics").get(&digest).cloned();
        found.ok_or_else(|| Failure::fatal(format!("blob {digest} is missing")))
    }

    fn put(&self, bytes: &[u8]) -> Result<Digest, Failure> {
        let digest = Digest::of(bytes);
        self.0.lock().expect("no holder panics").insert(digest, bytes.to_vec());
        Ok(digest)
    }
}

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
