//! Who holds which pending task, and when to hand one out again. None of this is logged: a
//! coordinator that restarts learns it anew from heartbeats.

use crate::roster::{Failures, Roster};
use crate::{Waiting, state::Pending};
use reroll_config::Config;
use reroll_protocol::{Presence, Queue, RunId, TaskId, WorkerId};
use reroll_telemetry::names;
use std::collections::{BTreeMap, BTreeSet};
use std::{ops::Deref, time::Duration};
use tokio::time::Instant;

const BACKOFF_MIN: Duration = Duration::from_millis(500);
const BACKOFF_MAX: Duration = Duration::from_secs(30);
const LISTED_PER_QUEUE_MAX: usize = 16;

#[derive(Default)]
pub struct Dispatcher {
    entries: BTreeMap<TaskId, Entry>,
    queues: BTreeMap<Queue, Activity>,
}

struct Entry {
    pending: Pending,
    /// Position among the pending tasks.
    rank: usize,
    since: Instant,
    delivery: Delivery,
    was_claimed: bool,
    /// Failed attempts that count towards `max_task_attempts`, which pauses the run.
    failures: u32,
    failed_on: Failures,
    /// Workers that went silent on this task. One that returns is removed, as the bus was at fault.
    lost: BTreeSet<WorkerId>,
    /// The worker that passed the deadline. Its heartbeats must not win the task back.
    overran: Option<WorkerId>,
}

enum Delivery {
    Unpublished { not_before: Instant },
    Queued,
    Held { worker: WorkerId, since: Instant, heard: Instant },
}

#[derive(Default)]
struct Activity {
    workers: Roster,
    /// When a ticket was last published, or a task last held.
    moved: Option<Instant>,
    republished: u32,
}

/// A failed attempt at a task, which is now waiting for its next.
pub struct FailedAttempt {
    pub pending: Pending,
    pub reason: String,
    pub attempts: u32,
}

#[derive(Default)]
pub struct Load {
    pub waiting: u32,
    pub held: u32,
    pub workers: u32,
    /// How long the oldest task has been pending.
    pub oldest: Duration,
}

fn backoff(tries: u32) -> Duration {
    (BACKOFF_MIN * (1 << tries.min(8))).min(BACKOFF_MAX)
}

impl Entry {
    fn holder(&self) -> Option<&WorkerId> {
        match &self.delivery {
            Delivery::Held { worker, .. } => Some(worker),
            _ => None,
        }
    }

    fn retry(&mut self, reason: String, not_before: Instant) -> FailedAttempt {
        self.delivery = Delivery::Unpublished { not_before };
        let attempts = self.failures + self.lost.len() as u32;
        FailedAttempt { pending: self.pending.clone(), reason, attempts }
    }
}

impl Dispatcher {
    /// Keeps what it knows of tasks that are still pending, and forgets the rest.
    pub fn sync(&mut self, run: &RunId, pending: Vec<Pending>, now: Instant) {
        let mut known = std::mem::take(&mut self.entries);
        for (rank, pending) in pending.into_iter().enumerate() {
            let id = pending.task.id(run, pending.config);
            let entry = known.remove(&id).unwrap_or_else(|| Entry {
                pending,
                rank,
                since: now,
                delivery: Delivery::Unpublished { not_before: now },
                was_claimed: false,
                failures: 0,
                failed_on: Failures::new(),
                lost: BTreeSet::new(),
                overran: None,
            });
            self.entries.insert(id, Entry { rank, ..entry });
        }
    }

    pub fn get(&self, id: &TaskId) -> Option<&Pending> {
        self.entries.get(id).map(|entry| &entry.pending)
    }

    pub fn holds(&self, id: &TaskId, worker: &WorkerId) -> bool {
        self.entries.get(id).is_some_and(|entry| entry.holder() == Some(worker))
    }

    pub fn is_held_by_another(&self, id: &TaskId, worker: &WorkerId) -> bool {
        self.entries.get(id).and_then(Entry::holder).is_some_and(|holder| holder != worker)
    }

    pub fn saw(&mut self, presence: Presence, now: Instant) {
        let activity = self.queues.entry(presence.queue).or_default();
        if activity.workers.saw(presence.worker, now) {
            activity.republished = 0;
        }
    }

    /// Whether the worker should get the task, if it is free.
    pub fn admits(&self, id: &TaskId, worker: &WorkerId, now: Instant) -> bool {
        let Some(entry) = self.entries.get(id) else { return false };
        let activity = self.queues.get(&entry.pending.queue);
        activity.is_none_or(|it| it.workers.admits(worker, &entry.failed_on, now))
    }

