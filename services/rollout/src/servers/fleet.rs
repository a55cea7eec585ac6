//! All the servers of one run, shared by the rollout workers of a process. Tasks for the same
//! policy run together; one for another policy waits until they have ended.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::future::join_all;
use reroll_engines::EngineLock;
use reroll_protocol::{Failure, Job, Policy};
use tokio::sync::{Mutex as AsyncMutex, Semaphore};
use tokio::time::sleep;

use super::dialect::{Dialect, Fault, GroupRequest, Sample};
use super::server::{Server, WantedPolicy};

pub const POLL: Duration = Duration::from_millis(20);
/// A step's next task, or an episode's next turn, should not find the servers asleep.
const LINGER: Duration = Duration::from_millis(500);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(5);

pub struct Replica {
    name: String,
    server: AsyncMutex<Server>,
    /// One permit for each response that the server may generate at a time.
    permits: Semaphore,
    /// Each group that it works on, or that waits for it, holds a clone. The count is its load.
    groups: Arc<()>,
    outage: Mutex<Option<Outage>>,
}

struct Outage {
    since: Instant,
    last: Instant,
    retry_at: Instant,
    is_wrong: bool,
    reason: String,
}

impl Replica {
    pub fn new(name: String, server: Server, capacity: usize) -> Self {
        let (server, permits) = (AsyncMutex::new(server), Semaphore::new(capacity));
        Self { name, server, permits, groups: Arc::new(()), outage: Mutex::new(None) }
    }

    fn is_pausing(&self) -> bool {
        lock(&self.outage).as_ref().is_some_and(|it| it.retry_at > Instant::now())
    }

    /// Pauses requests to the server, for longer as the outage goes on. Returns false if another
    /// group has just done so.
    fn record_fault(&self, mut error: Fault) -> bool {
        if self.is_pausing() {
            return false;
        }
        let (mut outage, now) = (lock(&self.outage), Instant::now());
        let (is_wrong, reason) = (matches!(error, Fault::Wrong(_)), error.reason().clone());
        if outage.is_none() {
            eprintln!("warning: {}: {}", self.name, reason.replace(char::is_control, " "));
        }
        let since = outage.as_ref().map_or(now, |it| it.since);
        let pause =
            if is_wrong { RETRY_PAUSE_MAX } else { (now - since).clamp(5 * POLL, RETRY_PAUSE_MAX) };
        *outage = Some(Outage { since, last: now, retry_at: now + pause, is_wrong, reason });
        true
    }
}

#[derive(Default)]
struct Gate {
    policy: Option<Policy>,
    tasks: usize,
    /// Counts admitted tasks, so that a planned release of the GPUs is called off by a new one.
    entries: u64,
    locks: Option<[Option<EngineLock>; 2]>,
}

impl Gate {
    fn admits(&mut self, policy: Policy) -> bool {
        let is_open = self.tasks == 0 || self.policy == Some(policy);
        if is_open {
            (self.policy, self.tasks, self.entries) =
                (Some(policy), self.tasks + 1, self.entries + 1);
        }
        is_open
    }
}

pub struct Fleet {
    dialect: &'static dyn Dialect,
    replicas: Vec<Replica>,
    capacity: usize,
    gate: Mutex<Gate>,
    /// Held while the engine locks are taken or released.
    changing: AsyncMutex<()>,
}

