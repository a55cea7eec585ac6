//! What the policy loss knows about a row before the model sees it.

use reroll_config::LossPlan;
use reroll_protocol::{Advantages, BatchRow, Failure, Prompt};
use serde_json::Value;

/// One response of a mini-batch. Each slice has an entry for every response token.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// Its score, whether it is kept, and its advantages.
    pub outcome: &'a BatchRow,
    /// The log-probs recorded when the response was sampled.
    pub sampler_log_probs: &'a [f32],
    /// The log-probs that the probability ratio is taken against. `None` means the current ones,
    /// which is right until the step's first update has changed the weights.
    pub old_log_probs: Option<&'a [f32]>,
    /// Required when the loss has a KL term.
    pub reference_log_probs: Option<&'a [f32]>,
    /// The row's weight relative to the others, before `length_loss_weight`.
    pub weight: f64,
    /// The number of tokens in each turn. Empty means one turn.
    pub segments: &'a [usize],
}

impl Row<'_> {
    pub(crate) fn tokens(&self) -> usize {
        self.sampler_log_probs.len()
    }

    pub(crate) fn turn_lengths(&self) -> Vec<usize> {
        if self.segments.is_empty() { vec![self.tokens()] } else { self.segments.to_vec() }
    }

    pub(crate) fn is_graded(&self) -> bool {
        self.outcome.score.is_some()
    }

    /// Refuses per-token values that do not line up with the response.
    pub(crate) fn check_length(&self, what: &str, values: Option<&[f32]>) -> Result<(), Failure> {
        match values {
            Some(values) if values.len() != self.tokens() => Err(Failure::fatal(format!(
                "a response of {} tokens has {} {what}",
                self.tokens(),
                values.len()
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Failure> {
        if let Advantages::PerToken(advantages) = &self.outcome.advantages {
            self.check_length("advantages", Some(advantages))?;
        }
        self.check_length("old log-probs", self.old_log_probs)?;
        self.check_length("reference log-probs", self.reference_log_probs)
    }
}

/// A prompt's weight in the loss, from 0.5 for the easiest to 2 for the hardest. It is 1 without
/// `difficulty_loss_weight`, or if the prompt states no difficulty.
pub fn difficulty_weight(plan: LossPlan<'_>, prompt: &Prompt) -> Result<f64, Failure> {
    let column = prompt.columns.get("difficulty").filter(|value| !value.is_null());
    let Some(value) = column.filter(|_| plan.keys.difficulty_loss_weight) else { return Ok(1.0) };
    let number = match value {
        Value::String(text) => text.trim().parse().ok(),
        other => other.as_f64(),
    };
    let difficulty = number.filter(|number| number.is_finite()).ok_or_else(|| {
        Failure::invalid(format!(
            "row {}: difficulty_loss_weight needs a number in the `difficulty` column, not {:.80}",
            prompt.row_id,
            value.to_string()
        ))
    })?;
    Ok(0.5 + 1.5 * difficulty.clamp(0.0, 1.0))
}

/// Each row's final weight. Those of the graded rows have a mean of 1, and the others are 0.
pub(crate) fn sample_weights(plan: LossPlan<'_>, rows: &[Row<'_>]) -> Vec<f64> {
    let lengths = || rows.iter().filter(|row| row.is_graded()).map(Row::tokens);
    let shortest = lengths().min().unwrap_or(0);
    let range = (lengths().max().unwrap_or(0) - shortest).max(1) as f64;
    let relative = |row: &Row<'_>| match (row.is_graded(), plan.keys.length_loss_weight) {
        (false, _) => 0.0,
        (true, false) => row.weight,
        (true, true) => row.weight * (1.5 - (row.tokens() - shortest) as f64 / range),
    };
    let sum: f64 = rows.iter().map(relative).sum();
    let scale = if sum > 0.0 { lengths().count() as f64 / sum } else { 0.0 };
    rows.iter().map(|row| relative(row) * scale).collect()
}
