//! The critic's loss.

use reroll_config::LossPlan;
use reroll_protocol::{Failure, Metrics};

/// A kept response. Each slice has an entry for every response token.
#[derive(Clone, Copy, Debug)]
pub struct CriticRow<'a> {
    /// The critic's current values.
    pub values: &'a [f32],
    /// The critic's values at the time when the advantages were computed.
    pub old_values: &'a [f32],
    /// What the values are trained towards.
    pub returns: &'a [f32],
}

/// One row's share of the critic's loss.
#[derive(Clone, Debug, PartialEq)]
pub struct CriticLoss {
    /// The shares add up to the loss.
    pub value: f64,
    /// The loss's derivative by each value.
    pub gradient: Vec<f32>,
    /// The row's share of each metric, under ROLL's names.
    pub metrics: Metrics,
}

/// Half the squared error, averaged over the row and divided by the mini-batch's `rows`.
pub fn critic_loss(
    plan: LossPlan<'_>,
    row: CriticRow<'_>,
    rows: usize,
) -> Result<CriticLoss, Failure> {
    let tokens = row.values.len();
    if row.old_values.len() != tokens || row.returns.len() != tokens {
        return Err(Failure::fatal(format!(
            "a response has {tokens} values, {} old values and {} returns",
            row.old_values.len(),
            row.returns.len()
        )));
    }
    let token_weight = 1.0 / (rows * tokens).max(1) as f64;
    let bound = plan.keys.value_clip.unwrap_or(f64::INFINITY);
    let mut gradient = Vec::with_capacity(tokens);
    let mut shares = [0.0; 5];
    for at in 0..tokens {
        let [value, old, target] =
            [row.values, row.old_values, row.returns].map(|x| f64::from(x[at]));
        let error = (value - target).powi(2);
        let clipped_error = (value.max(old - bound).min(old + bound) - target).powi(2);
        let clipped = clipped_error > error;
        let loss = if clipped { clipped_error } else { error } / 2.0;
        gradient.push(if clipped { 0.0 } else { (token_weight * (value - target)) as f32 });
        for (share, term) in shares.iter_mut().zip([loss, old, value, error, f64::from(clipped)]) {
            *share += token_weight * term;
        }
    }
    let names =
        ["loss", "value", "vpred", "error", "clipfrac"].map(|name| format!("critic/{name}"));
    Ok(CriticLoss { value: shares[0], gradient, metrics: names.into_iter().zip(shares).collect() })
}
