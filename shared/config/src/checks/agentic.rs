//! The rules between batch sizes, groups and tags.

use super::rules::{MAX_DOMAINS, Rules};
use crate::Config;
use crate::error::{Problem, suggestion};
use crate::node::{Node, join};
use crate::types::{EnvLayout, Grouping, MAX_ROWS, NormScope, Source};

const METHODS: [&str; 4] = ["identity", "mean", "mean_std", "asym_clip"];

impl Rules<'_> {
    pub(super) fn episodes(&mut self) {
        let config = self.config;
        if config.sequence_length.or(config.response_length).is_none() {
            let hint = "give the most tokens that an episode's context may have";
            self.refuse("sequence_length", &["response_length"], "is required", hint);
        }
        let train = config.train_episodes();
        if train.tags().is_empty() {
            let hint = "list the entries of `custom_envs` to train on";
            self.refuse("train_env_manager.tags", &["custom_envs"], "is required", hint);
        }
        self.layout(train);
        let size = train.manager.group_size;
        if !config.rollout_batch_size.is_multiple_of(size) {
            let message = format!("is not a multiple of train_env_manager.group_size, {size}");
            self.refuse("rollout_batch_size", &[train.name], message, "a step takes whole groups");
        }
        if config.row_multiple() > MAX_ROWS {
            let message = format!("a step's rows would be a multiple of {}", config.row_multiple());
            let hint = "choose batch sizes with common factors";
            self.refuse("actor_train.infer_batch_size", &["actor_train"], message, hint);
        }
        if config.validates_episodes() {
            self.layout(config.val_episodes());
            self.validation_size(config.val_episodes());
        }
    }

    fn layout(&mut self, layout: EnvLayout<'_>) {
        let (key, manager, tags) = (|name| join(layout.name, name), layout.manager, layout.tags());
        let envs = &self.config.custom_envs;
        if tags.len() > MAX_DOMAINS {
            return self.refuse(&key("tags"), &[], format!("has over {MAX_DOMAINS}"), "drop some");
        }
        for tag in tags.iter().filter(|tag| !envs.contains_key(**tag)) {
            let hint = suggestion(tag, envs.keys().map(String::as_str))
                .unwrap_or_else(|| "add it there".into());
            let message = format!("`{tag:.80}` is not in `custom_envs`");
            self.refuse(&key("tags"), &[&join("custom_envs", tag)], message, hint);
        }
        let (shares, partition) = (&manager.num_groups_partition, key("num_groups_partition"));
        let (sum, groups) = (shares.iter().sum::<usize>(), manager.num_env_groups);
        let hint = "set it to null for an even split";
        if !shares.is_empty() && shares.len() != tags.len() {
            let message = format!("has {} entries for {} tags", shares.len(), tags.len());
            self.refuse(&partition, &[layout.name], message, hint);
        } else if !shares.is_empty() && sum != groups {
            let message = format!("sums to {sum}, and `num_env_groups` is {groups}");
            self.refuse(&partition, &[layout.name], message, hint);
        } else if shares.is_empty() && groups < tags.len() {
            let message = format!("{groups} groups cannot cover {} tags", tags.len());
            self.refuse(&key("num_env_groups"), &[layout.name], message, "raise it");
        }
        let needed = layout.episodes_per_env();
        if layout.episodes_per_env_max() < needed {
            let message = format!("cannot fill a batch, for which each must play {needed}");
            self.refuse(&key("max_traj_per_env"), &[layout.name], message, "set it to -1");
        }
    }

    fn validation_size(&mut self, layout: EnvLayout<'_>) {
        let envs = layout.manager.num_env_groups * layout.manager.group_size;
        let has_data = |tag: &str| self.config.custom_envs.get(tag)?.dataset();
        match layout.episodes {
            Some(episodes) if !episodes.is_multiple_of(envs) => {
                let message = format!(
                    "is not a multiple of val_env_manager's {envs} environments (num_env_groups x group_size)"
                );
                self.refuse("val_batch_size", &[layout.name], message, "change either");
            }
            None if layout.tags().into_iter().any(|tag| has_data(tag).is_none()) => {
                let message = "can be negative only for `roll_math`, whose data has an end";
                self.refuse("val_batch_size", &[layout.name], message, "give a number of episodes");
            }
            _ => {}
        }
    }
}

/// Settings that are valid, and unlikely to be meant.
pub(crate) fn agentic_notices(config: &Config, tree: &Node) -> Vec<String> {
    let mut notices = Vec::new();
    let mut note = |key: &str, message: String| {
        notices.push(Problem::new(tree.place_of(key), key, message).to_string());
    };
    let method = config.advantages.reward_normalization.method.as_deref();
    if let Some(method) = method.filter(|method| !METHODS.contains(method)) {
        let known = METHODS.join(", ");
        let message = format!("`{method:.60}` is none of {known}, and so counts as `identity`");
        note("reward_normalization.method", message);
    }
    let normalization = config.normalization();
    let compares = normalization.mean == Some(NormScope::Group) || normalization.std.is_some();
    if config.source() == Source::Episodes
        && !config.trains_on_turns()
        && compares
        && normalization.grouping == Grouping::TrajGroupId
        && config.train_env_manager.group_size == 1
    {
        let message = "is 1 and rewards are compared within groups, so every advantage is 0";
        note("train_env_manager.group_size", message.into());
    }
    notices
}
