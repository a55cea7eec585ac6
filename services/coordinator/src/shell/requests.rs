//! Claims, heartbeats and reports from workers.

use super::{
    Coordinator,
    answers::{is_answer, total_failure},
    report,
};
use crate::dispatch::FailedAttempt;
use crate::{Store, state::Pending};
use anyhow::Result;
use reroll_bus::Incoming;
use reroll_protocol::*;
use reroll_telemetry::names;
use tokio::time::Instant;

const HEARTBEATS_PER_TIMEOUT: f64 = 5.0;
const HEARTBEAT_MS_MAX: u64 = 2000;

impl<S: Store> Coordinator<S> {
    pub(super) async fn on_request(&mut self, incoming: Incoming) -> Result<()> {
        let (Ok(request), Some(reply_to)) = (decode(&incoming.message), incoming.reply_to) else {
            return Ok(());
        };
        let Request { worker, task: id, action, version } = request;
        let now = Instant::now();
        let reply = match action {
            _ if version != VERSION => self.on_other_version(&id, worker, &version)?,
            Action::Claim
                if !self.state.is_halted() && self.dispatcher.admits(&id, &worker, now) =>
            {
                self.on_claim(&id, &worker).await?
            }
            Action::Claim | Action::Release => {
                self.dispatcher.release(&id, &worker, now);
                Reply::Dropped
            }
            Action::Heartbeat if self.dispatcher.heartbeat(&id, &worker, now) => Reply::Accepted,
            Action::Heartbeat => Reply::Dropped,
            Action::Record { number, calls } => self.on_record(&id, number, calls)?,
            Action::Report { outcome, seconds } => {
                let outcome = match outcome {
                    Parcel::Inline(outcome) => *outcome,
                    Parcel::Blob(digest) => {
                        let read =
                            async { anyhow::Ok(decode(&self.store.get_blob(digest).await?)?) };
                        read.await.unwrap_or_else(|error| Err(Failure::transient(error)))
                    }
                };
                match outcome {
                    Ok(events) => self.on_result(Work { task: id, worker, seconds }, events)?,
                    Err(failure) => self.on_failure(&id, &worker, failure)?,
                }
            }
        };
        self.staged.replies.push((reply_to, reply));
        Ok(())
    }

    /// A worker of another version may compute something else, so it gets no task.
    fn on_other_version(&mut self, id: &TaskId, worker: WorkerId, version: &str) -> Result<Reply> {
        self.dispatcher.release(id, &worker, Instant::now());
        if let Some(Pending { task, .. }) = self.dispatcher.get(id).cloned()
            && self.other_versions.insert(worker.clone())
        {
            let version = if version.is_empty() { "an earlier version" } else { version };
            let reason = format!(
                "worker {worker:.200} is left out: it is reroll {version:.40}, and this is {VERSION}"
            );
            self.log_failure(&task, reason)?;
        }
        Ok(Reply::Dropped)
    }

    fn log_failure(&mut self, task: &Task, reason: String) -> Result<()> {
        let service = task.queue_under(self.state.config()).service();
        metrics::counter!(names::TASK_FAILURES, "service" => service).increment(1);
        let step = task.round().step;
        self.stage(Event::TaskFailed { step, task: task.to_string(), reason }, None)
    }

    /// Hands a failed task to another worker, if one might do better. Returns whether it did.
    fn reassign(&mut self, id: &TaskId, worker: &WorkerId, failure: &Failure) -> Result<bool> {
        let is_final = matches!(failure.kind, FailureKind::Invalid | FailureKind::Fatal);
        let Some(Pending { task, .. }) = self.dispatcher.get(id).cloned() else { return Ok(false) };
        let has_other = self.dispatcher.reassign(id, worker, is_final, Instant::now());
        if has_other {
            let reason = format!("worker {worker} is passed over for another: {failure}");
            self.log_failure(&task, reason)?;
        }
        Ok(has_other)
    }

    async fn on_claim(&mut self, id: &TaskId, worker: &WorkerId) -> Result<Reply> {
        let granted = self.dispatcher.claim(id, worker, Instant::now());
        let Some(Pending { task, config, .. }) =
            self.dispatcher.get(id).filter(|_| granted).cloned()
        else {
            return Ok(Reply::Dropped);
        };
        let mut assignment = self.state.assignment(task, config, self.store.folder());
        let (bytes, mut setups) = (encode(&assignment.setups), None);
        if bytes.len() > CHUNK_BYTES_MAX / 2 {
            if self.stored_setups != Some(Digest::of(&bytes)) {
                self.stored_setups = Some(self.store.put_blob(bytes).await?);
            }
            assignment.setups.clear();
            setups = self.stored_setups;
        }
        let assignment = Parcel::pack(assignment, |bytes| self.store.put_blob(bytes)).await?;
        let heartbeat_ms =
            (self.state.latest().config.worker_timeout_s * 1000.0 / HEARTBEATS_PER_TIMEOUT) as u64;
        Ok(Reply::Assigned {
            assignment,
            setups,
            heartbeat_ms: heartbeat_ms.clamp(1, HEARTBEAT_MS_MAX),
        })
    }

