//! When a checkpoint is saved, and how long it is kept.

use super::{State, Stop};
use anyhow::{Result, ensure};
use reroll_protocol::{Checkpoint, Policy, Step, within_folder};

impl State {
    pub fn checkpoints(&self) -> &[Checkpoint] {
        &self.checkpoints
    }

    /// The checkpoints whose folders must not be deleted.
    pub(crate) fn checkpoints_on_disk(&self) -> impl Iterator<Item = Policy> {
        self.checkpoints.iter().map(|kept| kept.policy).chain(self.distrusted.iter().copied())
    }

    /// Those on disk that are older than the latest, and do not have the best weights.
    pub(crate) fn prunable_checkpoints(&self) -> impl Iterator<Item = Policy> {
        let latest = self.checkpoints.last().map(|latest| latest.policy.version);
        self.checkpoints_on_disk().filter(move |policy| {
            Some(policy.version) < latest && Some(policy.version.step()) != self.best_step()
        })
    }

    pub(super) fn is_checkpoint_due(&self) -> bool {
        let done = self.steps_done();
        let saved =
            self.checkpoints.last().is_some_and(|kept| kept.policy.version == done.policy());
        let is_best = self.latest().config.keep_best_checkpoint && self.best_step() == Some(done);
        done > Step(0)
            && !saved
            && (self.is_checkpoint_asked_for() || self.checkpoint_overdue || is_best)
    }

    /// Whether the user wants a checkpoint of the latest weights, whatever the clock says.
    pub(crate) fn is_checkpoint_asked_for(&self) -> bool {
        let done = self.steps_done();
        let period =
            self.trained.last().map(|last| self.schedule.get(last.config).config.save_steps);
        period.is_some_and(|steps| done.0.is_multiple_of(steps))
            || self.is_at_end()
            || self.has_stalled()
            || self.stop == Some(Stop::AfterSteps(done))
    }

    pub(super) fn checkpoint_saved(&mut self, checkpoint: &Checkpoint, time_ms: u64) -> Result<()> {
        ensure!(checkpoint.policy == self.head(), "it does not hold the latest weights");
        checkpoint.files.keys().try_for_each(|name| within_folder(name).map(drop))?;
        self.checkpoints.push(checkpoint.clone());
        self.drop_replaced_checkpoints();
        self.checkpointed_ms = time_ms;
        self.lost_weights.clear();
        Ok(())
    }

    /// One that stays only for being the best does not count towards `max_ckpt_to_keep`.
    pub(super) fn drop_replaced_checkpoints(&mut self) {
        let latest = self.checkpoints.last().map(|latest| latest.policy);
        let counts = |it: &&Checkpoint| !it.is_timed || Some(it.policy) == latest;
        let newest_first = self.checkpoints.iter().rev().filter(counts);
        let keep = self.config().max_ckpt_to_keep.checked_sub(1);
        let oldest = keep.and_then(|keep| Some(newest_first.clone().nth(keep)?.policy.version));
        let best = self.best_step().map(Step::policy);
        self.checkpoints.retain(|it| {
            let version = Some(it.policy.version);
            (counts(&it) && version >= oldest) || (it.stays_while_best && version == best)
        });
        self.distrusted.retain(|it| Some(it.version) > oldest);
    }
}
