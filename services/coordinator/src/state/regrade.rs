//! A way out for a run that its grader has paused. The grader's settings may then change for steps
//! that have begun, and those are graded anew, so that each still has one config.

use super::State;
use reroll_config::{Changes, graded_domain};
use reroll_protocol::{Setup, Split, Step};

impl State {
    /// The step from which these changes would hold.
    pub(crate) fn first_step_for(&self, changes: &Changes) -> Step {
        let mends = self.paused.is_some()
            && self.rounds.values().any(|progress| progress.overmasked().is_some())
            && changes.keys().all(|key| graded_domain(key).is_some());
        // A round that is scored may have its advantages under way.
        let unsettled = self.rounds.iter().find(|(round, progress)| {
            round.split == Split::Train
                && (!progress.is_scored() || progress.overmasked().is_some())
        });
        unsettled.filter(|_| mends).map_or(self.next_step, |(round, _)| round.step)
    }

    /// Drops the verdicts that paused the run, and those of a grader that has changed since.
    pub(super) fn reopen_gradings(&mut self) {
        for (round, progress) in &mut self.rounds {
            let failed = progress.overmasked().is_some();
            if failed {
                progress.reopen(|group| group.errors() > 0);
            }
            if round.split == Split::Train && progress.batch.is_none() {
                let version = self.schedule.version_at(round.step);
                let (old, new) = (self.schedule.get(progress.config), self.schedule.get(version));
                progress.reopen(|scored| !grade_alike(old, new, &scored.group.domain));
                progress.config = version;
            } else if failed {
                // Validation never changes training, so it may borrow the newest grader.
                progress.config = self.schedule.version_at(self.next_step);
            }
        }
    }
}

fn grade_alike(old: &Setup, new: &Setup, domain: &str) -> bool {
    let file = |setup: &Setup| setup.inputs.graders.get(domain).map(|file| file.digest);
    old.config.rewards.get(domain) == new.config.rewards.get(domain) && file(old) == file(new)
}
