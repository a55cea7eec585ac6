//! Estimates of the KL divergence from one token's log-ratio: its log-prob minus the reference's.

use reroll_config::{AdvantageKeys, KlPenalty};

const K3_MAX: f64 = 10.0;
/// The controller reacts no more strongly to a KL that is further than this share from its target.
const CONTROLLER_ERROR_MAX: f64 = 0.2;

/// The estimate that is subtracted from rewards.
pub(crate) fn penalty(kind: KlPenalty, log_ratio: f64) -> f64 {
    match kind {
        KlPenalty::Kl => log_ratio,
        KlPenalty::Abs => log_ratio.abs(),
        KlPenalty::Mse => log_ratio * log_ratio / 2.0,
        KlPenalty::K3 => k3(log_ratio).0,
    }
}

/// The estimate that is added to the loss, and its derivative.
pub(crate) fn k3(log_ratio: f64) -> (f64, f64) {
    let excess = (-log_ratio).exp_m1();
    let value = excess + log_ratio;
    if value > K3_MAX { (K3_MAX, 0.0) } else { (value, -excess) }
}

/// The penalty's coefficient, from what the last step left. Without a target it follows the config.
pub(crate) fn coefficient(keys: &AdvantageKeys, carried: Option<f64>) -> f64 {
    keys.target_kl.and(carried).unwrap_or(keys.init_kl_coef)
}

/// The coefficient to carry on after `rows` responses whose mean estimate was `kl`.
pub(crate) fn adapt(
    keys: &AdvantageKeys,
    carried: Option<f64>,
    kl: f64,
    rows: usize,
) -> Option<f64> {
    let error = (kl / keys.target_kl? - 1.0).clamp(-CONTROLLER_ERROR_MAX, CONTROLLER_ERROR_MAX);
    let factor = 1.0 + error * rows as f64 / keys.kl_horizon as f64;
    // A batch far longer than the horizon would turn the penalty into a bonus.
    Some(coefficient(keys, carried) * if factor > 0.0 { factor } else { 1.0 + error })
}
