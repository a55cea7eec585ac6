//! The stages that pipelines are made of. Each gives those of its tasks that can run now and whose
//! results the log lacks, so it gives none before its inputs exist or after it is done.

use super::{Progress, State, selection};
use reroll_config::Config;
use reroll_protocol::*;

/// A training step or a validation that has begun, and has no batch or result yet.
pub(crate) struct OpenRound<'a> {
    pub(super) state: &'a State,
    pub(super) round: Round,
    pub(super) progress: &'a Progress,
}

impl OpenRound<'_> {
    fn config(&self) -> &Config {
        &self.state.schedule.get(self.progress.config).config
    }

    pub fn draw(&self) -> Vec<Task> {
        let first = || self.sample(self.state.cursors_for(self.round), None);
        Vec::from_iter((self.progress.draws == 0).then(first))
    }

    /// More prompts, if the query filter has left the batch short.
    pub fn draw_replacements(&self) -> Option<Task> {
        let refill = self.is_graded().then(|| selection::refill(self.progress, self.config()))?;
        refill.is_some().then(|| self.sample(self.state.cursors.clone(), refill))
    }

    fn sample(&self, cursors: Cursors, refill: Option<Refill>) -> Task {
        let has_history = self.round.split == Split::Train && self.config().draws_by_history();
        let streaks = if has_history { self.state.rows.streaks.clone() } else { Streaks::new() };
        Task::Sample { round: self.round, cursors, refill, streaks }
    }

    /// Validation uses the latest policy. Training may use an older one, if it is asynchronous.
    pub fn respond(&self) -> Vec<Task> {
        let Self { state, round, progress } = *self;
        let staleness = if round.split == Split::Train { self.config().staleness() } else { 0 };
        let policy = state.policy(PolicyVersion(round.step.0.saturating_sub(staleness)));
        let shards = (0..).zip(&progress.shards);
        shards
            .filter(|(_, it)| it.groups.is_none() && !state.has_lost(policy.version))
            .map(|(shard, it)| Shard { round, shard, prompts: it.prompts, policy })
            .map(state.pipeline.respond)
            .collect()
    }

    pub fn score(&self) -> Vec<Task> {
        let Some(grading) = &self.state.pipeline.grading else { return Vec::new() };
        let unscored = self.progress.groups.values().filter(|group| group.verdicts.is_none());
        unscored.map(|group| (grading.score)(self.round, group.group.clone())).collect()
    }

    pub fn run_reference(&self) -> Vec<Task> {
        let passes = self.passes(Role::Reference, self.config().reference_model().is_some());
        passes.map(|(step, shard, groups)| Task::LogProbs { step, shard, groups }).collect()
    }

    pub fn run_teachers(&self) -> Vec<Task> {
        let passes = self.passes(Role::Teacher, self.config().has_teachers());
        passes.map(|(step, shard, groups)| Task::Teach { step, shard, groups }).collect()
    }

    /// Values come from the critic that the step starts from, so a step whose generation has run
    /// ahead waits for the training of the one before.
    pub fn run_critic(&self) -> Vec<Task> {
        let is_next = self.round.step == self.state.steps_done();
        let first = self.passes(Role::Critic, self.config().has_critic() && is_next).next();
        Vec::from_iter(first.map(|(step, shard, groups)| {
            let lineage = self.state.lineage(step);
            Task::Values { step, shard, groups, lineage }
        }))
    }

    fn passes(&self, role: Role, is_used: bool) -> impl Iterator<Item = (Step, u32, Vec<Digest>)> {
        let shards = is_used.then(|| self.progress.awaiting(role)).into_iter().flatten();
        shards.map(|(shard, groups)| (self.round.step, shard, groups))
    }

    pub fn then_build_batch(&self, earlier: Vec<Task>) -> Vec<Task> {
        let has_values = || self.passes(Role::Critic, self.config().has_critic()).next().is_none();
        self.then(earlier, || self.state.batch_task(self.round.step).filter(|_| has_values()))
    }

    pub fn then_sum_up_scores(&self, earlier: Vec<Task>) -> Vec<Task> {
        let step = self.round.step;
        self.then(earlier, || Some(Task::Evaluate { step, groups: self.progress.scored_groups() }))
    }

    pub fn then_take_loss(&self, earlier: Vec<Task>) -> Vec<Task> {
        self.then(earlier, || {
            let groups = self.progress.groups.values().map(|group| group.group.blob).collect();
            let step = self.round.step;
            Some(Task::Validate { step, groups, lineage: self.state.lineage(step) })
        })
    }

    /// The `earlier` tasks while there are any, and after them the `last`.
    fn then(&self, earlier: Vec<Task>, last: impl FnOnce() -> Option<Task>) -> Vec<Task> {
        if earlier.is_empty() && self.is_graded() { Vec::from_iter(last()) } else { earlier }
    }

    /// Whether every group has its scores, and few enough of them failed for the round to go on.
    fn is_graded(&self) -> bool {
        self.progress.is_scored() && self.progress.excess_errors().is_none()
    }
}