    /// Gives a task that failed to another worker, if one could do better. `is_final` says that
    /// this worker could never do it.
    pub fn reassign(
        &mut self,
        id: &TaskId,
        worker: &WorkerId,
        is_final: bool,
        now: Instant,
    ) -> bool {
        let Some(entry) = self.entries.get_mut(id) else { return false };
        entry.failed_on.insert(worker.clone(), is_final);
        let workers = &mut self.queues.entry(entry.pending.queue.clone()).or_default().workers;
        let has_other = workers.failed(worker, &entry.failed_on, now);
        if has_other {
            entry.delivery = Delivery::Unpublished { not_before: now };
        }
        has_other
    }

    /// Notes who has done the task. Call it before [`Dispatcher::finish`].
    pub fn credit(&mut self, id: &TaskId, worker: &WorkerId, now: Instant) {
        if let Some(entry) = self.entries.get(id) {
            let workers = &mut self.queues.entry(entry.pending.queue.clone()).or_default().workers;
            workers.served(worker, &entry.failed_on, now);
        }
    }

    /// While the broker is away, no worker is to blame for its silence.
    pub fn reset_heartbeats(&mut self, now: Instant) {
        for entry in self.entries.values_mut() {
            if let Delivery::Held { heard, .. } = &mut entry.delivery {
                *heard = now;
            }
        }
    }

    /// Gives the task to the worker, unless another holds it. Returns whether it did.
    pub fn claim(&mut self, id: &TaskId, worker: &WorkerId, now: Instant) -> bool {
        let Some(entry) = self.entries.get_mut(id) else { return false };
        let since = match &entry.delivery {
            Delivery::Held { worker: holder, since, .. } if holder == worker => *since,
            Delivery::Held { .. } => return false,
            _ => {
                if std::mem::replace(&mut entry.was_claimed, true) {
                    let service = entry.pending.queue.service();
                    metrics::counter!(names::TASK_RETRIES, "service" => service).increment(1);
                }
                now
            }
        };
        entry.delivery = Delivery::Held { worker: worker.clone(), since, heard: now };
        entry.lost.remove(worker);
        let activity = self.queues.entry(entry.pending.queue.clone()).or_default();
        (activity.moved, activity.republished) = (Some(now), 0);
        true
    }

    /// Records a heartbeat. Returns whether the worker should go on with the task.
    pub fn heartbeat(&mut self, id: &TaskId, worker: &WorkerId, now: Instant) -> bool {
        let overran =
            self.entries.get(id).is_some_and(|entry| entry.overran.as_ref() == Some(worker));
        (self.holds(id, worker) || !overran) && self.claim(id, worker, now)
    }

    /// Takes back a task that nobody, or this worker, holds, so that it is published anew.
    pub fn release(&mut self, id: &TaskId, worker: &WorkerId, now: Instant) {
        if !self.is_held_by_another(id, worker)
            && let Some(entry) = self.entries.get_mut(id)
        {
            entry.delivery = Delivery::Unpublished { not_before: now };
        }
    }

    pub fn finish(&mut self, id: &TaskId, now: Instant) {
        if let Some(entry) = self.entries.remove(id) {
            self.queues.entry(entry.pending.queue).or_default().moved = Some(now);
        }
    }

    pub fn fail(&mut self, id: &TaskId, reason: String, now: Instant) -> Option<FailedAttempt> {
        let entry = self.entries.get_mut(id)?;
        entry.failures += 1;
        Some(entry.retry(reason, now + backoff(entry.failures - 1)))
    }

    /// Gives every task its attempts back and every worker another chance, after a pause.
    pub fn reset_failures(&mut self, now: Instant) {
        self.queues.values_mut().for_each(|activity| activity.workers.reset_failures(now));
        for entry in self.entries.values_mut() {
            entry.failures = 0;
            entry.failed_on.clear();
            entry.lost.clear();
        }
    }

    /// Takes tasks back from workers that are silent or past the deadline.
    pub fn expire(&mut self, config: &Config, now: Instant) -> Vec<FailedAttempt> {
        for activity in self.queues.values_mut() {
            activity.workers.forget_the_silent(now);
        }
        let mut failed = Vec::new();
        for entry in self.entries.values_mut() {
            let Delivery::Held { worker, since, heard } = &entry.delivery else { continue };
            let reason = if (now - *heard).as_secs_f64() >= config.worker_timeout_s {
                entry.lost.insert(worker.clone());
                format!("worker {worker} was silent for {} s", config.worker_timeout_s)
            } else if (now - *since).as_secs() >= config.rpc_timeout {
                entry.failures += 1;
                entry.overran = Some(worker.clone());
                format!("worker {worker} passed the deadline (rpc_timeout: {})", config.rpc_timeout)
            } else {
                continue;
            };
            failed.push(entry.retry(reason, now));
        }
        failed
    }

