//! Losses, each with its gradient with respect to the model's per-token outputs.

pub(crate) mod aggregate;
pub(crate) mod correction;
mod critic;
mod metrics;
mod minibatch;
mod policy;
pub(crate) mod row;
#[cfg(test)]
mod tests;

pub use critic::{CriticLoss, CriticRow, critic_loss};
pub use metrics::LossMetrics;
pub use minibatch::{Minibatch, RowLoss};
pub use row::{Row, difficulty_weight};

/// Ratios stop at e^20, far past any useful one. An uncapped ratio overflows `f32`, and one
/// token would then cost the whole update.
const LOG_RATIO_MAX: f64 = 20.0;

/// NaN stays NaN, so that a broken model shows in the gradient.
fn capped_exp(log_ratio: f64) -> f64 {
    log_ratio.clamp(f64::NEG_INFINITY, LOG_RATIO_MAX).exp()
}
