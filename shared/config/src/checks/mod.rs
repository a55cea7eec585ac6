//! Checks that look at several keys of a config together.

mod agent;
mod agentic;
mod credentials;
mod engines;
mod environments;
mod idle;
mod judge;
mod offline;
mod rewards;
mod rules;
mod templates;

pub(crate) use agentic::agentic_notices;
pub(crate) use credentials::stored_credentials;
pub(crate) use idle::idle_keys;
pub(crate) use judge::idle_judge_keys;
pub(crate) use rules::{broken_rules, rewards_without_grader};
pub(crate) use templates::unbuilt_templates;

use crate::error::{ConfigError, Place, Problem};
use crate::node::{Node, join};
use crate::{Config, keys};

impl Config {
    /// Checks every value's bounds, and the rules that tie keys together.
    pub fn validate(&self) -> Result<(), ConfigError> {
        let tree = Node::from_json(&self.to_json());
        let reading = keys::read(&tree, self.pipeline);
        let mut problems = reading.problems;
        // JSON turns NaN and the infinities into null, which reads as the default.
        if problems.is_empty() && reading.config != *self {
            let key = self.diff(&reading.config).into_keys().next().unwrap_or_default();
            problems.push(Problem::new(&Place::Stored, &key, "numbers must be finite"));
        }
        problems.extend(broken_rules(self, &tree, &problems));
        ConfigError::unless_empty(problems)
    }
}

/// Some keys, whether they are idle (have no effect in this config), and the reason if they are.
type Condition = (&'static [&'static str], bool, &'static str);

/// The keys that `conditions` find idle, as paths under `parent`, each with the reason.
fn idle_under(parent: &str, conditions: &[Condition]) -> Vec<(String, &'static str)> {
    let idle = conditions.iter().filter(|(_, is_idle, _)| *is_idle);
    idle.flat_map(|&(keys, _, why)| keys.iter().map(move |key| (join(parent, key), why))).collect()
}

/// The chat templates that `reroll_text::ChatTemplate` has built in.
const TEMPLATES: [&str; 7] =
    ["native", "qwen2_5", "qwen3", "longcot_V3", "chatml", "chatml_tools", "empty"];