    /// The tickets to publish now: new ones, and those that the broker seems to have lost, because
    /// their queue has workers and yet stands still. A needless one costs a refused claim.
    pub fn tickets(&mut self, now: Instant) -> BTreeMap<Queue, Vec<TaskId>> {
        let mut tickets = BTreeMap::new();
        for (queue, entries) in by_queue(self.entries.iter_mut()) {
            let activity = self.queues.entry(queue.clone()).or_default();
            let stands_still = activity.workers.count() > 0
                && entries.iter().all(|(_, entry)| entry.holder().is_none())
                && activity
                    .moved
                    .is_some_and(|moved| now - moved >= backoff(activity.republished + 1));
            let mut ids = Vec::new();
            for (id, entry) in entries {
                match entry.delivery {
                    Delivery::Unpublished { not_before } if not_before <= now => {}
                    Delivery::Queued if stands_still => {}
                    _ => continue,
                }
                entry.delivery = Delivery::Queued;
                ids.push(id.clone());
            }
            if !ids.is_empty() {
                activity.republished += u32::from(stands_still);
                activity.moved = Some(now);
                tickets.insert(queue, ids);
            }
        }
        tickets
    }

    /// What the run waits for: in each queue, the tasks that workers hold and the first queued one.
    pub fn waiting(&self, now: Instant) -> Vec<Waiting> {
        let mut all = Vec::new();
        for (queue, entries) in by_queue(self.entries.iter()) {
            let workers = self.queues.get(&queue).map_or(0, |activity| activity.workers.count());
            let (mut held, mut queued): (Vec<_>, Vec<_>) = entries
                .iter()
                .map(|(_, entry)| describe(entry, workers, now))
                .partition(|waiting| waiting.worker.is_some());
            held.sort_by(|a, b| b.waited_s.total_cmp(&a.waited_s));
            for (list, most) in [(&mut held, LISTED_PER_QUEUE_MAX), (&mut queued, 1)] {
                let more = list.len().saturating_sub(most);
                list.truncate(most);
                list.last_mut().into_iter().for_each(|last| last.more = more);
                all.append(list);
            }
        }
        all.extend(self.cohorts_without_policy().take(1).map(|entry| Waiting {
            service: Queue::Rollout.service().to_owned(),
            worker: None,
            ..describe(entry, 0, now)
        }));
        all
    }

    /// The cohorts that environment workers hold but cannot play, since no rollout worker is there.
    fn cohorts_without_policy(&self) -> impl Iterator<Item = &Entry> {
        let is_unserved = self.queues.get(&Queue::Rollout).is_none_or(|it| it.workers.count() == 0);
        let held = self.entries.values().filter(|entry| entry.holder().is_some());
        held.filter(move |entry| is_unserved && entry.pending.queue == Queue::Environment)
    }

    /// The load of each queue that has tasks or has had a worker.
    pub fn loads(&self, now: Instant) -> BTreeMap<&Queue, Load> {
        let mut loads = BTreeMap::<_, Load>::new();
        for (queue, activity) in &self.queues {
            loads.entry(queue).or_default().workers = activity.workers.count() as u32;
        }
        for entry in self.entries.values() {
            let load = loads.entry(&entry.pending.queue).or_default();
            load.held += u32::from(entry.holder().is_some());
            load.waiting += u32::from(entry.holder().is_none());
            load.oldest = load.oldest.max(now - entry.since);
        }
        for _ in self.cohorts_without_policy() {
            loads.entry(&Queue::Rollout).or_default().waiting += 1;
        }
        loads
    }
}

/// Each queue's entries, in the order in which they are pending.
fn by_queue<'a, E: Deref<Target = Entry>>(
    entries: impl Iterator<Item = (&'a TaskId, E)>,
) -> BTreeMap<Queue, Vec<(&'a TaskId, E)>> {
    let mut queues: BTreeMap<Queue, Vec<_>> = BTreeMap::new();
    for (id, entry) in entries {
        queues.entry(entry.pending.queue.clone()).or_default().push((id, entry));
    }
    queues.values_mut().for_each(|entries| entries.sort_by_key(|(_, entry)| entry.rank));
    queues
}

fn describe(entry: &Entry, workers: usize, now: Instant) -> Waiting {
    let seconds = |since: Instant| (now - since).as_secs_f64();
    let waiting =
        Waiting { workers, waited_s: seconds(entry.since), ..Waiting::unclaimed(&entry.pending) };
    match &entry.delivery {
        Delivery::Held { worker, since, heard } => Waiting {
            worker: Some(worker.clone()),
            waited_s: seconds(*since),
            silent_s: seconds(*heard),
            ..waiting
        },
        _ => waiting,
    }
}
