//! REINFORCE on each turn's own discounted return.

use super::{AdvantagePlan, Estimator, Outcomes, RowReward, standardise};

pub struct StepReinforce;

impl Estimator for StepReinforce {
    fn row_rewards(&self, plan: AdvantagePlan<'_>, rows: &Outcomes<'_>) -> Vec<RowReward> {
        rows.mix(plan.normalization, &standardise(&rows.returns, plan.normalization), (0.0, 1.0))
    }
}
