//! REINFORCE that discounts by the turn instead of by the token.

use super::{AdvantageKeys, Estimator, TokenRow};
use crate::stats::widen;

pub struct AgenticReinforce;

impl Estimator for AgenticReinforce {
    /// All of a turn's tokens get its rewards' sum, and the discounted return of the next turn.
    fn token_advantages(&self, keys: &AdvantageKeys, row: &mut TokenRow) {
        let (mut later, mut end) = (0.0, row.signal.len());
        for tokens in row.segments.iter().rev() {
            let turn = &mut row.signal[end - tokens..end];
            later = widen(turn).sum::<f64>() + keys.gamma * later;
            turn.fill(later as f32);
            end -= tokens;
        }
    }
}