/// While a task holds this, the servers stay on its policy.
pub struct Lease(Arc<Fleet>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Fleet {
    pub fn new(dialect: &'static dyn Dialect, replicas: Vec<Replica>, capacity: usize) -> Self {
        Self {
            dialect,
            replicas,
            capacity,
            gate: Mutex::default(),
            changing: AsyncMutex::default(),
        }
    }

    pub async fn enter(self: &Arc<Self>, job: &Job<'_>, policy: Policy) -> Result<Lease, Failure> {
        let lease = loop {
            if lock(&self.gate).admits(policy) {
                break Lease(self.clone());
            }
            sleep(POLL).await;
        };
        let _changing = self.changing.lock().await;
        if lock(&self.gate).locks.is_none() {
            let locks = [EngineLock::on_servers(job)?, EngineLock::on_devices(job)?];
            lock(&self.gate).locks = Some(locks);
        }
        Ok(lease)
    }

    async fn release(&self, entries: u64) {
        let _changing = self.changing.lock().await;
        if lock(&self.gate).entries == entries {
            join_all(
                self.replicas.iter().map(|it| async { it.server.lock().await.release().await }),
            )
            .await;
            lock(&self.gate).locks = None;
        }
    }

    /// The least busy server that is not paused. Fails once every server has stopped working.
    fn pick(&self, began: Instant, patience: Duration) -> Result<Option<&Replica>, Failure> {
        let is_hopeless = |replica: &Replica| {
            let outage = lock(&replica.outage);
            outage.as_ref().is_some_and(|it| match it.is_wrong {
                true => it.retry_at > Instant::now(),
                false => it.last.saturating_duration_since(it.since.max(began)) > patience,
            })
        };
        if self.replicas.iter().all(is_hopeless) {
            let reason =
                |it: &Replica| Some(format!("{}: {}", it.name, lock(&it.outage).as_ref()?.reason));
            let reasons = Vec::from_iter(self.replicas.iter().filter_map(reason).take(3));
            return Err(Failure::transient(format!("no server works: {}", reasons.join("; "))));
        }
        let ready = self.replicas.iter().filter(|it| !it.is_pausing());
        Ok(ready.min_by_key(|it| Arc::strong_count(&it.groups)))
    }

    /// One prompt's responses, all from one server.
    pub async fn sample(
        &self,
        request: &GroupRequest<'_>,
        wanted: &WantedPolicy<'_>,
    ) -> Result<Vec<Sample>, Failure> {
        let patience = Duration::from_secs_f64(wanted.config.actor_infer.server_timeout_s);
        let began = Instant::now();
        loop {
            let Some(replica) = self.pick(began, patience)? else {
                sleep(POLL).await;
                continue;
            };
            match self.sample_on(replica, request, wanted).await {
                Ok(Some(samples)) => {
                    *lock(&replica.outage) = None;
                    return Ok(samples);
                }
                Ok(None) => (),
                Err(Fault::Refused(reason)) => {
                    return Err(Failure::invalid(format!("{}: {reason}", replica.name)));
                }
                Err(error) => {
                    if replica.record_fault(error) {
                        replica.server.lock().await.restart_if_unhealthy().await;
                    }
                }
            }
        }
    }

    /// None if the server was paused while this group waited for it.
    async fn sample_on(
        &self,
        replica: &Replica,
        request: &GroupRequest<'_>,
        wanted: &WantedPolicy<'_>,
    ) -> Result<Option<Vec<Sample>>, Fault> {
        let count = request.settings.num_return_sequences;
        let _counted = Arc::clone(&replica.groups);
        let _permits = replica.permits.acquire_many(count.min(self.capacity) as u32).await;
        let mut server = replica.server.lock().await;
        if replica.is_pausing() {
            return Ok(None);
        }
        let (http, is_processed) = server.ready(wanted).await?;
        drop(server);

        let loaded = wanted.loaded(is_processed);
        let reply = http.post(&self.dialect.generate(request, loaded)?).await?;
        let samples = self.dialect.samples(request, reply)?;
        let is_whole = |it: &Sample| {
            (1..=request.max_new_tokens).contains(&it.ids.len())
                && it.ids.len() == it.log_probs.len()
        };
        if samples.len() != count || !samples.iter().all(is_whole) {
            let whole = samples.iter().filter(|it| is_whole(it)).count();
            return Err(Fault::Down(format!(
                "it gave {whole} whole responses, and was asked for {count}"
            )));
        }
        Ok(Some(samples))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut gate = lock(&self.0.gate);
        gate.tasks -= 1;
        if gate.tasks == 0 {
            let (fleet, entries) = (Arc::downgrade(&self.0), gate.entries);
            tokio::spawn(async move {
                sleep(LINGER).await;
                if let Some(fleet) = fleet.upgrade() {
                    fleet.release(entries).await;
                }
            });
        }
    }
}
