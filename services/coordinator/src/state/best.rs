//! Which validation is the best, and whether the run has stopped improving on it.

use super::State;
use reroll_protocol::{Evaluation, Program, Setup, Step};

/// The keys of a reward or an environment that cannot change a validation's score. A file counts
/// by its content.
const NEUTRAL_KEYS: [&str; 15] = [
    "query_filter_config",
    "world_size",
    "request_timeout",
    "max_open_requests",
    "grader_file",
    "grader_url",
    "grader_token_env",
    "code_url",
    "judge_api_url",
    "judge_api_key",
    "env_file",
    "call_timeout",
    "max_attempts",
    "max_env_step_concurrent",
    "use_thread_lock",
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Best {
    step: Step,
    merit: f64,
    /// The later validations that have not beaten it.
    pub misses: u64,
}

impl State {
    /// The first validation with the highest score, or the lowest loss, since the last change of
    /// validation data, rewards or environments.
    pub fn best_step(&self) -> Option<Step> {
        self.best.map(|best| best.step)
    }

    /// Whether `early_stopping_patience` has run out. The next step may have begun, and stays open in
    /// case the user grants more patience.
    pub fn has_stalled(&self) -> bool {
        let patience = self.best.zip(self.latest().config.early_stopping_patience);
        self.last_validated == Some(self.steps_done())
            && patience.is_some_and(|(best, patience)| best.misses >= patience)
    }

    /// Whether the run has finished short of its steps, as it does when it stalls.
    pub fn has_stopped_early(&self) -> bool {
        self.is_finished() && self.steps_done() < self.steps_planned()
    }

    pub(crate) fn last_validated(&self) -> Option<Step> {
        self.last_validated
    }

    /// Whether the scores of these two steps' validations can be compared.
    pub fn validates_alike(&self, first: Step, second: Step) -> bool {
        if self.config_version_at(first) == self.config_version_at(second) {
            return true;
        }
        let (first, second) = (self.setup_at(first), self.setup_at(second));
        let files = |Setup { inputs, .. }: &Setup| {
            let programs = inputs.graders.values().flat_map(Program::files).map(|file| file.digest);
            Vec::from_iter(inputs.validation.iter().map(|file| file.digest).chain(programs))
        };
        let bears_on_scores = |key: &String| {
            let parts = Vec::from_iter(key.split('.'));
            ["rewards", "custom_envs"].contains(&parts[0])
                && parts.get(2).is_none_or(|name| !NEUTRAL_KEYS.contains(name))
        };
        files(first) == files(second)
            && !first.config.diff(&second.config).keys().any(bears_on_scores)
    }

    pub(super) fn validated(&mut self, step: Step, evaluation: &Evaluation) {
        self.last_validated = Some(step);
        self.best = self.best.filter(|best| self.validates_alike(best.step, step));
        // A fork's own settings have had no effect on the weights that it starts from.
        let is_own = self.parent.as_ref().is_none_or(|(_, forked)| step > *forked);
        match evaluation.merit().filter(|merit| self.best.is_none_or(|best| *merit > best.merit)) {
            Some(merit) => self.best = Some(Best { step, merit, misses: 0 }),
            None => self.best.iter_mut().for_each(|best| best.misses += u64::from(is_own)),
        }
    }
}
