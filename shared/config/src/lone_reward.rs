//! The settings of one reward that is used outside a run.

use crate::compose::{self, Outside};
use crate::{ConfigError, Loaded, load};
use serde_json::json;

/// The domain under which [`load_reward`] files its reward.
pub const LONE_DOMAIN: &str = "score";

/// A config with one reward. The keys of `settings` are relative to that reward.
pub fn load_reward(worker: &str, settings: &[String]) -> Result<Loaded, ConfigError> {
    // The rules want a model and data, which nothing will open.
    let root = crate::node::Node::from_json(&json!({
        "pretrain": "unused",
        "response_length": 1,
        "actor_train": {"data_args": {"file_name": "unused.jsonl", "messages": "messages"}},
        "rewards": {LONE_DOMAIN: {"worker_cls": worker}},
    }));
    let within = |setting: &String| {
        let (signs, rest) = compose::split_signs(setting);
        format!("{signs}rewards.{LONE_DOMAIN}.{rest}")
    };
    let overrides = Vec::from_iter(settings.iter().map(within));
    load::check(compose::compose_tree(root, &overrides, &Outside::of_this_process())?)
}
