//! How token losses become one number. Every mode is a weighted sum whose weights depend only on
//! counts, so a row's share is known without the other rows' outputs.

use reroll_config::{LossAggMode, LossPlan};

/// What a mask covers in a whole mini-batch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub tokens: usize,
    /// The rows that have at least one token under the mask.
    pub rows: usize,
}

impl Totals {
    pub fn add_row(&mut self, tokens: usize) {
        self.tokens += tokens;
        self.rows += usize::from(tokens > 0);
    }

    /// The weight of each token in a row where the mask covers `row_tokens`.
    pub fn token_weight(self, plan: LossPlan<'_>, row_tokens: usize) -> f64 {
        let divisor = match plan.keys.loss_agg_mode {
            LossAggMode::TokenMean => self.tokens,
            LossAggMode::SeqMeanTokenSum => self.rows,
            LossAggMode::SeqMeanTokenMean => self.rows * row_tokens,
            LossAggMode::SeqMeanTokenSumNorm => plan.sequence_length.saturating_sub(1),
        };
        1.0 / divisor.max(1) as f64
    }
}
