//! What a run waits for, in a form for people and for scripts.

use crate::state::Pending;
use reroll_protocol::WorkerId;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub task: String,
    pub service: String,
    pub domain: Option<String>,
    /// The worker that holds the task.
    pub worker: Option<WorkerId>,
    /// Seconds since that worker's last heartbeat.
    pub silent_s: f64,
    /// Seconds since the task was claimed or, if nobody holds it, became pending.
    pub waited_s: f64,
    /// Workers that serve the queue.
    pub workers: usize,
    /// Further tasks in the queue that are not listed.
    pub more: usize,
    /// The NATS server, while the coordinator cannot reach it.
    pub unreachable_broker: Option<String>,
}

impl Waiting {
    /// Heartbeats come more often than this, so a longer silence is a sign of trouble.
    const SILENCE_WORTH_TELLING_S: f64 = 4.0;

    pub(crate) fn unclaimed(Pending { task, queue, .. }: &Pending) -> Self {
        Self {
            task: task.to_string(),
            service: queue.service().to_owned(),
            domain: queue.domain().map(str::to_owned),
            ..Self::default()
        }
    }

    /// Whether it looks like trouble and not like work.
    pub fn is_stalled(&self) -> bool {
        match self.worker {
            _ if self.unreachable_broker.is_some() => true,
            Some(_) => self.silent_s >= Self::SILENCE_WORTH_TELLING_S,
            None => self.workers == 0,
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { task, service, waited_s, silent_s, .. } = self;
        let domain = self.domain.as_ref().map(|domain| format!(".{domain}")).unwrap_or_default();
        f.write_str(task)?;
        if self.more > 0 {
            write!(f, " and {} more", self.more)?;
        }
        if let Some(address) = &self.unreachable_broker {
            return write!(
                f,
                ": the NATS server at {address} is unreachable; the run goes on once it is back"
            );
        }
        match &self.worker {
            Some(worker) => write!(f, ": with {service} worker {worker} for {waited_s:.0} s")?,
            None if self.workers == 0 => {
                write!(f, ": no worker serves the {service}{domain} queue ({waited_s:.0} s)")?
            }
            None => write!(f, ": in the {service}{domain} queue for {waited_s:.0} s")?,
        }
        if self.worker.is_some() && self.is_stalled() {
            write!(f, ", silent for {silent_s:.0} s")?;
        }
        Ok(())
    }
}