    /// Of two workers that play one shard, the first to log its next calls goes on.
    fn on_record(&mut self, id: &TaskId, number: usize, calls: Digest) -> Result<Reply> {
        let Some(Pending { task: task @ Task::Play(Shard { round, shard, .. }), .. }) =
            self.dispatcher.get(id)
        else {
            return Ok(Reply::Dropped);
        };
        if self.state.answered_calls(task).len() == number {
            self.stage(Event::CallsAnswered { round: *round, shard: *shard, calls }, None)?;
            return Ok(Reply::Accepted);
        }
        let is_repeated = self.state.answered_calls(task).get(number) == Some(&calls);
        Ok(if is_repeated { Reply::Accepted } else { Reply::Dropped })
    }

    /// The first result for a pending id counts, whoever holds the task.
    fn on_result(&mut self, work: Work, mut events: Vec<Event>) -> Result<Reply> {
        let Some(pending) = self.dispatcher.get(&work.task) else { return Ok(Reply::Dropped) };
        if !is_answer(&pending.task, &events) {
            let failure = Failure::transient("its result does not answer the task");
            return self.on_failure(&work.task, &work.worker, failure);
        }
        let domain = match &pending.task {
            Task::Score { group, .. } | Task::ScoreEpisodes { group, .. } => group.domain.clone(),
            _ => String::new(),
        };
        match total_failure(&events) {
            Some(_) if self.dispatcher.is_held_by_another(&work.task, &work.worker) => {
                return Ok(Reply::Dropped);
            }
            Some(failure) if self.reassign(&work.task, &work.worker, &failure)? => {
                return Ok(Reply::Accepted);
            }
            Some(_) => {}
            None => self.dispatcher.credit(&work.task, &work.worker, Instant::now()),
        }
        self.dispatcher.finish(&work.task, Instant::now());
        let mut result = events.pop().expect("an answer has an event");
        match &mut result {
            Event::GroupScored { verdicts, .. } => {
                let unusable = verdicts.iter_mut().filter(|verdict| !verdict.is_usable());
                unusable.for_each(|verdict| *verdict = Verdict::GRADER_ERROR);
                report::graded(&domain, verdicts);
            }
            Event::GroupsGenerated { .. } => self.weight_misses = 0,
            Event::CheckpointSaved(saved) => {
                saved.is_timed = !self.state.is_checkpoint_asked_for();
                saved.stays_while_best = self.state.latest().config.keep_best_checkpoint;
            }
            _ => {}
        }
        events.into_iter().try_for_each(|event| self.stage(event, None))?;
        self.stage(result, Some(work))?;
        Ok(Reply::Accepted)
    }

    /// Only the holder's failure counts: a worker may fail just because its task was taken away.
    fn on_failure(&mut self, id: &TaskId, worker: &WorkerId, failure: Failure) -> Result<Reply> {
        let held = self.dispatcher.holds(id, worker);
        let Some(Pending { task, .. }) = self.dispatcher.get(id).filter(|_| held).cloned() else {
            return Ok(Reply::Dropped);
        };
        let checkpoint = task.lineage().and_then(|lineage| lineage.checkpoint.as_ref());
        let reason = failure.message.clone();
        let is_repairable =
            matches!(failure.kind, FailureKind::WeightsMissing | FailureKind::CheckpointDamaged);
        if !is_repairable && self.reassign(id, worker, &failure)? {
            return Ok(Reply::Accepted);
        }
        match (failure.kind, &task, checkpoint) {
            (FailureKind::Invalid | FailureKind::Fatal, ..) => {
                let message = format!("worker {worker} cannot {task}: {reason}");
                self.staged.failure = Some(Failure::new(failure.kind, message));
            }
            (FailureKind::WeightsMissing, Task::Generate(shard) | Task::Play(shard), _) => {
                self.dispatcher.finish(id, Instant::now());
                self.on_weights_missing(shard.policy.version, reason)?;
            }
            (FailureKind::CheckpointDamaged, _, Some(checkpoint)) => {
                self.dispatcher.finish(id, Instant::now());
                let policy = checkpoint.policy.version;
                self.stage(Event::CheckpointLost { policy, reason }, None)?;
            }
            _ => {
                let attempt =
                    self.dispatcher.fail(id, format!("worker {worker}: {reason}"), Instant::now());
                attempt.map_or(Ok(()), |attempt| self.on_failed_attempt(attempt))?;
            }
        }
        Ok(Reply::Accepted)
    }

    fn on_weights_missing(&mut self, policy: PolicyVersion, reason: String) -> Result<()> {
        self.staged.resync = true;
        if self.state.has_lost(policy) {
            return Ok(());
        }
        self.weight_misses += 1;
        self.stage(Event::WeightsLost { policy, reason: reason.clone() }, None)?;
        if self.weight_misses > self.state.latest().config.max_task_attempts {
            self.pause(format!(
                "rollout workers keep missing what the trainer publishes: {reason}"
            ))?;
        }
        Ok(())
    }

    pub(super) fn on_failed_attempt(&mut self, attempt: FailedAttempt) -> Result<()> {
        let FailedAttempt { pending: Pending { task, queue, .. }, reason, attempts } = attempt;
        let service = queue.service();
        self.log_failure(&task, reason.clone())?;
        if attempts >= self.state.latest().config.max_task_attempts {
            self.pause(format!(
                "the {service} service failed {attempts} times to {task}: {reason}"
            ))?;
        }
        Ok(())
    }

    fn pause(&mut self, reason: String) -> Result<()> {
        if self.state.is_halted() { Ok(()) } else { self.stage(Event::Paused { reason }, None) }
    }
}
