//! What a grader or an environment made of a response.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Finite values, under ROLL's names.
pub type Metrics = BTreeMap<String, f64>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// Correctness, which accuracy and the masks read. None exactly when the reason is a grader
    /// error.
    pub score: Option<f64>,
    pub reason: Reason,
    /// What training maximises, where that is not the score.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shaped: Option<f64>,
    /// Named parts of the reward, before their weights. Each is a metric.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub components: BTreeMap<String, f64>,
}

impl Verdict {
    pub const GRADER_ERROR: Self = Self {
        score: None,
        reason: Reason::GraderError,
        shaped: None,
        components: BTreeMap::new(),
    };

    pub fn new(score: f64, reason: Reason) -> Self {
        Self { score: Some(score), reason, ..Self::GRADER_ERROR }
    }

    /// Scores 1 if the reason is `Correct`, and otherwise 0.
    pub fn binary(reason: Reason) -> Self {
        Self::new(f64::from(reason == Reason::Correct), reason)
    }

    pub fn reward(&self) -> Option<f64> {
        self.score.map(|score| self.shaped.unwrap_or(score))
    }

    pub fn with_reward(self, reward: f64) -> Self {
        Self { shaped: Some(reward).filter(|_| self.score != Some(reward)), ..self }
    }

    /// Records a component, and adds it to the reward at `weight`.
    pub fn with_component(mut self, name: &str, value: f64, weight: f64) -> Self {
        self.components.insert(name.to_owned(), value);
        let reward = self.reward().unwrap_or_default() + weight * value;
        self.with_reward(reward)
    }

    /// None for a failed grader, whether it said so or gave a number that is not finite.
    pub fn usable_score(&self) -> Option<f64> {
        self.score.filter(|_| self.is_usable())
    }

    /// Whether it has a score, and every number in it is finite.
    pub fn is_usable(&self) -> bool {
        let mut numbers = self.score.iter().chain(&self.shaped).chain(self.components.values());
        self.score.is_some()
            && self.reason != Reason::GraderError
            && numbers.all(|number| number.is_finite())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Correct,
    Wrong,
    NoAnswer,
    OverBudget,
    GraderError,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Correct => "correct",
            Self::Wrong => "wrong",
            Self::NoAnswer => "no_answer",
            Self::OverBudget => "over_budget",
            Self::GraderError => "grader_error",
        }
    }
}
