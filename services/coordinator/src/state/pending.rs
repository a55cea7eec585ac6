//! What is left to do: the tasks whose results the log lacks.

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
    /// Oldest round first.
    pub fn pending(&self) -> Vec<Pending> {
        if self.finished || self.is_stopped() {
            return Vec::new();
        }
        let under = |config, task: Task| Pending {
            queue: task.queue_under(&self.schedule.get(config).config),
            task,
            config,
        };
        let config = self.schedule.version_at(self.steps_done());
        let mut pending = Vec::from_iter(self.trainer_task().map(|task| under(config, task)));
        if self.stop.is_none() {
            for (round, progress) in &self.rounds {
                let tasks = self.round_tasks(*round, progress).into_iter();
                pending.extend(tasks.map(|task| under(progress.config, task)));
            }
        }
        pending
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
        if self.is_at_end() && self.rounds.is_empty() && !self.is_checkpoint_due() {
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
            let (errors, all) = progress.overmasked()?;
            let cause = &self.last_failure;
            let reason = match self.config().is_agentic() {
                true => format!(
                    "the environment failed in {errors} of {all} episodes in {round}: {cause}"
                ),
                false => {
                    format!("the grader failed on {errors} of {all} responses in {round}: {cause}")
                }
            };
            Some(Event::Paused { reason })
        })
    }

    /// At most one at a time, since each moves the same state.
    fn trainer_task(&self) -> Option<Task> {
        let step = self.steps_done();
        let lineage = || self.lineage(step);
        if self.is_checkpoint_due() {
            return Some(Task::Checkpoint { lineage: lineage() });
        }
        if self.stop == Some(Stop::AfterSteps(step)) {
            return None;
        }
        let held_out = self.rounds.get(&Round::validation(step)).filter(|it| it.is_scored());
        if let Some(progress) = held_out.filter(|_| self.launch.is_offline() && self.stop.is_none())
        {
            let groups = progress.groups.values().map(|group| group.group.blob).collect();
            return Some(Task::Validate { step, groups, lineage: lineage() });
        }
        if self.is_ready_to_train() {
            let batch = self.rounds[&Round::train(step)].batch?;
            return Some(Task::Train { step, lineage: lineage(), batch });
        }
        if !self.lost_weights.is_empty() {
            return Some(Task::Publish { lineage: lineage(), loss: self.weight_losses });
        }
        // Values come from the critic that this step starts from, however far generation is ahead.
        let progress =
            self.rounds.get(&Round::train(step)).filter(|_| self.config().has_critic())?;
        let (shard, groups) = progress.awaiting(Role::Critic).next()?;
        Some(Task::Values { step, shard, groups, lineage: lineage() })
    }

    fn is_checkpoint_due(&self) -> bool {
        let done = self.steps_done();
        let saved =
            self.checkpoints.last().is_some_and(|kept| kept.policy.version == done.policy());
        done > Step(0) && !saved && (self.is_checkpoint_asked_for() || self.checkpoint_overdue)
    }

    /// Whether the user wants a checkpoint of the latest weights, whatever the clock says.
    pub(crate) fn is_checkpoint_asked_for(&self) -> bool {
        let done = self.steps_done();
        let period =
            self.trained.last().map(|last| self.schedule.get(last.config).config.save_steps);
        period.is_some_and(|steps| done.0.is_multiple_of(steps))
            || self.is_at_end()
            || self.stop == Some(Stop::AfterSteps(done))
    }

    /// Training waits for the validation and the checkpoint of the policy that it replaces.
    pub(super) fn is_ready_to_train(&self) -> bool {
        let step = self.steps_done();
        self.rounds.get(&Round::train(step)).is_some_and(|progress| progress.batch.is_some())
            && !self.rounds.contains_key(&Round::validation(step))
            && !self.is_validation_due()
            && !self.is_checkpoint_due()
    }

    fn round_tasks(&self, round: Round, progress: &Progress) -> Vec<Task> {
        if progress.draws == 0 {
            return vec![Task::Sample { round, cursors: self.cursors_for(round), refill: None }];
        }
        if progress.batch.is_some() {
            return Vec::new();
        }
        let config = &self.schedule.get(progress.config).config;
        let trains = round.split == Split::Train;
        let staleness = if trains { config.staleness() } else { 0 };
        let policy = self.policy(PolicyVersion(round.step.0.saturating_sub(staleness)));
        let mut tasks = Vec::new();
        for (shard, contents) in (0..).zip(&progress.shards) {
            if contents.groups.is_none() && !self.lost_weights.contains(&policy.version) {
                tasks.push(Task::Generate { round, shard, prompts: contents.prompts, policy });
            }
        }
        let unscored = progress.groups.values().filter(|group| group.verdicts.is_none());
        tasks.extend(unscored.map(|group| Task::Score { round, group: group.group.clone() }));
        if trains && config.reference_model().is_some() {
            let passes = progress.awaiting(Role::Reference);
            tasks.extend(passes.map(|(shard, groups)| Task::LogProbs {
                step: round.step,
                shard,
                groups,
            }));
        }
        if trains && config.has_teachers() {
            let (step, passes) = (round.step, progress.awaiting(Role::Teacher));
            tasks.extend(passes.map(|(shard, groups)| Task::Teach { step, shard, groups }));
        }
        if !progress.is_scored() || progress.overmasked().is_some() {
            return tasks;
        }
        let refill = trains.then(|| selection::refill(progress, config)).flatten();
        let awaits_values =
            trains && config.has_critic() && progress.awaiting(Role::Critic).next().is_some();
        if refill.is_some() {
            tasks.push(Task::Sample { round, cursors: self.cursors.clone(), refill });
        } else if tasks.is_empty() && !awaits_values {
            tasks.extend(self.closing_task(round));
        }
        tasks
    }

    /// The task that sums up a scored round. Advantages go in step order, for their carry.
    pub(crate) fn closing_task(&self, round: Round) -> Option<Task> {
        let (step, progress) = (round.step, self.rounds.get(&round)?);
        if round.split == Split::Validation {
            // An offline run's is the trainer's.
            let groups = (!self.launch.is_offline()).then(|| progress.scored_groups())?;
            return Some(Task::Evaluate { step, groups });
        }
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
        let initial = |step| self.setup_at(Step(step)).config.init_kl_coef;
        let unchanged = initial(step.0) == initial(step.0.saturating_sub(1));
        Carry { kl_coef: carry.kl_coef.filter(|_| unchanged), ..carry }
    }

    /// Other data is read from its beginning.
    fn cursors_for(&self, round: Round) -> Cursors {
        let data = |step| self.setup_at(Step(step)).inputs.train.iter().map(|file| file.digest);
        let same_data = data(round.step.0).eq(data(round.step.0.saturating_sub(1)));
        if round.split == Split::Train && same_data { self.cursors.clone() } else { Cursors::new() }
    }

    pub(crate) fn groups_awaiting_values(&self, step: Step, shard: u32) -> Option<Vec<Digest>> {
        let mut awaiting = self.rounds.get(&Round::train(step))?.awaiting(Role::Critic);
        awaiting.find(|(index, _)| *index == shard).map(|(_, groups)| groups)
    }

    /// Those that the query filter rejected too.
    pub(crate) fn scored_groups(&self, round: Round) -> Vec<ScoredGroup> {
        self.rounds.get(&round).map(Progress::scored_groups).unwrap_or_default()
    }
}
