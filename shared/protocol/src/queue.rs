//! The queues in which tasks wait for a service.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Queue {
    Sampler,
    Rollout,
    Reward(String),
    Advantage,
    Trainer,
    Environment,
    /// Holds an [`Invitation`](crate::Invitation) for each cohort that wants a rollout worker.
    Cohorts,
}

impl Queue {
    pub fn service(&self) -> &'static str {
        match self {
            Self::Sampler => "sampler",
            Self::Rollout => "rollout",
            Self::Reward(_) => "reward",
            Self::Advantage => "advantage",
            Self::Trainer => "trainer",
            Self::Environment => "environment",
            Self::Cohorts => "cohorts",
        }
    }

    pub fn domain(&self) -> Option<&str> {
        match self {
            Self::Reward(domain) => Some(domain),
            _ => None,
        }
    }

    /// The NATS subject that carries this queue's [`Ticket`](crate::Ticket)s.
    pub fn subject(&self) -> String {
        format!("reroll.task.{self}")
    }

    /// Whether its workers see the run's folder. The others reach blobs through the coordinator.
    pub fn shares_folder(&self) -> bool {
        matches!(self, Self::Sampler | Self::Rollout | Self::Trainer)
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.service())?;
        self.domain().map_or(Ok(()), |domain| write!(f, ".{domain}"))
    }
}
