//! REINFORCE leave-one-out: a response's baseline is the mean reward of the others in its group.
//!
//! Among n rewards, that is the same as subtracting the mean of all and multiplying by n / (n - 1).

use super::{AdvantageKeys, AdvantagePlan, Estimator, Outcomes, Reinforce, Rewards, RowReward};
use std::collections::BTreeMap;

pub struct Rloo;

/// A response that is alone in its group has nothing to be compared with, and gets 0.
fn correction(size: usize) -> f64 {
    if size > 1 { size as f64 / (size - 1) as f64 } else { 0.0 }
}

impl Estimator for Rloo {
    fn response_rewards(&self, _: &AdvantageKeys, rewards: Rewards<'_>) -> Vec<f64> {
        let centred = rewards.groups.iter().flat_map(|group| {
            let mean = group.iter().sum::<f64>() / group.len() as f64;
            group.iter().map(move |reward| (reward - mean) * correction(group.len()))
        });
        centred.collect()
    }

    /// The default `reward_normalization` has already subtracted the group's mean.
    fn row_rewards(&self, plan: AdvantagePlan<'_>, rows: &Outcomes<'_>) -> Vec<RowReward> {
        let mut sizes = BTreeMap::new();
        rows.scores.iter().for_each(|(key, _)| *sizes.entry(key).or_insert(0) += 1);
        let corrected = |(row, (key, _)): (RowReward, &(_, f64))| {
            let factor = correction(sizes[key]);
            RowReward { reward: row.reward * factor, scale: row.scale * factor, ..row }
        };
        Reinforce.row_rewards(plan, rows).into_iter().zip(&rows.scores).map(corrected).collect()
    }
}
