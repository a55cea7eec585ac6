//! How a run goes on after a failing grader or environment has paused it. The user may then change
//! that grader's settings even for steps that have begun. Their groups are graded or played again,
//! so that each step still has one config throughout.

use super::{Progress, State, round::GroupProgress};
use reroll_config::{Changes, graded_domain};
use reroll_protocol::{Setup, Split, Step};

impl State {
    /// The step from which these changes would hold.
    pub(crate) fn first_step_for(&self, changes: &Changes) -> Step {
        let Some(grading) = &self.pipeline.grading else { return self.next_step };
        let is_shared = |key: &str| grading.keys.iter().any(|it| key.split('.').next() == Some(it));
        let mends = self.paused.is_some()
            && self.rounds.values().any(|progress| progress.excess_errors().is_some())
            && changes.keys().all(|key| graded_domain(key).is_some() || is_shared(key));
        // A round that is scored may have its advantages under way.
        let unsettled = self.rounds.iter().find(|(round, progress)| {
            round.split == Split::Train
                && (!progress.is_scored() || progress.excess_errors().is_some())
        });
        unsettled.filter(|_| mends).map_or(self.next_step, |(round, _)| round.step)
    }

    /// Drops the verdicts that paused the run, and those of a grader that has changed since.
    pub(super) fn reopen_gradings(&mut self) {
        let Some(grading) = &self.pipeline.grading else { return };
        for (round, progress) in &mut self.rounds {
            let failed = progress.excess_errors().is_some();
            let reopen = |progress: &mut Progress, wanted: &dyn Fn(&GroupProgress) -> bool| {
                if grading.responds_again {
                    progress.reopen_shards(wanted)
                } else {
                    progress.reopen(wanted)
                }
            };
            if failed {
                reopen(progress, &|group| group.errors() > 0);
            }
            if round.split == Split::Train && progress.batch.is_none() {
                let version = self.schedule.version_at(round.step);
                let (old, new) = (self.schedule.get(progress.config), self.schedule.get(version));
                reopen(progress, &|scored| {
                    !grade_alike(old, new, grading.keys, &scored.group.domain)
                });
                progress.config = version;
            } else if failed {
                // Validation never changes training, so it may borrow the newest grader.
                progress.config = self.schedule.version_at(self.next_step);
            }
        }
    }
}

fn grade_alike(old: &Setup, new: &Setup, keys: &[&str], domain: &str) -> bool {
    let file = |setup: &Setup| setup.inputs.graders.get(domain).map(|file| file.digest);
    old.config.rewards.get(domain) == new.config.rewards.get(domain)
        && old.config.custom_envs.get(domain) == new.config.custom_envs.get(domain)
        && keys.iter().all(|key| old.config.get(key) == new.config.get(key))
        && file(old) == file(new)
}
