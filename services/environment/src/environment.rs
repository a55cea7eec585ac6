//! What every environment implements: GEM's `reset` and `step`.

use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// One attempt at one episode. Dropping it closes it.
pub trait Environment {
    /// Starts the episode. Returns None if the environment has no more data.
    fn reset(&mut self, call: &Call<'_>, seed: u64) -> Result<Option<Outcome>, Fault>;

    fn step(&mut self, call: &Call<'_>, response: &str) -> Result<Outcome, Fault>;
}

/// What an environment may use during a call.
pub struct Call<'a> {
    pub is_cancelled: &'a dyn Fn() -> bool,
    /// The `reward` role's reply to one user message.
    pub judge: &'a dyn Fn(String) -> Result<String, Fault>,
}

#[derive(Debug, PartialEq)]
pub enum Fault {
    /// The environment failed. The episode is tried again, and the failure never becomes a reward.
    Broken(String),
    /// The task was cancelled, or the group already has enough finished episodes.
    Cancelled,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub observation: String,
    pub reward: f64,
    pub terminated: bool,
    /// GEM's flag. It does not end the episode: only `terminated` does.
    pub truncated: bool,
    pub info: Info,
}

/// The keys of GEM's `info` that are read.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Info {
    /// Explains the task to the model. Only the one from `reset` is read.
    pub env_instruction: Option<String>,
    /// From `reset`: JSON schemas of functions that the model may call.
    pub tools: Vec<Value>,
    pub suffix: Option<String>,
    /// The observation is a tool's output.
    pub use_tool: bool,
    pub action_content: Option<String>,
    /// Only numbers and booleans are reported.
    pub metrics: Map<String, Value>,
    pub metrics_agg_mode: BTreeMap<String, Aggregation>,
}

/// How a metric's values in an episode's turns become one.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aggregation {
    Mean,
    Sum,
    Min,
    Max,
    First,
    Last,
}

pub const VALID_METRIC: &str = "action_is_valid";

impl Info {
    pub fn metric(&self, name: &str) -> Option<f64> {
        let value = self.metrics.get(name)?;
        value.as_f64().or(value.as_bool().map(f64::from))
    }

    pub fn report(&mut self, name: &str, value: impl Into<Value>) {
        self.metrics.insert(name.to_owned(), value.into());
    }
}

impl Outcome {
    pub fn showing(observation: String) -> Self {
        Self { observation, ..Self::default() }
    }
}
