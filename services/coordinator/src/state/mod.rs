//! The run as a pure state machine: [`State::apply`] folds an event in, and [`State::pending`] says
//! what is left to do. It has no clock, I/O or randomness, and no special path for resuming.

mod apply;
mod best;
mod checkpoints;
mod load;
mod open_round;
mod pending;
mod pipelines;
mod regrade;
mod round;
mod schedule;
mod selection;
mod streaks;

pub use load::{Folded, load_state, read_log};
pub use pending::Pending;
pub(crate) use pipelines::{Phase, Pipeline};

use anyhow::Result;
use reroll_config::{Changes, Config};
use reroll_protocol::*;
use round::Progress;
use schedule::Schedule;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct State {
    run: RunId,
    started_ms: u64,
    /// The time of the event that created this log (RunStarted or Forked), and of the next one.
    created_ms: (u64, Option<u64>),
    threads: usize,
    pub(crate) pipeline: &'static Pipeline,
    /// The config of the last launch, without the changes made by `set`.
    launch: Config,
    parent: Option<(RunId, Step)>,
    schedule: Schedule,

    /// The first step that has not begun.
    next_step: Step,
    rounds: BTreeMap<Round, Progress>,
    cursors: Cursors,
    carry: Carry,
    trained: Vec<LoggedStep>,
    rows: streaks::RowHistory,
    last_validated: Option<Step>,
    best: Option<best::Best>,

    /// The checkpoints that are kept, oldest first.
    checkpoints: Vec<Checkpoint>,
    /// Checkpoints that a trainer found damaged or missing. Their files may be good after all, so
    /// they stay on disk for as long as a good checkpoint's would.
    distrusted: Vec<Policy>,
    checkpointed_ms: u64,
    trained_ms: u64,
    checkpoint_overdue: bool,
    lost_weights: BTreeSet<PolicyVersion>,
    weight_losses: u64,
    /// Whether a rebuild has ever ended on other weights than the logged ones.
    pub(crate) was_rebased: bool,

    /// Steps in a row whose gradients were all not finite.
    diverged_steps: u32,
    paused: Option<String>,
    /// Why the latest task failed, to explain a pause.
    last_failure: String,
    stop: Option<Stop>,
    finished: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stop {
    AfterSteps(Step),
    Done,
}

/// How many of a validation's rollout tasks are done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Validating {
    pub step: Step,
    pub done: usize,
    pub all: usize,
}

impl State {
    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// When this log's folder must have been made, as a file system's coarse clock would tell it.
    pub fn creation_ms(&self) -> std::ops::RangeInclusive<u64> {
        const TICK_MS: u64 = 50;
        const LAUNCH_MS_MAX: u64 = 10_000;
        let (first, next) = self.created_ms;
        first.saturating_sub(TICK_MS)
            ..=next.unwrap_or(u64::MAX).min(first.saturating_add(LAUNCH_MS_MAX))
    }

    /// Every setup that the run has had.
    pub fn setups(&self) -> impl Iterator<Item = &Setup> {
        self.schedule.all()
    }

    pub(crate) fn launch(&self) -> &Config {
        &self.launch
    }

    pub(crate) fn parent(&self) -> Option<&(RunId, Step)> {
        self.parent.as_ref()
    }

    /// The number of steps trained, which is also the next step to train.
    pub fn steps_done(&self) -> Step {
        Step(self.trained.len() as u64)
    }

    /// The step at which a change of settings would take effect.
    pub fn next_step(&self) -> Step {
        self.next_step
    }

    /// The number of steps that the run will have when it finishes.
    pub fn steps_planned(&self) -> Step {
        self.schedule.end(self.next_step)
    }

    pub fn setup_at(&self, step: Step) -> &Setup {
        self.schedule.at(step)
    }

    /// The config of the last of so many steps. A later change has not touched their weights.
    pub(crate) fn config_behind(&self, steps: Step) -> &Config {
        &self.setup_at(Step(steps.0.saturating_sub(1))).config
    }

    pub(crate) fn setups_from(&self, step: Step) -> impl Iterator<Item = (Step, &Setup)> {
        self.schedule.spans_from(step)
    }

    /// The setup with every change so far. Time-outs, and what else cannot change a result, come
    /// from here, so that a change reaches a step that is stuck.
    pub fn latest(&self) -> &Arc<Setup> {
        self.schedule.get(self.schedule.version_at(self.next_step))
    }

    /// The config of the step in training.
    pub fn config(&self) -> &Config {
        &self.setup_at(self.steps_done()).config
    }

    /// The latest policy.
    pub fn head(&self) -> Policy {
        self.policy(self.steps_done().policy())
    }

    fn policy(&self, version: PolicyVersion) -> Policy {
        match version.0.checked_sub(1) {
            Some(step) => self.trained[step as usize].policy(),
            None => Policy { version, digest: self.setup_at(Step(0)).inputs.model.digest() },
        }
    }

