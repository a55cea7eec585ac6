//! How each event changes the state. An event that contradicts the ones before it is an error, both
//! before it is logged and when it is read.

use super::{Pipeline, Progress, Schedule, State, Stop, selection};
use anyhow::{Context, Result, bail, ensure};
use reroll_protocol::*;

/// A checkpoint is saved at least this often, which bounds what a recovery has to train again.
const CHECKPOINT_AGE_MAX_MS: u64 = 30 * 60 * 1000;

impl State {
    /// The state after a log's first record.
    pub fn start(record: &Record) -> Result<Self> {
        let Event::RunStarted { run, setup, threads } = &record.event else {
            bail!("the log does not begin with RunStarted");
        };
        let mut state = Self {
            run: run.clone(),
            started_ms: record.time_ms,
            created_ms: (record.time_ms, None),
            threads: *threads,
            pipeline: Pipeline::of(&setup.config),
            launch: setup.config.clone(),
            parent: None,
            schedule: Schedule::new((**setup).clone()),
            next_step: Step(0),
            rounds: Default::default(),
            cursors: Cursors::new(),
            carry: Carry::default(),
            trained: Vec::new(),
            rows: Default::default(),
            last_validated: None,
            best: None,
            checkpoints: Vec::new(),
            distrusted: Vec::new(),
            checkpointed_ms: record.time_ms,
            trained_ms: record.time_ms,
            checkpoint_overdue: false,
            lost_weights: Default::default(),
            weight_losses: 0,
            was_rebased: false,
            diverged_steps: 0,
            paused: None,
            last_failure: String::new(),
            stop: None,
            finished: false,
        };
        state.open_rounds();
        Ok(state)
    }

    pub fn apply(&mut self, record: &Record) -> Result<()> {
        self.created_ms.1.get_or_insert(record.time_ms);
        match &record.event {
            Event::RunStarted { .. } => bail!("the run has started before"),
            Event::ConfigChanged { first_step, source, changes, inputs } => {
                ensure!(
                    *first_step >= self.first_step_for(changes) || *source == ChangeSource::Fork,
                    "its first step has begun"
                );
                self.schedule.change(*first_step, changes, inputs.as_deref())?;
                if *source == ChangeSource::Launch {
                    self.launch = self.launch.with_changes(changes)?;
                }
                self.finished &= self.is_at_end() || self.has_stalled();
            }
            Event::InputsMoved { inputs, output_dir } => {
                self.schedule.relocate(inputs);
                if let Some(output_dir) = output_dir {
                    self.launch.output_dir.clone_from(output_dir);
                }
            }
            Event::Forked { parent, step, launch } => {
                self.parent = Some((parent.clone(), *step));
                self.launch = (**launch).clone();
                (self.diverged_steps, self.created_ms) = (0, (record.time_ms, None));
                self.best.iter_mut().for_each(|best| best.misses = 0);
            }

            Event::PromptsSampled { round, shards, cursors, rows, .. } => {
                self.round(*round)?.sampled(shards, rows)?;
                if round.split == Split::Train {
                    self.cursors = cursors.clone();
                }
            }
            Event::CallsAnswered { round, shard, calls } => {
                self.round(*round)?.shard(*shard)?.answered.push(*calls)
            }
            Event::GroupsGenerated { round, shard, groups, .. } => {
                let is_graded = self.pipeline.grading.is_some();
                let progress = self.round(*round)?;
                progress.generated(*shard, groups)?;
                // The data's own responses need no verdicts.
                for group in groups.iter().filter(|_| !is_graded) {
                    progress.scored(group.index, &[])?;
                }
            }
            Event::GroupScored { round, group, verdicts } => {
                self.round(*round)?.scored(*group, verdicts)?
            }
            Event::LogProbsComputed { step, shard, role, blobs } => {
                self.round(Round::train(*step))?.passed_forward(*shard, *role, blobs)?
            }
            Event::AdvantagesComputed { step, batch, carry, .. } => {
                let progress = self.round(Round::train(*step))?;
                ensure!(progress.is_scored(), "its step has groups without a score");
                ensure!(progress.batch.replace(*batch).is_none(), "its step has a batch already");
                self.carry = carry.clone();
            }
            Event::StepTrained { step, weights, metrics, .. } => {
                let skipped = metrics.get("actor/skipped_updates").filter(|count| **count > 0.0);
                let diverged = skipped.is_some() && skipped == metrics.get("actor/backward_steps");
                self.diverged_steps = if diverged { self.diverged_steps + 1 } else { 0 };
                self.step_trained(*step, *weights, record.time_ms)?
            }
            Event::Evaluated { step, evaluation } => {
                self.rounds.remove(&Round::validation(*step));
                self.validated(*step, evaluation);
                self.drop_replaced_checkpoints();
            }

            Event::CheckpointSaved(checkpoint) => {
                self.checkpoint_saved(checkpoint, record.time_ms)?
            }
            Event::CheckpointLost { policy, .. } => {
                let lost = self.checkpoints.extract_if(.., |kept| kept.policy.version == *policy);
                self.distrusted.extend(lost.map(|lost| lost.policy));
            }
            Event::CheckpointsPruned { policies } => {
                self.checkpoints.retain(|kept| !policies.contains(&kept.policy));
                self.distrusted.retain(|policy| !policies.contains(policy));
            }
            Event::WeightsLost { policy, .. } => {
                self.lost_weights.insert(*policy);
                self.weight_losses += 1;
            }
            Event::WeightsPublished { .. } => self.lost_weights.clear(),
            Event::Rebased { policies } => self.rebased(policies)?,
            Event::TaskFailed { reason, .. } => self.last_failure = reason.clone(),

            Event::Paused { reason } => (self.paused, self.stop) = (Some(reason.clone()), None),
            Event::Resumed {} => self.resumed(),
            Event::StopRequested {} => {
                // An update cannot be undone, so one that may be running is awaited.
                let training = self.paused.is_none() && self.is_ready_to_train();
                self.stop = Some(Stop::AfterSteps(Step(self.steps_done().0 + u64::from(training))));
            }
            Event::Stopped {} => self.stop = Some(Stop::Done),
            Event::RunFinished { .. } => {
                (self.finished, self.stop, self.paused) = (true, None, None)
            }
        }
        self.open_rounds();
        Ok(())
    }

