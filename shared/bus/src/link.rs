//! A two-way line between two workers, for messages of any size. Each arrives once and in order,
//! or the line fails.

use crate::{Bus, BusError, Timeouts, ask, message};
use futures::{StreamExt, stream::BoxStream};
use reroll_protocol::{CHUNK_BYTES_MAX, LinkFrame, decode, encode};
use serde::{Serialize, de::DeserializeOwned};
use std::{sync::Arc, time::Duration};
use tokio::sync::{mpsc, oneshot};
use tokio::{task::JoinSet, time::sleep};

const PING_PERIOD_MAX: Duration = Duration::from_secs(1);

/// The two ends take turns, so one that is this far ahead is broken, and is refused.
const UNREAD_MAX: usize = 16;

/// The receiving end of a link. It is opened before the other end is known.
pub struct Listener {
    pub subject: String,
    /// The subject of the first worker to join.
    pub joined: oneshot::Receiver<String>,
    messages: mpsc::Receiver<Vec<u8>>,
    _listening: JoinSet<()>,
}

pub struct Link {
    bus: Arc<dyn Bus>,
    own: Listener,
    peer: String,
    timeouts: Timeouts,
    parts_sent: u64,
}

impl Listener {
    pub async fn open(bus: &Arc<dyn Bus>) -> Result<Self, BusError> {
        let subject = format!("reroll.link.{:032x}", rand::random::<u128>());
        let frames = bus.subscribe(subject.clone()).await?;
        let ((join, joined), (deliver, messages)) = (oneshot::channel(), mpsc::channel(UNREAD_MAX));
        let mut listening = JoinSet::new();
        listening.spawn(listen(bus.clone(), frames, join, deliver));
        Ok(Self { subject, joined, messages, _listening: listening })
    }
}

async fn listen(
    bus: Arc<dyn Bus>,
    mut frames: BoxStream<'static, crate::Incoming>,
    join: oneshot::Sender<String>,
    deliver: mpsc::Sender<Vec<u8>>,
) {
    let (mut join, mut peer, mut parts, mut whole) = (Some(join), None, 0, Vec::new());
    while let Some(incoming) = frames.next().await {
        let is_accepted = match decode(&incoming.message) {
            Ok(LinkFrame::Join { subject }) => {
                let _ = join.take().map(|join| join.send(subject.clone()));
                *peer.get_or_insert(subject.clone()) == subject
            }
            Ok(LinkFrame::Part { number, is_last, mut bytes }) => {
                if number == parts && deliver.capacity() > 0 {
                    parts += 1;
                    whole.append(&mut bytes);
                    let _ = is_last.then(|| deliver.try_send(std::mem::take(&mut whole)));
                }
                number < parts
            }
            Ok(LinkFrame::Ping) => true,
            Ok(LinkFrame::Close) => return,
            Err(_) => false,
        };
        if let Some(reply_to) = incoming.reply_to {
            // The sender asks again if this is lost.
            let _ = bus.publish(reply_to, message(&is_accepted)).await;
        }
    }
}

fn closed() -> BusError {
    BusError::Broker("it closed the line".to_owned())
}

impl Link {
    pub fn new(bus: Arc<dyn Bus>, own: Listener, peer: String, timeout: Duration) -> Self {
        let each = Timeouts::ACROSS_RESTART.each.min(timeout);
        Self { bus, own, peer, timeouts: Timeouts { each, total: timeout }, parts_sent: 0 }
    }

    /// Asks the other end to accept this one. It is asked only once, since it may be long gone.
    pub async fn join(&self) -> bool {
        let frame = message(&LinkFrame::Join { subject: self.own.subject.clone() });
        let once = Timeouts::once(self.timeouts.each);
        // If only the answer was lost, the first message shows that.
        !matches!(
            ask(&*self.bus, self.peer.clone(), frame, once).await,
            Ok(false) | Err(BusError::NoResponder)
        )
    }

    pub async fn send<T: Serialize>(&mut self, value: &T) -> Result<(), BusError> {
        let bytes = encode(value);
        let mut parts = bytes.chunks(CHUNK_BYTES_MAX).peekable();
        while let Some(part) = parts.next() {
            let (number, is_last) = (self.parts_sent, parts.peek().is_none());
            let frame = message(&LinkFrame::Part { number, is_last, bytes: part.to_vec() });
            if !ask::<bool>(&*self.bus, self.peer.clone(), frame, self.timeouts).await? {
                return Err(closed());
            }
            self.parts_sent += 1;
        }
        Ok(())
    }

    /// Waits for as long as the other end answers pings.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, BusError> {
        let (bus, peer, timeouts) = (&*self.bus, &self.peer, self.timeouts);
        let lost = async {
            loop {
                sleep(PING_PERIOD_MAX.min(timeouts.total / 4)).await;
                let ping = ask::<bool>(bus, peer.clone(), message(&LinkFrame::Ping), timeouts);
                if let Err(error) = ping.await {
                    return error;
                }
            }
        };
        tokio::select! {
            biased;
            bytes = self.own.messages.recv() => Ok(decode(&bytes.ok_or_else(closed)?)?),
            error = lost => Err(error),
        }
    }

    /// Tells the other end that the link is closed. If that is lost, the other end times out.
    pub async fn close(&self) {
        let _ = self.bus.publish(self.peer.clone(), message(&LinkFrame::Close)).await;
    }
}