    /// The policies that a rollout may still ask for.
    pub fn policies_in_use(&self) -> impl Iterator<Item = Policy> {
        let head = self.steps_done().0;
        let oldest = head.saturating_sub(self.config().staleness());
        (oldest..=head).map(|version| self.policy(PolicyVersion(version)))
    }

    /// The ways to rebuild the state after `steps` steps, shortest first. The last one starts from
    /// the initial model.
    pub(crate) fn lineages(&self, steps: Step) -> impl Iterator<Item = Lineage> {
        let usable =
            self.checkpoints.iter().rev().filter(move |c| c.policy.version <= steps.policy());
        usable.map(Some).chain([None]).map(move |checkpoint| {
            let first = checkpoint.map_or(0, |checkpoint| checkpoint.policy.version.0 as usize);
            Lineage {
                initial: self.policy(PolicyVersion(0)),
                checkpoint: checkpoint.cloned(),
                steps: self.trained[first..steps.0 as usize].to_vec(),
            }
        })
    }

    /// The shortest of [`State::lineages`].
    pub(crate) fn lineage(&self, steps: Step) -> Lineage {
        self.lineages(steps).next().expect("the initial model is always a start")
    }

    /// Calls `rebuild` with the shortest lineage whose checkpoint it does not find damaged.
    pub fn with_lineage<T>(
        &self,
        steps: Step,
        notify: &dyn Fn(String),
        mut rebuild: impl FnMut(Lineage) -> Result<T>,
    ) -> Result<T> {
        let is_damage = |it: &Failure| it.kind == FailureKind::CheckpointDamaged;
        for lineage in self.lineages(steps) {
            let has_checkpoint = lineage.checkpoint.is_some();
            match rebuild(lineage) {
                Err(error) if has_checkpoint && error.downcast_ref().is_some_and(is_damage) => {
                    notify(format!("passing over a checkpoint: {error}"));
                }
                other => return other,
            }
        }
        unreachable!("the last lineage has no checkpoint")
    }

    pub(crate) fn check_has(&self, steps: Step) -> Result<(), Failure> {
        if steps > self.steps_done() {
            return Err(Failure::invalid(format!(
                "there is no step {steps}: the run has {} steps",
                self.steps_done()
            )));
        }
        Ok(())
    }

    pub fn paused(&self) -> Option<&str> {
        self.paused.as_deref()
    }

    pub(crate) fn is_stopping(&self) -> bool {
        matches!(self.stop, Some(Stop::AfterSteps(_)))
    }

    pub fn is_stopped(&self) -> bool {
        self.stop == Some(Stop::Done)
    }

    pub fn is_ending(&self) -> bool {
        self.finished || self.stop.is_some()
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Whether new tasks are held back. Those that are running may still report.
    pub(crate) fn is_halted(&self) -> bool {
        self.paused.is_some() && !self.is_stopping()
    }

    pub(crate) fn last_trained_ms(&self) -> u64 {
        self.trained_ms
    }

    pub(crate) fn has_lost(&self, policy: PolicyVersion) -> bool {
        self.lost_weights.contains(&policy)
    }

    pub(crate) fn awaits_scores(&self, round: Round) -> bool {
        self.rounds.get(&round).is_some_and(Progress::awaits_scores)
    }

    /// How far the validation under way has come, once its prompts are drawn.
    pub(crate) fn validating(&self) -> Option<Validating> {
        let step = self.steps_done();
        let shards = &self.rounds.get(&Round::validation(step)).filter(|it| it.draws > 0)?.shards;
        let done = shards.iter().filter(|shard| shard.groups.is_some()).count();
        Some(Validating { step, done, all: shards.len() })
    }

    pub(crate) fn answered_calls(&self, task: &Task) -> &[Digest] {
        let Task::Play(Shard { round, shard, .. }) = task else { return &[] };
        let progress = self.rounds.get(round).and_then(|it| it.shards.get(*shard as usize));
        progress.map_or(&[], |it| &it.answered)
    }

    pub fn assignment(
        &self,
        task: Task,
        config_version: ConfigVersion,
        folder: &RunFolder,
    ) -> Assignment {
        let logged = task.lineage().into_iter().flat_map(|lineage| &lineage.steps);
        let versions = logged.map(|step| step.config).chain([config_version]);
        Assignment {
            run: self.run.clone(),
            setups: versions.map(|version| (version, self.schedule.get(version).clone())).collect(),
            threads: self.schedule.get(config_version).config.threads.unwrap_or(self.threads),
            answered: self.answered_calls(&task).to_vec(),
            task,
            config_version,
            folder: folder.clone(),
            started_ms: self.started_ms,
        }
    }

    /// Changes the settings of past steps, to ask what would have been.
    pub(crate) fn override_from(
        &mut self,
        first: Step,
        changes: &Changes,
        inputs: Option<&Inputs>,
    ) -> Result<()> {
        self.schedule.change(first, changes, inputs)
    }

    pub fn config_version_at(&self, step: Step) -> ConfigVersion {
        self.schedule.version_at(step)
    }
}
