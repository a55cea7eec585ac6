//! What a service implements. The worker loop in `reroll-bus` does the rest.

use crate::{Assignment, Digest, Event, PolicyReply, PolicyRequest, encode};
use crate::{Blobs, Failure, get_blob};
use serde::{Serialize, de::DeserializeOwned};
use std::sync::atomic::{AtomicBool, Ordering};

/// Serves one task at a time, for any run, on a thread of its own outside tokio. It may keep
/// caches, but its answer must not depend on them.
pub trait Service: Send {
    /// The events that answer the task; see [`Task`](crate::Task). Blobs are put first.
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure>;

    /// Answers one request from a cohort of episodes. An environment worker holds the job's task,
    /// and `cohort` is a number that the caller has picked to tell cohorts apart.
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

/// Finds a rollout worker for the job's policy.
pub trait Rollouts: Send {
    fn open(&self, job: &Job<'_>) -> Result<Box<dyn Conversation>, Failure>;
}

/// One cohort's line to one rollout worker, which forgets the cohort when this is dropped. After a
/// failure the cohort must start again.
pub trait Conversation {
    fn ask(&mut self, job: &Job<'_>, request: PolicyRequest) -> Result<PolicyReply, Failure>;

    /// Logs a blob of [`AnsweredCalls`](crate::AnsweredCalls) as the task's `number`-th, and waits
    /// until it is durable. Outside a run there is no log.
    fn record(&mut self, _job: &Job<'_>, _number: usize, _calls: Digest) -> Result<(), Failure> {
        Ok(())
    }
}
