//! Lets episodes reach a rollout service without a bus, for a command that plays one cohort at a
//! time.

use reroll_protocol::{Conversation, Failure, Job, PolicyReply, PolicyRequest, Rollouts, Service};
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone)]
pub struct InProcess(Arc<Mutex<Box<dyn Service>>>);

impl InProcess {
    pub fn new(rollout: Box<dyn Service>) -> Self {
        Self(Arc::new(Mutex::new(rollout)))
    }
}

impl Rollouts for InProcess {
    fn open(&self, _: &Job<'_>) -> Result<Box<dyn Conversation>, Failure> {
        Ok(Box::new(self.clone()))
    }
}

impl Conversation for InProcess {
    /// Each cohort takes the place of the one before it.
    fn ask(&mut self, job: &Job<'_>, request: PolicyRequest) -> Result<PolicyReply, Failure> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).converse(job, 0, request)
    }
}
