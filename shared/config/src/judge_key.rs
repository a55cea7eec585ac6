//! Keeps `judge_api_key` out of a [`Config`](crate::Config), which only ever names the environment
//! variable that a worker takes the key from.

use std::collections::HashSet;

use crate::Reward;
use crate::node::{Data, Node};

const KEY: &str = "judge_api_key";

impl Reward {
    /// The environment variable that holds the judge's key.
    pub fn judge_key_variable(&self) -> Option<&str> {
        variable(self.judge_api_key.as_deref()?)
    }
}

/// The name in a lone `${oc.env:NAME}`.
fn variable(text: &str) -> Option<&str> {
    let name = text.strip_prefix("${oc.env:")?.strip_suffix('}')?.trim();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    (!name.is_empty() && name.chars().all(is_allowed)).then_some(name)
}

fn rewards(root: &mut Node) -> impl Iterator<Item = (&String, &mut Node)> {
    let map = match root.child_mut("rewards") {
        Some(Node { data: Data::Map(map), .. }) => Some(map),
        _ => None,
    };
    map.into_iter().flatten()
}

/// Shields each key that is a reference from interpolation.
pub(crate) fn keep_references(root: &mut Node) {
    for key in rewards(root).filter_map(|(_, reward)| reward.child_mut(KEY)) {
        if let Data::Template(text) = &key.data
            && variable(text).is_some()
        {
            key.data = Data::Text(text.clone());
        }
    }
}

/// Moves each key that is written out into its reward's `system_envs`, which a run never stores,
/// and leaves a reference in its place.
pub(crate) fn move_literals(root: &mut Node) {
    let mut taken = HashSet::new();
    for (domain, reward) in rewards(root) {
        let Some(key) = reward.child_mut(KEY) else { continue };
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
