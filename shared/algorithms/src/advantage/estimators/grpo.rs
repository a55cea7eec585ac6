//! GRPO: a reward is standardised among the responses to the same prompt.

use super::{AdvantageKeys, Estimator, Rewards, normalise};
use reroll_config::NormType;

pub struct Grpo;

impl Estimator for Grpo {
    fn response_rewards(&self, _: &AdvantageKeys, rewards: Rewards<'_>) -> Vec<f64> {
        normalise(rewards, Some(NormType::Group), Some(NormType::Group))
    }
}
