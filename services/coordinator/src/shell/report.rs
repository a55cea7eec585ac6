//! What the coordinator tells Prometheus of its queues and of the run's state.

use crate::{State, dispatch::Dispatcher};
use metrics::{Label, counter, gauge};
use reroll_protocol::{Event, Queue, Reason, Record, Verdict};
use reroll_telemetry::names;
use tokio::time::Instant;

const REASONS: [Reason; 5] =
    [Reason::Correct, Reason::Wrong, Reason::NoAnswer, Reason::OverBudget, Reason::GraderError];

/// This run's queues. A shared broker also announces the workers of other runs' domains.
fn queues(state: &State) -> impl Iterator<Item = Queue> {
    let graders = state.latest().config.rewards.keys().cloned().map(Queue::Reward);
    let own = state.pipeline.queues.iter().cloned();
    [Queue::Sampler, Queue::Advantage, Queue::Trainer].into_iter().chain(own).chain(graders)
}

fn labels(queue: &Queue) -> Vec<Label> {
    let domain = queue.domain().map(|domain| Label::new("domain", domain.to_owned()));
    [Label::new("service", queue.service())].into_iter().chain(domain).collect()
}

fn set_time(name: &'static str, time_ms: u64) {
    gauge!(name).set(time_ms as f64 / 1000.0);
}

/// Counters start at 0, or Prometheus would miss their first rise.
pub fn launched(state: &State, now_ms: u64) {
    counter!(names::GENERATED_TOKENS).increment(0);
    for queue in queues(state) {
        counter!(names::TASK_FAILURES, "service" => queue.service()).increment(0);
        counter!(names::TASK_RETRIES, "service" => queue.service()).increment(0);
    }
    for domain in state.latest().config.domains() {
        REASONS.into_iter().for_each(|reason| count_verdicts(domain, reason, 0));
    }
    set_time(names::LAST_PROGRESS, now_ms);
    set_time(names::RUN_END, 0);
}

pub fn logged(record: &Record) {
    if record.work.is_some() || matches!(record.event, Event::Resumed {}) {
        set_time(names::LAST_PROGRESS, record.time_ms);
    }
    if let Event::GroupsGenerated { tokens, .. } = record.event {
        counter!(names::GENERATED_TOKENS).increment(tokens);
    }
}

pub fn graded(domain: &str, verdicts: &[Verdict]) {
    for reason in REASONS {
        let count = verdicts.iter().filter(|verdict| verdict.reason == reason).count();
        count_verdicts(domain, reason, count as u64);
    }
}

fn count_verdicts(domain: &str, reason: Reason, count: u64) {
    counter!(names::VERDICTS, "domain" => domain.to_owned(), "reason" => reason.name())
        .increment(count);
}

pub fn gauges(state: &State, dispatcher: &Dispatcher) {
    let mut loads = dispatcher.loads(Instant::now());
    for queue in queues(state) {
        let load = loads.remove(&queue).unwrap_or_default();
        for (place, tasks) in [("waiting", load.waiting), ("held", load.held)] {
            let labels = [labels(&queue), vec![Label::new("state", place)]].concat();
            gauge!(names::QUEUE_TASKS, labels).set(tasks);
        }
        gauge!(names::PENDING_TASKS, "queue" => queue.to_string()).set(load.waiting + load.held);
        gauge!(names::QUEUE_OLDEST_TASK_AGE, labels(&queue)).set(load.oldest);
        gauge!(names::QUEUE_WORKERS, labels(&queue)).set(load.workers);
    }
    gauge!(names::STEPS_DONE).set(state.steps_done().0 as f64);
    gauge!(names::STEPS_PLANNED).set(state.steps_planned().0 as f64);
    let states = [
        ("finished", state.is_finished()),
        ("stopped", state.is_stopped()),
        ("paused", state.is_halted()),
        ("running", true),
    ];
    let current = states.iter().position(|(_, holds)| *holds);
    for (index, (name, _)) in states.into_iter().enumerate() {
        gauge!(names::RUN_STATE, "state" => name).set(u8::from(current == Some(index)));
    }
}

pub fn ended(state: &State, dispatcher: &Dispatcher, now_ms: u64) {
    set_time(names::RUN_END, now_ms);
    gauges(state, dispatcher);
}
