//! One process's view of a bus that loses, repeats, delays and so reorders messages.

use crate::world::{Plant, World};
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use reroll_bus::{Bus, BusError, Incoming, LocalBus};
use reroll_protocol::{Action, PRESENCE_SUBJECT, Parcel, Queue, Reply, Request, decode};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub struct Link {
    world: World,
    broker: Arc<LocalBus>,
    /// Until then the process sends nothing, as if it were stopped by a signal.
    pub frozen_until: Mutex<Instant>,
}

impl Link {
    pub fn new(world: &World, broker: &Arc<LocalBus>) -> Arc<Self> {
        Arc::new(Self {
            world: world.clone(),
            broker: broker.clone(),
            frozen_until: Mutex::new(Instant::now()),
        })
    }

    async fn thaw(&self) {
        let until = *self.frozen_until.lock().unwrap();
        sleep_until(until).await;
    }

    /// How long each copy of a message takes. There may be none.
    fn copies(&self) -> Vec<Duration> {
        let world = &self.world;
        let down = world.facts().broker_down;
        let count = if down || world.mishap() { 0 } else { 1 + usize::from(world.mishap()) };
        let delay = || Duration::from_millis(world.below(if world.mishap() { 8000 } else { 10 }));
        (0..count).map(|_| delay()).collect()
    }

    fn send<F: Future<Output: Send> + Send + 'static>(&self, deliver: impl Fn(Arc<LocalBus>) -> F) {
        for delay in self.copies() {
            let delivery = deliver(self.broker.clone());
            tokio::spawn(async move {
                sleep(delay).await;
                delivery.await;
            });
        }
    }
}

fn check_durable(world: &World, request: &[u8], reply: &[u8]) {
    let Request { task, action, .. } = decode(request).unwrap();
    if matches!(action, Action::Report { outcome: Parcel::Inline(outcome), .. } if outcome.is_ok())
        && decode::<Reply>(reply).unwrap() == Reply::Accepted
    {
        let durable = world
            .facts()
            .log
            .iter()
            .any(|record| record.work.as_ref().is_some_and(|work| work.task == task));
        if !durable {
            world.violate(format!(
                "the result of task {task} was acknowledged before it was durable"
            ));
        }
    }
}

#[async_trait]
impl Bus for Link {
    async fn enqueue(&self, queue: &Queue, messages: Vec<Bytes>) -> Result<(), BusError> {
        for message in messages {
            self.send(|broker| {
                let (queue, message) = (queue.clone(), message.clone());
                async move { broker.enqueue(&queue, vec![message]).await }
            });
        }
        Ok(())
    }

    async fn dequeue(&self, queue: &Queue) -> Result<Option<Bytes>, BusError> {
        self.thaw().await;
        let drawn = self.broker.dequeue(queue).await?;
        if self.world.facts().broker_down { Err(BusError::TimedOut) } else { Ok(drawn) }
    }

    async fn publish(&self, subject: String, message: Bytes) -> Result<(), BusError> {
        self.thaw().await;
        if subject != PRESENCE_SUBJECT || !self.world.has(Plant::WorkersNeverAnnounce) {
            self.send(|broker| {
                let (subject, message) = (subject.clone(), message.clone());
                async move { broker.publish(subject, message).await }
            });
        }
        Ok(())
    }

    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Incoming>, BusError> {
        self.broker.subscribe(subject).await
    }

    async fn request(
        &self,
        subject: String,
        message: Bytes,
        wait: Duration,
    ) -> Result<Bytes, BusError> {
        self.thaw().await;
        let (answer, mut answers) = tokio::sync::mpsc::unbounded_channel();
        self.send(|broker| {
            let (subject, message, answer, world) =
                (subject.clone(), message.clone(), answer.clone(), self.world.clone());
            async move {
                let reply = broker.request(subject, message.clone(), wait).await;
                reply.iter().for_each(|reply| check_durable(&world, &message, reply));
                answer.send(reply)
            }
        });
        timeout(wait, answers.recv()).await.ok().flatten().unwrap_or(Err(BusError::TimedOut))
    }
}
