//! Generalised advantage estimation, from a critic's values.

use super::{AdvantageKeys, Estimator, TokenRow};

pub struct Gae;

impl Estimator for Gae {
    /// Nothing follows the last token, so the value after it is 0.
    fn token_advantages(&self, keys: &AdvantageKeys, row: &mut TokenRow) {
        row.returns = vec![0.0; row.signal.len()];
        let (mut advantage, mut next_value) = (0.0, 0.0);
        for at in (0..row.signal.len()).rev() {
            let value = f64::from(row.values[at]);
            let surprise = f64::from(row.signal[at]) + keys.gamma * next_value - value;
            advantage = surprise + keys.gamma * keys.lambd * advantage;
            row.signal[at] = advantage as f32;
            row.returns[at] = (advantage + value) as f32;
            next_value = value;
        }
    }
}
