//! The bus inside one process.

use crate::{Bus, BusError, DEQUEUE_WAIT, Incoming, check_size};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use reroll_protocol::Queue;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

/// A listener that is this far behind loses messages, as it would over NATS.
const UNREAD_MAX: usize = 65_536;

#[derive(Default)]
pub struct LocalBus(Mutex<Routes>);

#[derive(Default)]
struct Routes {
    /// The semaphore counts the messages, and serves takers in the order they came.
    queues: HashMap<Queue, (VecDeque<Bytes>, Arc<Semaphore>)>,
    listeners: HashMap<String, Vec<mpsc::Sender<Incoming>>>,
    inboxes: u64,
}

impl Routes {
    fn queue(&mut self, queue: &Queue) -> &mut (VecDeque<Bytes>, Arc<Semaphore>) {
        let empty = || (VecDeque::new(), Arc::new(Semaphore::new(0)));
        self.queues.entry(queue.clone()).or_insert_with(empty)
    }

    /// Whether anybody listens.
    fn deliver(&mut self, subject: &str, incoming: &Incoming) -> bool {
        let Some(listeners) = self.listeners.get_mut(subject) else { return false };
        listeners.retain(|listener| !listener.is_closed());
        listeners.iter().for_each(|listener| drop(listener.try_send(incoming.clone())));
        !listeners.is_empty()
    }
}

impl LocalBus {
    fn routes(&self) -> MutexGuard<'_, Routes> {
        self.0.lock().expect("no holder panics")
    }
}

#[async_trait]
impl Bus for LocalBus {
    async fn enqueue(&self, queue: &Queue, messages: Vec<Bytes>) -> Result<(), BusError> {
        messages.iter().try_for_each(check_size)?;
        let mut routes = self.routes();
        let (waiting, count) = routes.queue(queue);
        count.add_permits(messages.len());
        waiting.extend(messages);
        Ok(())
    }

    async fn dequeue(&self, queue: &Queue) -> Result<Option<Bytes>, BusError> {
        let count = self.routes().queue(queue).1.clone();
        let Ok(Ok(permit)) = timeout(DEQUEUE_WAIT, count.acquire()).await else { return Ok(None) };
        permit.forget();
        Ok(self.routes().queue(queue).0.pop_front())
    }

    async fn publish(&self, subject: String, message: Bytes) -> Result<(), BusError> {
        check_size(&message)?;
        self.routes().deliver(&subject, &Incoming { message, reply_to: None });
        Ok(())
    }

    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Incoming>, BusError> {
        let (sender, mut receiver) = mpsc::channel(UNREAD_MAX);
        let mut routes = self.routes();
        // Each request and each link has a subject of its own, which must not outlive it.
        routes.listeners.retain(|_, listeners| listeners.iter().any(|it| !it.is_closed()));
        routes.listeners.entry(subject).or_default().push(sender);
        Ok(futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
    }

    async fn request(
        &self,
        subject: String,
        message: Bytes,
        wait: Duration,
    ) -> Result<Bytes, BusError> {
        check_size(&message)?;
        let inbox = {
            let mut routes = self.routes();
            routes.inboxes += 1;
            format!("inbox.{}", routes.inboxes)
        };
        let mut answers = self.subscribe(inbox.clone()).await?;
        if !self.routes().deliver(&subject, &Incoming { message, reply_to: Some(inbox) }) {
            return Err(BusError::NoResponder);
        }
        let answer = timeout(wait, answers.next()).await.ok().flatten();
        Ok(answer.ok_or(BusError::TimedOut)?.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;

    #[tokio::test]
    async fn subjects_that_nobody_listens_to_are_forgotten() {
        let bus = LocalBus::default();
        let _silent = bus.subscribe("silent".into()).await.unwrap();
        drop(bus.subscribe("ended".into()).await.unwrap());
        let abandoned = bus.request("silent".into(), Bytes::new(), Duration::from_secs(60));
        assert!(abandoned.now_or_never().is_none());
        let _new = bus.subscribe("new".into()).await.unwrap();
        let mut subjects = Vec::from_iter(bus.routes().listeners.keys().cloned());
        subjects.sort();
        assert_eq!(subjects, ["new", "silent"]);
    }
}
