//! The maths of a training step, without tensors or I/O.
//!
//! Rows are ragged: a slice has one entry for each response token. Sums are taken in `f64` and in
//! a fixed order, so equal inputs give equal bits.
//!
//! - Rewards to advantages: [`passes_query_filter`], [`domain_advantages`], [`episode_advantages`].
//! - Advantages to gradients: [`minibatch_plan`], [`Minibatch`].
//! - The optimizer's rate: [`learning_rate`].
//! - The same for the critic: [`critic_minibatch_plan`], [`critic_loss`], [`critic_learning_rate`].
//! - SFT, DPO and distillation: [`RecordLoss`], [`likeliest`], [`offline_learning_rate`].

mod advantage;
mod estimate;
mod kl;
mod loss;
mod minibatches;
mod offline;
#[cfg(test)]
mod parity;
mod query_filter;
mod random;
mod schedule;
mod stats;

pub use advantage::episodes::{Played, PlayedTurn, episode_advantages};
pub use advantage::{DomainAdvantages, Grade, Scored, Teacher, domain_advantages};
pub use estimate::{Estimate, interval, pass_at_k};
pub use loss::difficulty_weight;
pub use loss::{CriticLoss, CriticRow, LossMetrics, Minibatch, Row, RowLoss, critic_loss};
pub use minibatches::{RowIndex, adjusted_row_count, critic_minibatch_plan, minibatch_plan};
pub use offline::{RecordLoss, likeliest};
pub use query_filter::passes_query_filter;
pub use random::split_mix;
pub use schedule::{critic_learning_rate, learning_rate, offline_learning_rate};
pub use stats::Summary;
