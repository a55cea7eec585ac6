//! The workers of one queue, and which of them should get a task. None of this is logged.
//!
//! A failure may be the task's fault or the worker's. While another worker could tell which, the
//! task goes to that one, and the failure does not count against the run.

use reroll_protocol::WorkerId;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

/// A worker that has not announced itself for this long no longer counts as serving its queue.
const PRESENCE_TIMEOUT: Duration = Duration::from_secs(3);
/// After a failure a worker gets no tasks for this long, and twice as long after each further one.
const BACKOFF_MIN: Duration = Duration::from_secs(1);
const BACKOFF_DOUBLINGS_MAX: u32 = 8;
/// If this many workers that have done other tasks fail on a task, the task is at fault.
const WORKERS_TO_BLAME_TASK: usize = 2;

/// The workers that have failed on one task, each with whether trying it again there is pointless.
pub type Failures = BTreeMap<WorkerId, bool>;

#[derive(Default)]
pub struct Roster(BTreeMap<WorkerId, Health>);

struct Health {
    heard: Instant,
    has_served: bool,
    /// Failures since its last result.
    failures: u32,
    backoff_until: Instant,
    /// It gets no more tasks, since it failed for good on one that another worker then did.
    is_left_out: bool,
}

/// Workers of one process have the same files and libraries, and so fail alike.
fn process(worker: &WorkerId) -> &str {
    worker.0.rsplit_once(':').map_or(&worker.0, |(process, _)| process)
}

impl Roster {
    /// Records that the worker has announced itself. Returns whether it is new.
    pub fn saw(&mut self, worker: WorkerId, now: Instant) -> bool {
        let is_new = !self.0.contains_key(&worker);
        let (has_served, is_left_out) = (false, false);
        let new = Health { heard: now, has_served, failures: 0, backoff_until: now, is_left_out };
        self.0.entry(worker).or_insert(new).heard = now;
        is_new
    }

    pub fn forget_the_silent(&mut self, now: Instant) {
        self.0.retain(|_, health| now - health.heard < PRESENCE_TIMEOUT);
    }

    /// The number of workers that may get tasks.
    pub fn count(&self) -> usize {
        self.0.values().filter(|health| !health.is_left_out).count()
    }

    /// The workers outside `worker`'s process that may take the task and have not failed on it.
    fn others(&self, worker: &WorkerId, failures: &Failures) -> impl Iterator<Item = &Health> {
        self.0.iter().filter_map(move |(other, health)| {
            let has_failed = failures.keys().any(|failed| process(failed) == process(other));
            (process(other) != process(worker) && !has_failed && !health.is_left_out)
                .then_some(health)
        })
    }

    /// A worker that has failed gets the task only if there is no better one.
    pub fn admits(&self, worker: &WorkerId, failures: &Failures, now: Instant) -> bool {
        let mut others = self.others(worker, failures);
        match self.0.get(worker) {
            Some(health) if health.is_left_out => false,
            _ if failures.contains_key(worker) => others.next().is_none(),
            Some(health) if health.backoff_until > now => {
                others.all(|other| other.backoff_until > now)
            }
            _ => true,
        }
    }

    /// Notes a failure, and says whether another worker should try the task.
    pub fn failed(&mut self, worker: &WorkerId, failures: &Failures, now: Instant) -> bool {
        if let Some(health) = self.0.get_mut(worker) {
            health.backoff_until =
                now + BACKOFF_MIN * (1 << health.failures.min(BACKOFF_DOUBLINGS_MAX));
            health.failures += 1;
        }
        let has_served = |worker: &&WorkerId| self.0.get(worker).is_some_and(|it| it.has_served);
        failures.keys().filter(has_served).count() < WORKERS_TO_BLAME_TASK
            && self.others(worker, failures).next().is_some()
    }

    /// Notes a result for a task that had these `failures`.
    pub fn served(&mut self, worker: &WorkerId, failures: &Failures, now: Instant) {
        for (failed, _) in
            failures.iter().filter(|(failed, is_final)| **is_final && *failed != worker)
        {
            self.0.entry(failed.clone()).and_modify(|health| health.is_left_out = true);
        }
        if let Some(health) = self.0.get_mut(worker) {
            (health.has_served, health.failures, health.backoff_until) = (true, 0, now);
        }
    }

    pub fn reset_failures(&mut self, now: Instant) {
        for health in self.0.values_mut() {
            (health.failures, health.backoff_until, health.is_left_out) = (0, now, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roster(names: [&str; 3], now: Instant) -> (Roster, [WorkerId; 3]) {
        let (mut roster, workers) = (Roster::default(), names.map(|it| WorkerId(it.to_owned())));
        workers.iter().for_each(|worker| assert!(roster.saw(worker.clone(), now)));
        (roster, workers)
    }

    #[test]
    fn a_worker_is_left_out_once_another_has_done_what_it_could_not() {
        let now = Instant::now();
        let (mut roster, [bad, its_twin, good]) = roster(["a:1:x", "a:1:y", "b:1:x"], now);
        let failures = Failures::from([(bad.clone(), true)]);
        assert!(roster.failed(&bad, &failures, now));
        assert!(!roster.admits(&bad, &failures, now) && roster.admits(&good, &failures, now));
        roster.served(&good, &failures, now);
        assert!(!roster.admits(&bad, &Failures::new(), now + BACKOFF_MIN * 1000));

        let both = Failures::from([(its_twin, true), (good.clone(), true)]);
        assert!(!roster.failed(&good, &both, now), "nobody is left to try");
        roster.reset_failures(now);
        assert_eq!(roster.count(), 3);
    }

    #[test]
    fn a_task_that_two_good_workers_fail_on_goes_to_no_third() {
        let now = Instant::now();
        let (mut roster, [a, b, _]) = roster(["a:1:x", "b:1:x", "c:1:x"], now);
        let mut failures = Failures::new();
        [&a, &b].into_iter().for_each(|worker| roster.served(worker, &failures, now));
        let tried_again = [&a, &b].map(|worker| {
            failures.insert(worker.clone(), false);
            roster.failed(worker, &failures, now)
        });
        assert_eq!(tried_again, [true, false]);
        assert!(!roster.admits(&a, &Failures::new(), now));
        assert!(roster.admits(&a, &Failures::new(), now + BACKOFF_MIN));
    }
}
