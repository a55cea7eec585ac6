//! The settings of one reward, or of one model, that is used outside a run.

use crate::compose::{self, Outside};
use crate::error::{Place, Problem};
use crate::keys::names_of;
use crate::node::Node;
use crate::{ConfigError, Dtype, Loaded, load};
use serde_json::{Value, json};
use std::path::Path;

/// The domain under which [`load_reward`] files its reward.
pub const LONE_DOMAIN: &str = "score";

/// A config with one reward. The keys of `settings` are relative to that reward.
pub fn load_reward(worker: &str, settings: &[String]) -> Result<Loaded, ConfigError> {
    // The rules want a model and data, which nothing will open.
    let root = Node::from_json(&json!({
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

/// As [`load::load`], for a model that is only validated. A file without training data needs no batch
/// sizes either, and names its columns under `validation`.
pub fn load_evaluated(path: &Path, overrides: &[String]) -> Result<Loaded, ConfigError> {
    let stated = load::compose(path, overrides)?;
    let is_stated =
        |has: fn(&Value) -> &Value| names_of("actor_train").any(|it| !has(&stated[it]).is_null());
    let has_training_data = is_stated(|role| &role["data_args"]["file_name"]);
    let data = stated["validation"]["data_args"].as_object().filter(|_| !has_training_data);
    // The rules want something to train on, so the validation rows stand in.
    let stand_in =
        |key: &String| format!("actor_train.data_args.{key}=${{validation.data_args.{key}}}");
    let mut all = Vec::from_iter(data.into_iter().flat_map(|data| data.keys().map(stand_in)));
    if data.is_some() && !is_stated(|role| &role["training_args"]) {
        all.push("actor_train.training_args.per_device_train_batch_size=1".to_owned());
    }
    let domains = stated["rewards"].as_object().filter(|_| data.is_some());
    if let Some(domains) = domains {
        // The least that trains: a prompt for each domain, and no critic.
        let least = [
            ("rollout_batch_size", domains.len().to_string()),
            ("adv_estimator", "reinforce".into()),
        ];
        let unset = least.iter().filter(|(key, _)| stated[key].is_null());
        all.extend(unset.map(|(key, value)| format!("{key}={value}")));
    }
    load::load(path, &[overrides, &all].concat())
}

/// The keys that `api` and `chat` take, each after the mapping that a config has it in.
const SERVED_KEYS: [(&str, &str); 7] = [
    ("actor_infer.model_args.", "dtype"),
    ("", "sequence_length"),
    ("", "rollout_token_budget"),
    ("", "global_template"),
    ("", "chat_template_kwargs"),
    ("", "threads"),
    ("", "trust_remote_code"),
];

/// A config that samples `model`, by default in `dtype` and with a context of so many `tokens`.
pub fn load_served(
    model: &str,
    (dtype, tokens): (Dtype, usize),
    settings: &[String],
) -> Result<Loaded, ConfigError> {
    // The rules want data and a way to score it, which nothing will open.
    let root = Node::from_json(&json!({
        "pretrain": "unused",
        "sequence_length": tokens,
        "actor_infer": {"model_args": {"dtype": dtype}},
        "actor_train": {"data_args": {"file_name": "unused.jsonl"}},
        "agent": {"command": ["unused"]},
    }));
    let within = |setting: &String| {
        let (signs, rest) = compose::split_signs(setting);
        let name = rest.split(['.', '=']).next().unwrap_or_default();
        let known = SERVED_KEYS.iter().find(|(_, key)| *key == name);
        known.map(|(parent, _)| format!("{signs}{parent}{rest}")).ok_or_else(|| {
            let keys = SERVED_KEYS.map(|(_, key)| key).join(", ");
            Problem::new(&Place::CommandLine, name, "has no meaning for a served model")
                .hint(format!("it takes {keys}"))
        })
    };
    let overrides = Vec::from_iter(settings.iter().map(within));
    ConfigError::unless_empty(overrides.iter().filter_map(|it| it.clone().err()).collect())?;
    let overrides = Vec::from_iter(overrides.into_iter().flatten());
    let mut loaded =
        load::check(compose::compose_tree(root, &overrides, &Outside::of_this_process())?)?;
    // Only now, so that a folder's name is not read as an interpolation.
    loaded.config.pretrain = model.to_owned();
    Ok(loaded)
}
