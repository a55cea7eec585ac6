//! What is left to do: the tasks whose results the log lacks.

use super::open_round::OpenRound;
use super::{Progress, State, Stop, selection};
use reroll_protocol::*;

const DIVERGED_STEPS_MAX: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Pending {
    pub task: Task,
    pub config: ConfigVersion,
    pub queue: Queue,
}

impl State {
    /// The tasks that can run now: the trainer's first, and then the others by round.
    pub fn pending(&self) -> Vec<Pending> {
        if self.finished || self.is_stopped() {
            return Vec::new();
        }
        let under = |config, task: Task| Pending {
            queue: task.queue_under(&self.schedule.get(config).config),
            task,
            config,
        };
        let mut trainer_task = self.trainer_task();
        let mut others = Vec::new();
        let goes_on = self.stop.is_none() && !self.has_stalled();
        let open = self.rounds.iter().filter(|(_, it)| it.batch.is_none() && goes_on);
        for (&round, progress) in open {
            let stages = match round.split {
                Split::Train => self.pipeline.step,
                Split::Validation => self.pipeline.validation,
            };
            for task in stages(&OpenRound { state: self, round, progress }) {
                match task.lineage() {
                    // These all use the one state that the trainer holds, so they go one at a time.
                    Some(_) => trainer_task = trainer_task.or(Some(task)),
                    None => others.push(under(progress.config, task)),
                }
            }
        }
        let config = self.schedule.version_at(self.steps_done());
        trainer_task.map(|task| under(config, task)).into_iter().chain(others).collect()
    }

    /// An event that follows from the state alone, for the shell to log.
    pub(crate) fn due(&self) -> Option<Event> {
        if self.finished || self.is_stopped() {
            return None;
        }
        if self.is_stopping() {
            return self.trainer_task().is_none().then_some(Event::Stopped {});
        }
        if self.paused.is_some() {
            return None;
        }
        let is_over = self.has_stalled() || (self.is_at_end() && self.rounds.is_empty());
        if is_over && !self.is_checkpoint_due() {
            return Some(Event::RunFinished { steps: self.steps_done() });
        }
        if self.diverged_steps >= DIVERGED_STEPS_MAX {
            let reason = format!(
                "no gradient has been finite for {} steps; `reroll fork` goes back to before",
                self.diverged_steps
            );
            return Some(Event::Paused { reason });
        }
        self.rounds.iter().find_map(|(round, progress)| {
            let (errors, all) = progress.excess_errors()?;
            let [failed, what] = self.pipeline.grading.as_ref()?.failure_words;
            let reason =
                format!("{failed} {errors} of {all} {what} in {round}: {}", self.last_failure);
            Some(Event::Paused { reason })
        })
    }

    /// The trainer's next task, in any pipeline: save the weights, train, or publish them again.
    fn trainer_task(&self) -> Option<Task> {
        let step = self.steps_done();
        let lineage = || self.lineage(step);
        if self.is_checkpoint_due() {
            return Some(Task::Checkpoint { lineage: lineage() });
        }
        if self.stop == Some(Stop::AfterSteps(step)) {
            return None;
        }
        if self.is_ready_to_train() {
            let batch = self.rounds[&Round::train(step)].batch?;
            return Some(Task::Train { step, lineage: lineage(), batch });
        }
        let publish = || Task::Publish { lineage: lineage(), loss: self.weight_losses };
        (!self.lost_weights.is_empty()).then(publish)
    }

    /// Training waits for the validation and the checkpoint of the policy that it replaces.
    pub(super) fn is_ready_to_train(&self) -> bool {
        let step = self.steps_done();
        self.rounds.get(&Round::train(step)).is_some_and(|progress| progress.batch.is_some())
            && !self.rounds.contains_key(&Round::validation(step))
            && !self.is_validation_due()
            && !self.is_checkpoint_due()
            && !self.has_stalled()
    }

    /// The task that builds a scored step's batch. Steps take turns, since each needs the carry of
    /// the one before.
    pub(crate) fn batch_task(&self, step: Step) -> Option<Task> {
        let round = Round::train(step);
        let progress = self.rounds.get(&round)?;
        let mut earlier =
            self.rounds.range(..round).filter(|(round, _)| round.split == Split::Train);
        earlier.all(|(_, progress)| progress.batch.is_some()).then(|| {
            let (groups, rejected) =
                selection::select(progress, &self.schedule.get(progress.config).config);
            Task::Advantages {
                step,
                groups,
                rejected,
                carry: self.carry_into(step, self.carry.clone()),
            }
        })
    }

    /// A new `init_kl_coef` restarts the adaptive controller from that value.
    pub(crate) fn carry_into(&self, step: Step, carry: Carry) -> Carry {
        let initial = |step| self.setup_at(Step(step)).config.advantages.init_kl_coef;
        let unchanged = initial(step.0) == initial(step.0.saturating_sub(1));
        Carry { kl_coef: carry.kl_coef.filter(|_| unchanged), ..carry }
    }

    /// Where a draw starts. Data that has just been changed is read from its beginning.
    pub(super) fn cursors_for(&self, round: Round) -> Cursors {
        let data = |step| self.setup_at(Step(step)).inputs.train.iter().map(|file| file.digest);
        let same_data = data(round.step.0).eq(data(round.step.0.saturating_sub(1)));
        if round.split == Split::Train && same_data { self.cursors.clone() } else { Cursors::new() }
    }

    pub(crate) fn groups_awaiting_values(&self, step: Step, shard: u32) -> Option<Vec<Digest>> {
        let mut awaiting = self.rounds.get(&Round::train(step))?.awaiting(Role::Critic);
        awaiting.find(|(index, _)| *index == shard).map(|(_, groups)| groups)
    }

    /// All of the round's scored groups, including those that the query filter rejected.
    pub(crate) fn scored_groups(&self, round: Round) -> Vec<ScoredGroup> {
        self.rounds.get(&round).map(Progress::scored_groups).unwrap_or_default()
    }
}
