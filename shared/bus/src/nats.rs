//! The bus over a NATS server: JetStream for the queues, core NATS for the rest.

use crate::{Broker, Bus, BusError, DEQUEUE_WAIT, Incoming, access::Access, check_size};
use async_nats::connection::State;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::stream::{self, RetentionPolicy, StorageType};
use async_nats::{Client, ConnectOptions, Request, RequestErrorKind, jetstream};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, future::try_join_all, stream::BoxStream};
use reroll_protocol::Queue;
use reroll_telemetry::Watch;
use std::{collections::HashMap, fmt::Display, time::Duration};
use tokio::{sync::Mutex, time::sleep, time::timeout};

/// The fewest that can lose one and still elect a leader.
const CLUSTER_REPLICAS: usize = 3;
/// A cluster that is starting has a leader before all its servers have joined. It gets this many
/// tries, a `RECONNECT_PAUSE` apart, before it counts as too small for the replicas.
const CLUSTER_TRIES: usize = 40;
const STREAM: &str = "REROLL_TASKS";
/// Tickets of runs that are gone must not pile up. A live run republishes those that expire.
const TICKET_AGE_MAX: Duration = Duration::from_secs(3600);
const BROKER_TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
const PUBLISHES_IN_FLIGHT_MAX: usize = 256;

pub struct NatsBus {
    client: Client,
    address: String,
    jetstream: jetstream::Context,
    consumers: Mutex<HashMap<Queue, PullConsumer>>,
    _health: Watch,
}

impl NatsBus {
    /// Fails if the server cannot be reached now. Later, it reconnects for as long as it takes.
    /// Credentials and certificates come from the URL or from the `NATS_*` variables.
    pub async fn connect(url: &str) -> Result<Self, BusError> {
        let access = Access::new(url)?;
        let options = ConnectOptions::new()
            .ping_interval(Duration::from_secs(5))
            .reconnect_delay_callback(|tries| RECONNECT_PAUSE * u32::from(tries > 1));
        let (client, place) = (access.connect(options).await?, access.place());
        let (watched, problem) = (client.clone(), format!("not connected to NATS at {place}"));
        let health = Watch::new(move || {
            (watched.connection_state() != State::Connected).then(|| problem.clone())
        });
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(BROKER_TIMEOUT);
        let address = place.clone();
        let bus = Self { client, address, jetstream, consumers: Mutex::default(), _health: health };
        bus.stream().await.map_err(|error| {
            broker(format!("NATS at {place} has no usable JetStream; start it with -js ({error})"))
        })?;
        Ok(bus)
    }

    /// The stream of all queues. It is created on demand, since a restarted server has lost it.
    async fn stream(&self) -> Result<stream::Stream, BusError> {
        let config = stream::Config {
            name: STREAM.to_owned(),
            subjects: vec!["reroll.task.>".to_owned()],
            retention: RetentionPolicy::WorkQueue,
            // The log can recreate every ticket, so the broker need not keep them over a restart.
            storage: StorageType::Memory,
            max_age: TICKET_AGE_MAX,
            ..Default::default()
        };
        // With one replica, the queues would be out of reach for as long as that server is down.
        let tries = if self.client.server_info().cluster.is_some() { CLUSTER_TRIES } else { 0 };
        for _ in 0..tries {
            let replicated = stream::Config { num_replicas: CLUSTER_REPLICAS, ..config.clone() };
            match self.jetstream.get_or_create_stream(replicated).await {
                Err(error) if is_too_small(&error) => sleep(RECONNECT_PAUSE).await,
                outcome => return outcome.map_err(broker),
            }
        }
        self.jetstream.get_or_create_stream(config).await.map_err(broker)
    }

