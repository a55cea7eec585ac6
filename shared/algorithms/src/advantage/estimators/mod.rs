//! One file for each value of `adv_estimator`. Each states only where it differs from REINFORCE.

mod agentic_reinforce;
mod gae;
mod gigpo;
mod grpo;
mod rloo;
mod step_reinforce;

use super::TokenRow;
use super::normalise::{Rewards, normalise};
use super::outcomes::{Outcomes, RowReward, standardise};
use reroll_config::{AdvEstimator, AdvantageKeys, AdvantagePlan};

pub(crate) fn of(keys: &AdvantageKeys) -> &'static dyn Estimator {
    match keys.adv_estimator {
        AdvEstimator::Reinforce => &Reinforce,
        AdvEstimator::AgenticReinforce => &agentic_reinforce::AgenticReinforce,
        AdvEstimator::Gae => &gae::Gae,
        AdvEstimator::Gigpo => &gigpo::Gigpo,
        AdvEstimator::Grpo => &grpo::Grpo,
        AdvEstimator::Rloo => &rloo::Rloo,
        AdvEstimator::StepReinforce => &step_reinforce::StepReinforce,
    }
}

/// A metric's name, and the part of a row's reward that it sums up.
type ReportedPart = (&'static str, fn(&RowReward) -> f64);

/// The stages at which estimators differ. The defaults are REINFORCE.
pub(crate) trait Estimator {
    /// RLVR: the reward that each graded response is trained on.
    fn response_rewards(&self, keys: &AdvantageKeys, rewards: Rewards<'_>) -> Vec<f64> {
        normalise(rewards, keys.norm_mean_type, keys.norm_std_type)
    }

    /// Agentic: the reward that each row is trained on.
    fn row_rewards(&self, plan: AdvantagePlan<'_>, rows: &Outcomes<'_>) -> Vec<RowReward> {
        rows.mix(plan.normalization, &standardise(&rows.returns, plan.normalization), (1.0, 0.0))
    }

    /// Agentic: metrics of its own.
    fn reported_parts(&self) -> &'static [ReportedPart] {
        &[]
    }

    /// Replaces each token's reward in `row.signal` with its advantage.
    fn token_advantages(&self, keys: &AdvantageKeys, row: &mut TokenRow) {
        let mut later = 0.0;
        for slot in row.signal.iter_mut().rev() {
            later = f64::from(*slot) + keys.gamma * later;
            *slot = later as f32;
        }
    }
}

struct Reinforce;

impl Estimator for Reinforce {}
