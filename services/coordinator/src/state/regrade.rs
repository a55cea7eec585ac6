//! A way out for a run that its grader or environment has paused. That one's settings may then
//! change for steps that have begun, and those are graded or played anew, so that each still has
//! one config.

use super::{Progress, State, round::GroupProgress};
use reroll_config::{Changes, graded_domain};
use reroll_protocol::{Setup, Split, Step};

impl State {
    /// The step from which these changes would hold.
    pub(crate) fn first_step_for(&self, changes: &Changes) -> Step {
        let is_of_episodes = |key: &str| {
            self.launch.is_agentic() && (key == "sequence_length" || key.starts_with("reward."))
        };
        let mends = self.paused.is_some()
            && self.rounds.values().any(|progress| progress.overmasked().is_some())
            && changes.keys().all(|key| graded_domain(key).is_some() || is_of_episodes(key));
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
            // An episode's rewards come from playing it.
            let is_agentic = self.launch.is_agentic();
            let reopen = |progress: &mut Progress, wanted: &dyn Fn(&GroupProgress) -> bool| {
                if is_agentic { progress.reopen_shards(wanted) } else { progress.reopen(wanted) }
            };
            if failed {
                reopen(progress, &|group| group.errors() > 0);
            }
            if round.split == Split::Train && progress.batch.is_none() {
                let version = self.schedule.version_at(round.step);
                let (old, new) = (self.schedule.get(progress.config), self.schedule.get(version));
                reopen(progress, &|scored| !grade_alike(old, new, &scored.group.domain));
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
    let of_episodes = |it: &Setup| (it.config.reward.clone(), it.config.sequence_length());
    old.config.rewards.get(domain) == new.config.rewards.get(domain)
        && old.config.custom_envs.get(domain) == new.config.custom_envs.get(domain)
        && (!new.config.is_agentic() || of_episodes(old) == of_episodes(new))
        && file(old) == file(new)
}
