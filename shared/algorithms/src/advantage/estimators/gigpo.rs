//! GiGPO: an episode is compared with its group, and a turn with those from the same state.

use super::{AdvantagePlan, Estimator, Outcomes, ReportedPart, RowReward, standardise};
use reroll_config::{NormScope, Normalization};

pub struct Gigpo;

impl Estimator for Gigpo {
    fn row_rewards(&self, plan: AdvantagePlan<'_>, rows: &Outcomes<'_>) -> Vec<RowReward> {
        let (keys, settings) = (plan.keys, plan.normalization);
        let within = |scope: Option<NormScope>| scope.and(Some(NormScope::Group));
        let (mean, std) = (within(settings.mean), within(settings.std));
        let by_state = standardise(&rows.states, Normalization { mean, std, ..settings });
        rows.mix(settings, &by_state, (keys.episode_reward_weight, keys.step_reward_weight))
    }

    fn reported_parts(&self) -> &'static [ReportedPart] {
        &[
            ("critic/episode_rewards_norm", |row| row.episode_part),
            ("critic/step_rewards_norm", |row| row.step_part),
        ]
    }
}
