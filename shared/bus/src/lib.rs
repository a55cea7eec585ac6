//! Work queues over NATS or in process, and the one worker loop.

mod access;
mod blobs;
mod cohorts;
mod compute;
mod link;
mod local;
mod nats;
mod worker;

pub use blobs::{RemoteBlobs, serve_blobs};
pub use cohorts::{RemoteRollouts, serve_cohorts};
pub use compute::ComputeThread;
pub use local::LocalBus;
pub use nats::NatsBus;
pub use worker::{Executor, Outcome, Worker};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use reroll_protocol::{MESSAGE_BYTES_MAX, Queue, decode, encode};
use serde::{Serialize, de::DeserializeOwned};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// How long [`Bus::dequeue`] waits on an empty queue.
const DEQUEUE_WAIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A transport. It may lose, repeat, delay or reorder any message: the log makes up for all that.
/// It refuses to send a message over [`MESSAGE_BYTES_MAX`], with [`BusError::Oversized`].
#[async_trait]
pub trait Bus: Send + Sync {
    /// Each message waits in the queue until one taker draws it.
    async fn enqueue(&self, queue: &Queue, messages: Vec<Bytes>) -> Result<(), BusError>;
    /// None if the queue stays empty for a second.
    async fn dequeue(&self, queue: &Queue) -> Result<Option<Bytes>, BusError>;
    /// Sends the message to the subject's current subscribers. Nothing is stored.
    async fn publish(&self, subject: String, message: Bytes) -> Result<(), BusError>;
    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Incoming>, BusError>;
    async fn request(
        &self,
        subject: String,
        message: Bytes,
        timeout: Duration,
    ) -> Result<Bytes, BusError>;

    /// None if the bus is within this process.
    fn broker(&self) -> Option<Broker> {
        None
    }
}

pub struct Broker {
    /// Host and port, without credentials, since it is shown to the user.
    pub address: String,
    pub is_connected: bool,
}

#[derive(Clone, Debug)]
pub struct Incoming {
    pub message: Bytes,
    /// Where to publish the answer to a request.
    pub reply_to: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum BusError {
    /// The address, the credentials or a certificate is unusable, so trying again cannot help.
    #[error("{0}")]
    BadAddress(String),
    #[error("{0}")]
    Broker(String),
    #[error("nobody listens")]
    NoResponder,
    #[error("no answer came in time")]
    TimedOut,
    #[error("a message of {0} bytes is past the limit of 256 KiB")]
    Oversized(usize),
    #[error("the answer cannot be decoded; is every process the same version? ({0})")]
    Undecodable(#[from] reroll_protocol::DecodeError),
}

pub fn message<T: Serialize>(value: &T) -> Bytes {
    encode(value).into()
}

fn check_size(message: &Bytes) -> Result<(), BusError> {
    if message.len() > MESSAGE_BYTES_MAX {
        return Err(BusError::Oversized(message.len()));
    }
    Ok(())
}

/// How long one try waits for its answer, and for how long new tries begin.
#[derive(Clone, Copy)]
struct Timeouts {
    each: Duration,
    total: Duration,
}

impl Timeouts {
    /// Long enough for a coordinator or broker to restart, and short enough that a run that is gone
    /// does not keep a shared worker from the others.
    const ACROSS_RESTART: Self =
        Self { each: Duration::from_secs(3), total: Duration::from_secs(20) };

    fn once(each: Duration) -> Self {
        Self { each, total: Duration::ZERO }
    }
}

/// Every request is idempotent, so one that got no answer is sent again.
async fn ask<T: DeserializeOwned>(
    bus: &dyn Bus,
    subject: String,
    request: Bytes,
    timeouts: Timeouts,
) -> Result<T, BusError> {
    let give_up = Instant::now() + timeouts.total;
    loop {
        match bus.request(subject.clone(), request.clone(), timeouts.each).await {
            Ok(answer) => return Ok(decode(&answer)?),
            Err(error @ BusError::Oversized(_)) => return Err(error),
            Err(error) if Instant::now() >= give_up => return Err(error),
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    }
}
