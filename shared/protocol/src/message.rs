//! What crosses the bus, and on which subject.
//!
//! A queue carries only tickets. The worker that draws one claims the task from the run's
//! coordinator, sends heartbeats while it works, and reports. So the broker may lose or repeat any
//! ticket without harm.

use crate::Queue;
use crate::{Assignment, CHUNK_BYTES_MAX, Digest, Event, Failure, RunId, TaskId, WorkerId, encode};
use serde::{Deserialize, Serialize};

/// This build's version. Every process of a run must have the same one.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Workers announce a [`Presence`] here.
pub const PRESENCE_SUBJECT: &str = "reroll.presence";
/// Coordinators announce here each [`Queue`] in which tasks wait, so that a reward worker without
/// `--domain` learns the domains.
pub const DEMAND_SUBJECT: &str = "reroll.demand";

impl RunId {
    /// The subject on which the coordinator answers a [`Request`] with a [`Reply`].
    pub fn result_subject(&self) -> String {
        format!("reroll.result.{self}")
    }

    /// The subject on which the coordinator answers a [`BlobRequest`] with a [`BlobReply`].
    pub fn blob_subject(&self) -> String {
        format!("reroll.blob.{self}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Presence {
    pub worker: WorkerId,
    pub queue: Queue,
    /// The worker's [`VERSION`].
    #[serde(default)]
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub run: RunId,
    pub task: TaskId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub worker: WorkerId,
    pub task: TaskId,
    pub action: Action,
    /// The worker's [`VERSION`].
    #[serde(default)]
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Claim,
    Heartbeat,
    /// The worker is leaving, and hands the task back.
    Release,
    /// Logs the task's `number`-th `CallsAnswered`. It is dropped if that is not the next.
    Record {
        number: usize,
        calls: Digest,
    },
    Report {
        outcome: Parcel<Result<Vec<Event>, Failure>>,
        seconds: f64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Assigned {
        assignment: Parcel<Assignment>,
        /// The assignment's setups, if they are too large to travel with it. They are the same for
        /// many tasks, so they are a blob of their own.
        setups: Option<Digest>,
        heartbeat_ms: u64,
    },
    /// After a heartbeat: keep working. After a report: it is in the log.
    Accepted,
    /// The task is done, withdrawn or someone else's.
    Dropped,
}

/// A value that goes by way of a blob if it is too large for a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Parcel<T> {
    Inline(Box<T>),
    Blob(Digest),
}

impl<T: Serialize> Parcel<T> {
    pub async fn pack<E, Put: Future<Output = Result<Digest, E>>>(
        value: T,
        put: impl FnOnce(Vec<u8>) -> Put,
    ) -> Result<Self, E> {
        let bytes = encode(&value);
        match bytes.len() <= CHUNK_BYTES_MAX {
            true => Ok(Self::Inline(Box::new(value))),
            false => put(bytes).await.map(Self::Blob),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BlobRequest {
    Get {
        digest: Digest,
        offset: u64,
    },
    /// Chunks come in order. The one that reaches `total` is answered once the blob is durable.
    Put {
        digest: Digest,
        offset: u64,
        total: u64,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    /// The subject on which the inviter receives each [`LinkFrame`], and answers if it accepts it.
    pub subject: String,
    /// After this much silence the other side counts as lost.
    pub timeout_s: f64,
    /// The most cohorts to serve at a time, this one included.
    pub cohorts_max: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LinkFrame {
    /// Accepts an invitation, and says where the sender takes frames. Only the first counts.
    Join {
        subject: String,
    },
    /// A piece of a message. Pieces are numbered on through all messages.
    Part {
        number: u64,
        is_last: bool,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    Ping,
    Close,
}

pub type BlobReply = Result<Chunk, Failure>;

/// A piece of a blob of `total` bytes. The answer to a put is an empty one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub total: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}
