//! What can be said about a config only by looking at several of its keys.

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
use crate::node::Node;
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

/// Some keys, whether they are idle, and why they would be.
type Condition = (&'static [&'static str], bool, &'static str);

/// Those that `reroll_text::ChatTemplate` has.
const TEMPLATES: [&str; 6] = ["native", "qwen2_5", "qwen3", "longcot_V3", "chatml", "empty"];
