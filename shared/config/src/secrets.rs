//! Keeps secrets out of a [`Config`](crate::Config). For `judge_api_key`, and in the settings that
//! a user's own program is sent, it names the environment variable that a worker resolves.

use std::{collections::HashSet, ops::Range};

use serde_json::Value;

use crate::node::{Data, Node};
use crate::{CustomEnv, EnvKind, Reward};

const JUDGE_KEY: &str = "judge_api_key";
/// A grader's own settings, which may hold its secrets.
const FORWARDED: &str = "reward_manager_config";

impl Reward {
    /// The environment variable that holds the judge's key.
    pub fn judge_key_variable(&self) -> Option<&str> {
        variable(self.judge_api_key.as_deref()?)
    }

    /// `reward_manager_config`, with this process's values of the variables that it names.
    pub fn forwarded_config(&self) -> Result<Value, String> {
        let mut config = Value::from(self.reward_manager_config.clone());
        resolve_nested(&mut config).map(|()| config)
    }
}

impl CustomEnv {
    /// `env_config`, with this process's values of the variables that it names.
    pub fn forwarded_config(&self) -> Result<Value, String> {
        let mut config = Value::Object(self.env_config.clone().into_iter().collect());
        resolve_nested(&mut config).map(|()| config)
    }
}

/// Each `${oc.env:NAME}` in the text, with its place.
fn references(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    text.match_indices("${oc.env:").filter_map(|(start, _)| {
        let place = start..start + text[start..].find('}')? + 1;
        Some((place.clone(), variable(&text[place])?))
    })
}

/// The name in a lone `${oc.env:NAME}`.
fn variable(text: &str) -> Option<&str> {
    let name = text.strip_prefix("${oc.env:")?.strip_suffix('}')?.trim();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    (!name.is_empty() && name.chars().all(is_allowed)).then_some(name)
}

fn rewards(root: &mut Node) -> impl Iterator<Item = (&String, &mut Node)> {
    entries(root, "rewards")
}

fn entries<'a>(
    root: &'a mut Node,
    key: &str,
) -> impl Iterator<Item = (&'a String, &'a mut Node)> + use<'a> {
    let map = match root.child_mut(key) {
        Some(Node { data: Data::Map(map), .. }) => Some(map),
        _ => None,
    };
    map.into_iter().flatten()
}

/// Shields from interpolation each judge's key that is a reference, and those in
/// `reward_manager_config` and in the `env_config` of a program.
pub(crate) fn keep_references(root: &mut Node) {
    // Files define their environments under a helper key too, and interpolate them from there.
    let top_level = Vec::from_iter(root.entries().map(|(name, _)| name.to_owned()));
    for key in top_level {
        for (_, env) in entries(root, &key) {
            let kind = env.child("env_type").and_then(Node::text).and_then(EnvKind::named);
            if kind.is_some_and(EnvKind::is_program) {
                env.child_mut("env_config").into_iter().for_each(keep_nested);
            }
        }
    }
    rewards(root).filter_map(|(_, reward)| reward.child_mut(FORWARDED)).for_each(keep_nested);
    let keys = rewards(root).filter_map(|(_, reward)| reward.child_mut(JUDGE_KEY));
    // A longer key is resolved here, and then kept out of the log as one that is written out.
    keys.filter(|key| matches!(&key.data, Data::Template(text) if variable(text).is_some()))
        .for_each(keep_nested);
}

fn keep_nested(node: &mut Node) {
    match &mut node.data {
        Data::List(items) => items.iter_mut().for_each(keep_nested),
        Data::Map(entries) => entries.values_mut().for_each(keep_nested),
        Data::Template(text) if variable(text).is_some() => node.data = Data::Text(text.clone()),
        Data::Template(text) => {
            let starts = Vec::from_iter(references(text).map(|(place, _)| place.start));
            for start in starts.into_iter().rev() {
                let backslashes = start - text[..start].trim_end_matches('\\').len();
                if backslashes.is_multiple_of(2) {
                    text.insert(start, '\\');
                }
            }
        }
        _ => {}
    }
}

fn resolve_nested(value: &mut Value) -> Result<(), String> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(resolve_nested),
        Value::Object(entries) => entries.values_mut().try_for_each(resolve_nested),
        Value::String(text) => {
            let written = text.clone();
            for (place, name) in Vec::from_iter(references(&written)).into_iter().rev() {
                let unset = |_| format!("this worker has no environment variable {name}");
                text.replace_range(place, &std::env::var(name).map_err(unset)?);
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Moves each judge's key that is written out into its reward's `system_envs`, which a run never
/// stores, and leaves a reference in its place.
pub(crate) fn move_literals(root: &mut Node) {
    let mut taken = HashSet::new();
    for (domain, reward) in rewards(root) {
        let Some(key) = reward.child_mut(JUDGE_KEY) else { continue };
        match key.text() {
            Some("") => key.data = Data::Null,
            Some(text) if variable(text).is_none() => {
                let mut name = format!("REROLL_JUDGE_KEY_{}", domain.to_uppercase());
                name = name.replace('-', "_");
                while !taken.insert(name.clone()) {
                    name.push('_');
                }
                let reference = Node::new(Data::Text(format!("${{oc.env:{name}}}")), &key.place);
                let literal = std::mem::replace(key, reference);
                let place = reward.place.clone();
                let map = |name, node| Node::new(Data::Map([(name, node)].into()), &place);
                reward.merge(map("system_envs".to_owned(), map(name, literal)));
            }
            _ => {}
        }
    }
}