    /// Consumers of a work queue cannot overlap, so all its workers share one.
    async fn consumer(&self, queue: &Queue) -> Result<PullConsumer, BusError> {
        if let Some(consumer) = self.consumers.lock().await.get(queue) {
            return Ok(consumer.clone());
        }
        let name = queue.to_string().replace('.', "_");
        let config = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: queue.subject(),
            max_waiting: 16_384,
            ..Default::default()
        };
        let consumer = self.stream().await?.get_or_create_consumer(&name, config).await;
        let consumer = consumer.map_err(broker)?;
        self.consumers.lock().await.insert(queue.clone(), consumer.clone());
        Ok(consumer)
    }

    async fn push(&self, queue: &Queue, messages: &[Bytes]) -> Result<(), BusError> {
        for window in messages.chunks(PUBLISHES_IN_FLIGHT_MAX) {
            let mut acks = Vec::with_capacity(window.len());
            for message in window {
                let ack = self.jetstream.publish(queue.subject(), message.clone()).await;
                acks.push(ack.map_err(broker)?.into_future());
            }
            try_join_all(acks).await.map_err(broker)?;
        }
        Ok(())
    }

    /// One at a time: a prefetched ticket would wait behind a slow task while other workers idle.
    async fn pull(&self, queue: &Queue) -> Result<Option<Bytes>, BusError> {
        let consumer = self.consumer(queue).await?;
        let batch = consumer.batch().max_messages(1).expires(DEQUEUE_WAIT).messages().await;
        let next = timeout(DEQUEUE_WAIT * 3 / 2, batch.map_err(broker)?.next()).await;
        let Some(drawn) = next.map_err(|_| BusError::TimedOut)? else { return Ok(None) };
        let drawn = drawn.map_err(broker)?;
        drawn.ack().await.map_err(broker)?;
        Ok(Some(drawn.message.payload))
    }
}

#[async_trait]
impl Bus for NatsBus {
    fn broker(&self) -> Option<Broker> {
        let is_connected = self.client.connection_state() == State::Connected;
        Some(Broker { address: self.address.clone(), is_connected })
    }

    async fn enqueue(&self, queue: &Queue, messages: Vec<Bytes>) -> Result<(), BusError> {
        messages.iter().try_for_each(check_size)?;
        if self.push(queue, &messages).await.is_err() {
            self.stream().await?;
            self.push(queue, &messages).await?;
        }
        Ok(())
    }

    async fn dequeue(&self, queue: &Queue) -> Result<Option<Bytes>, BusError> {
        let drawn = self.pull(queue).await;
        if drawn.is_err() {
            self.consumers.lock().await.remove(queue);
        }
        drawn
    }

    async fn publish(&self, subject: String, message: Bytes) -> Result<(), BusError> {
        check_size(&message)?;
        // The client's buffer fills up while the server is away.
        let sent = timeout(BROKER_TIMEOUT, self.client.publish(subject, message)).await;
        sent.map_err(|_| BusError::TimedOut)?.map_err(broker)
    }

    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Incoming>, BusError> {
        let messages = self.client.subscribe(subject).await.map_err(broker)?;
        let incoming = messages.map(|message| Incoming {
            message: message.payload,
            reply_to: message.reply.map(|subject| subject.to_string()),
        });
        Ok(incoming.boxed())
    }

    async fn request(
        &self,
        subject: String,
        message: Bytes,
        wait: Duration,
    ) -> Result<Bytes, BusError> {
        check_size(&message)?;
        let request = Request::new().payload(message).timeout(None);
        match timeout(wait, self.client.send_request(subject, request)).await {
            Ok(Ok(answer)) => Ok(answer.payload),
            Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => {
                Err(BusError::NoResponder)
            }
            Ok(Err(error)) => Err(broker(error)),
            Err(_) => Err(BusError::TimedOut),
        }
    }
}

fn broker(error: impl Display) -> BusError {
    BusError::Broker(error.to_string())
}

/// Whether the cluster has too few servers for the replicas.
fn is_too_small(error: &jetstream::context::CreateStreamError) -> bool {
    const INSUFFICIENT_RESOURCES: u64 = 10023;
    const NO_SUITABLE_PEERS: u64 = 10005;
    const NOT_CLUSTERED: u64 = 10074;
    let codes =
        [INSUFFICIENT_RESOURCES, NO_SUITABLE_PEERS, NOT_CLUSTERED].map(jetstream::ErrorCode);
    matches!(error.kind(), jetstream::context::CreateStreamErrorKind::JetStream(it) if codes.contains(&it.error_code()))
}
