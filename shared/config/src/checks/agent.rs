//! The rules of a run with `agent`.

use super::{Condition, rules::Rules};
use crate::{Agent, Config, Pipeline};

impl Rules<'_> {
    pub(super) fn agent(&mut self) {
        let config = self.config;
        if !config.has_agent() {
            if config.agent != Agent::default() {
                let hint = "list the program and its arguments, or name a Python file in `file`";
                self.refuse("agent.command", &["agent.file"], "is required", hint);
            }
            return;
        }
        if config.pipeline != Pipeline::Rlvr {
            let hint = "remove it, or the keys of the other pipeline";
            return self.refuse("agent", &[], "takes the place of a response in RLVR only", hint);
        }
        let of_one_response = [
            ("max_len_mask", config.advantages.max_len_mask),
            ("error_max_len_clip", config.advantages.error_max_len_clip),
            ("val_sequence_length", config.val_sequence_length.is_some()),
        ];
        for (key, _) in of_one_response.into_iter().filter(|(_, is_set)| *is_set) {
            let message = "is about the length of one response, and an agent makes many calls";
            self.refuse(key, &[], message, "remove it");
        }
    }
}

pub(super) fn idle(config: &Config) -> Vec<Condition> {
    vec![
        (
            &["keep_episode_cache", "concurrent_cohorts"],
            !config.plan().has_episodes(),
            "the run has no `agent`",
        ),
        (
            &["agent.component_weights", "agent.over_budget_score"],
            !config.rewards.is_empty(),
            "`rewards` grade the last reply",
        ),
    ]
}
