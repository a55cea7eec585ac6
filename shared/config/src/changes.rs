//! The difference between two configs, as data that a log can hold.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Config;
use crate::error::{ConfigError, Place, Problem};
use crate::node::{is_within, join};

/// New values by dotted key. A list is one value, and so are `domain_interleave_probs`,
/// `component_weights`, `tag_to_template`, `env_config`, `strategy_config` and `system_envs`.
/// So are `rewards`, `teacher` and `custom_envs` when their names or their order change.
pub type Changes = BTreeMap<String, Value>;

/// Maps whose keys are data, not settings.
const WHOLE_MAPS: [&str; 6] = [
    "system_envs",
    ".domain_interleave_probs",
    "tag_to_template",
    ".component_weights",
    ".env_config",
    ".strategy_config",
];
/// The folders that a run writes to.
pub const FOLDER_KEYS: [&str; 5] = [
    "output_dir",
    "logging_dir",
    "checkpoint_config.output_dir",
    "tracker_kwargs.log_dir",
    "rollout_dump_dir",
];
/// Keys that only say where a run's files are, so that a new value is not a change.
const WHEREABOUTS: [&str; 3] = ["output_dir", "resume_from_checkpoint", "auto_resume"];

impl Config {
    pub(crate) fn to_json(&self) -> Value {
        serde_json::to_value(self).expect("a config's maps have text keys")
    }

    /// The value of a dotted key; null if it is unset or unknown.
    pub fn get(&self, key: &str) -> Value {
        at(&mut self.to_json(), key).map(Value::take).unwrap_or_default()
    }

    /// Every key with its value.
    pub(crate) fn leaves(&self) -> Changes {
        fn collect(key: String, value: Value, leaves: &mut Changes) {
            match value {
                Value::Object(map) if !WHOLE_MAPS.iter().any(|map| key.ends_with(map)) => {
                    map.into_iter().for_each(|(name, v)| collect(join(&key, &name), v, leaves));
                }
                value => drop(leaves.insert(key, value)),
            }
        }
        let mut leaves = Changes::new();
        collect(String::new(), self.to_json(), &mut leaves);
        leaves
    }

    /// The changes that turn this config into `new`, but for `output_dir` and
    /// `resume_from_checkpoint`.
    pub fn diff(&self, new: &Self) -> Changes {
        let old = self.leaves();
        let mut changes = new.leaves();
        // Compared as text because the order of a map matters, which `==` ignores.
        let differs = |key: &str, value: &Value| {
            old.get(key).map(Value::to_string) != Some(value.to_string())
        };
        changes.retain(|key, value| differs(key, value) && !WHEREABOUTS.contains(&key.as_str()));
        let same_names = [
            ("rewards", self.rewards.keys().eq(new.rewards.keys())),
            ("teacher", self.teacher.keys().eq(new.teacher.keys())),
            ("custom_envs", self.custom_envs.keys().eq(new.custom_envs.keys())),
        ];
        for (map, _) in same_names.into_iter().filter(|(_, same)| !same) {
            changes.retain(|key, _| !is_within(key, map));
            changes.insert(map.into(), new.get(map));
        }
        changes
    }

    /// This config with `changes` applied. It fails on an unknown key or a value of the wrong type,
    /// and checks nothing else: see [`Config::validate`].
    pub fn with_changes(&self, changes: &Changes) -> Result<Self, ConfigError> {
        let mut json = self.to_json();
        for (key, value) in changes {
            let unknown = || Problem::new(&Place::Stored, key, "unknown key");
            at(&mut json, key).ok_or_else(unknown)?.clone_from(value);
        }
        serde_path_to_error::deserialize(json).map_err(|error| {
            Problem::new(&Place::Stored, &error.path().to_string(), error.inner().to_string())
                .into()
        })
    }
}

fn at<'a>(json: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    key.split('.').try_fold(json, |value, name| value.get_mut(name))
}