    fn round(&mut self, round: Round) -> Result<&mut Progress> {
        self.rounds.get_mut(&round).with_context(|| format!("{round} is not under way"))
    }

    fn step_trained(&mut self, step: Step, weights: Digest, time_ms: u64) -> Result<()> {
        ensure!(step == self.steps_done(), "step {} is the next to train", self.steps_done());
        let progress = self.round(Round::train(step))?;
        let (config, batch) = (progress.config, progress.batch.context("its step has no batch")?);
        self.trained.push(LoggedStep { step, config, batch, weights });
        self.rows.trained(step, &self.rounds[&Round::train(step)]);
        self.rounds.retain(|round, _| round.step > step);
        self.lost_weights.clear();
        // Due now if one more step as long as this one would pass the limit.
        let step_ms = time_ms.saturating_sub(self.trained_ms);
        self.checkpoint_overdue =
            time_ms.saturating_sub(self.checkpointed_ms) + step_ms >= CHECKPOINT_AGE_MAX_MS;
        self.trained_ms = time_ms;
        Ok(())
    }

    fn rebased(&mut self, policies: &[Policy]) -> Result<()> {
        self.was_rebased = true;
        for policy in policies {
            let Some(step) = policy.version.0.checked_sub(1) else { continue };
            self.trained.get_mut(step as usize).context("it names an untrained step")?.weights =
                policy.digest;
        }
        Ok(())
    }

    fn resumed(&mut self) {
        (self.paused, self.stop, self.diverged_steps) = (None, None, 0);
        self.reopen_gradings();
    }

    /// Opening a round fixes its config, so none opens while the user may be changing settings.
    fn open_rounds(&mut self) {
        if self.paused.is_some() || self.stop.is_some() {
            return;
        }
        let done = self.steps_done();
        if self.may_begin(self.next_step) {
            self.rows.advance(Step(self.next_step.0.saturating_sub(self.config().staleness())));
            self.open(Round::train(self.next_step));
            self.next_step = self.next_step.next();
        }
        if self.is_validation_due() && !self.rounds.contains_key(&Round::validation(done)) {
            self.open(Round::validation(done));
        }
    }

    fn open(&mut self, round: Round) {
        self.rounds.insert(round, Progress::new(self.schedule.version_at(round.step)));
    }

    /// A step needs its policy, and the data cursors that the step before it leaves.
    fn may_begin(&self, step: Step) -> bool {
        let config = &self.setup_at(step).config;
        let previous =
            step.0.checked_sub(1).and_then(|step| self.rounds.get(&Round::train(Step(step))));
        step.0 < self.setup_at(step).steps()
            && step.0 <= self.steps_done().0 + config.staleness()
            && previous.is_none_or(|progress| self.has_drawn_all(progress))
    }

    fn has_drawn_all(&self, progress: &Progress) -> bool {
        let config = &self.schedule.get(progress.config).config;
        if !config.filters_queries() || progress.batch.is_some() {
            return progress.draws > 0;
        }
        progress.is_scored()
            && progress.excess_errors().is_none()
            && selection::refill(progress, config).is_none()
    }

    pub(super) fn is_validation_due(&self) -> bool {
        let done = self.steps_done();
        let setup = self.setup_at(done);
        setup.validates()
            && self.last_validated != Some(done)
            && (done.0.is_multiple_of(setup.config.eval_steps) || self.is_at_end())
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.steps_done() == self.next_step
            && self.next_step.0 >= self.setup_at(self.next_step).steps()
    }
}
