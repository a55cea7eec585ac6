//! All the servers of one run, shared by the rollout workers of a process. Tasks for the same
//! policy run together; one for another policy waits until they have ended.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::future::join_all;
use reroll_engines::EngineLock;
use reroll_protocol::{Failure, Job, Policy};
use tokio::sync::{Mutex as AsyncMutex, Semaphore};
use tokio::time::sleep;

use super::dialect::{Ask, Dialect, Sample, Setback};
use super::server::{Server, Wanted};

pub const POLL: Duration = Duration::from_millis(20);
/// A step's next task, or an episode's next turn, should not find the servers asleep.
const LINGER: Duration = Duration::from_millis(500);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(5);

pub struct Replica {
    name: String,
    server: AsyncMutex<Server>,
    /// One permit for each response that it may be asked for.
    room: Semaphore,
    /// Each group that it works on, or that waits for it, holds a clone. The count is its load.
    groups: Arc<()>,
    trouble: Mutex<Option<Trouble>>,
}

struct Trouble {
    since: Instant,
    last: Instant,
    retry_at: Instant,
    is_wrong: bool,
    reason: String,
}

impl Replica {
    pub fn new(name: String, server: Server, room: usize) -> Self {
        let (server, room) = (AsyncMutex::new(server), Semaphore::new(room));
        Self { name, server, room, groups: Arc::new(()), trouble: Mutex::new(None) }
    }

    fn is_pausing(&self) -> bool {
        lock(&self.trouble).as_ref().is_some_and(|it| it.retry_at > Instant::now())
    }

    /// False if another group has just met the same setback. The pause grows with the trouble's age.
    fn note(&self, mut setback: Setback) -> bool {
        if self.is_pausing() {
            return false;
        }
        let (mut trouble, now) = (lock(&self.trouble), Instant::now());
        let (is_wrong, reason) = (matches!(setback, Setback::Wrong(_)), setback.reason().clone());
        if trouble.is_none() {
            eprintln!("warning: {}: {}", self.name, reason.replace(char::is_control, " "));
        }
        let since = trouble.as_ref().map_or(now, |it| it.since);
        let pause =
            if is_wrong { RETRY_PAUSE_MAX } else { (now - since).clamp(5 * POLL, RETRY_PAUSE_MAX) };
        *trouble = Some(Trouble { since, last: now, retry_at: now + pause, is_wrong, reason });
        true
    }
}

#[derive(Default)]
struct Gate {
    policy: Option<Policy>,
    tasks: usize,
    /// Counts entries, so that a rest can tell whether any came after it was planned.
    entries: u64,
    turns: Option<[Option<EngineLock>; 2]>,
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
    room: usize,
    gate: Mutex<Gate>,
    /// Held while turns are taken or given up.
    changing: AsyncMutex<()>,
}

/// A task's right to have the servers on its policy.
pub struct Pass(Arc<Fleet>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Fleet {
    pub fn new(dialect: &'static dyn Dialect, replicas: Vec<Replica>, room: usize) -> Self {
        Self { dialect, replicas, room, gate: Mutex::default(), changing: AsyncMutex::default() }
    }

    pub async fn enter(self: &Arc<Self>, job: &Job<'_>, policy: Policy) -> Result<Pass, Failure> {
        let pass = loop {
            if lock(&self.gate).admits(policy) {
                break Pass(self.clone());
            }
            sleep(POLL).await;
        };
        let _changing = self.changing.lock().await;
        if lock(&self.gate).turns.is_none() {
            let turns = [EngineLock::on_servers(job)?, EngineLock::on_devices(job)?];
            lock(&self.gate).turns = Some(turns);
        }
        Ok(pass)
    }

    async fn rest(&self, entries: u64) {
        let _changing = self.changing.lock().await;
        if lock(&self.gate).entries == entries {
            join_all(self.replicas.iter().map(|it| async { it.server.lock().await.rest().await }))
                .await;
            lock(&self.gate).turns = None;
        }
    }

    /// The least busy of those that may be asked now.
    fn pick(&self, began: Instant, patience: Duration) -> Result<Option<&Replica>, Failure> {
        let is_hopeless = |replica: &Replica| {
            let trouble = lock(&replica.trouble);
            trouble.as_ref().is_some_and(|it| match it.is_wrong {
                true => it.retry_at > Instant::now(),
                false => it.last.saturating_duration_since(it.since.max(began)) > patience,
            })
        };
        if self.replicas.iter().all(is_hopeless) {
            let reason =
                |it: &Replica| Some(format!("{}: {}", it.name, lock(&it.trouble).as_ref()?.reason));
            let reasons = Vec::from_iter(self.replicas.iter().filter_map(reason).take(3));
            return Err(Failure::transient(format!("no server works: {}", reasons.join("; "))));
        }
        let ready = self.replicas.iter().filter(|it| !it.is_pausing());
        Ok(ready.min_by_key(|it| Arc::strong_count(&it.groups)))
    }

    /// One prompt's responses, all from one server.
    pub async fn sample(&self, ask: &Ask<'_>, wanted: &Wanted<'_>) -> Result<Vec<Sample>, Failure> {
        let patience = Duration::from_secs_f64(wanted.config.actor_infer.server_timeout_s);
        let began = Instant::now();
        loop {
            let Some(replica) = self.pick(began, patience)? else {
                sleep(POLL).await;
                continue;
            };
            match self.sample_on(replica, ask, wanted).await {
                Ok(Some(samples)) => {
                    *lock(&replica.trouble) = None;
                    return Ok(samples);
                }
                Ok(None) => (),
                Err(Setback::Refused(reason)) => {
                    return Err(Failure::invalid(format!("{}: {reason}", replica.name)));
                }
                Err(setback) => {
                    if replica.note(setback) {
                        replica.server.lock().await.examine().await;
                    }
                }
            }
        }
    }

    /// None if the server got into trouble while this group waited for it.
    async fn sample_on(
        &self,
        replica: &Replica,
        ask: &Ask<'_>,
        wanted: &Wanted<'_>,
    ) -> Result<Option<Vec<Sample>>, Setback> {
        let count = ask.settings.num_return_sequences;
        let _counted = Arc::clone(&replica.groups);
        let _room = replica.room.acquire_many(count.min(self.room) as u32).await;
        let mut server = replica.server.lock().await;
        if replica.is_pausing() {
            return Ok(None);
        }
        let (http, is_processed) = server.ready(wanted).await?;
        drop(server);

        let loaded = wanted.loaded(is_processed);
        let reply = http.post(&self.dialect.generate(ask, loaded)?).await?;
        let samples = self.dialect.samples(ask, reply)?;
        let is_whole = |it: &Sample| {
            (1..=ask.max_new_tokens).contains(&it.ids.len()) && it.ids.len() == it.log_probs.len()
        };
        if samples.len() != count || !samples.iter().all(is_whole) {
            let whole = samples.iter().filter(|it| is_whole(it)).count();
            return Err(Setback::Down(format!(
                "it gave {whole} whole responses, and was asked for {count}"
            )));
        }
        Ok(Some(samples))
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut gate = lock(&self.0.gate);
        gate.tasks -= 1;
        if gate.tasks == 0 {
            let (fleet, entries) = (Arc::downgrade(&self.0), gate.entries);
            tokio::spawn(async move {
                sleep(LINGER).await;
                if let Some(fleet) = fleet.upgrade() {
                    fleet.rest(entries).await;
                }
            });
        }
    }
}
