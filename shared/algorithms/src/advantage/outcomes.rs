//! What the training rows of a step's episodes earned, centred and scaled.

use crate::stats::Spread;
use reroll_config::{NormScope, Normalization};
use reroll_protocol::Digest;
use std::collections::BTreeMap;

/// A spread this small is rounding, and teaches nothing.
const STD_MIN: f64 = 1e-6;

/// Each list has an entry for every row. Entries with equal keys are compared with each other.
pub(crate) struct Outcomes<'a> {
    /// Its episode's score, keyed as `reward_normalization.grouping` says.
    pub scores: Vec<((usize, &'a str), f64)>,
    /// The discounted return from its turn on, with the same key.
    pub returns: Vec<((usize, &'a str), f64)>,
    /// The same return, keyed by the group and the observation that the turn answered.
    pub states: Vec<((usize, Digest), f64)>,
}

/// One training row's reward, and its parts.
#[derive(Clone, Debug, Default)]
pub(crate) struct RowReward {
    /// Discounted from this row's turn on.
    pub step_return: f64,
    pub episode_part: f64,
    pub step_part: f64,
    pub reward: f64,
    /// What the episode's score was multiplied by.
    pub scale: f64,
}

impl Outcomes<'_> {
    /// Each row's reward is a weighted sum of its standardised score and its entry in `by_step`.
    pub fn mix(
        &self,
        settings: Normalization,
        by_step: &[(f64, f64)],
        (episode_weight, step_weight): (f64, f64),
    ) -> Vec<RowReward> {
        let parts = standardise(&self.scores, settings).into_iter().zip(by_step).zip(&self.returns);
        let rows = parts.map(|(((episode_part, scale), &(step_part, _)), &(_, step_return))| {
            let reward = episode_weight * episode_part + step_weight * step_part;
            RowReward { step_return, episode_part, step_part, reward, scale }
        });
        rows.collect()
    }
}

/// Each value centred and scaled, with the factor that it was scaled by. Equal keys make a group.
pub(crate) fn standardise<K: Ord>(values: &[(K, f64)], settings: Normalization) -> Vec<(f64, f64)> {
    let mut members = BTreeMap::<&K, Vec<f64>>::new();
    values.iter().for_each(|(key, value)| members.entry(key).or_default().push(*value));
    let spread = |(key, own): (_, Vec<f64>)| Some((key, Spread::of(own.iter().copied())?));
    let groups: BTreeMap<&K, Spread> = members.into_iter().filter_map(spread).collect();
    let Some(batch) = Spread::of(values.iter().map(|(_, value)| *value)) else { return Vec::new() };
    let one = |(key, value): &(K, f64)| {
        let group = groups[key];
        let over = |scope| if scope == NormScope::Batch { batch } else { group };
        let scale = settings.std.map_or(1.0, |scope| {
            let std = over(scope).std().filter(|std| *std > STD_MIN && group.count > 1.0);
            std.map_or(0.0, |std| 1.0 / (std + STD_MIN))
        });
        ((value - settings.mean.map_or(0.0, |scope| over(scope).mean)) * scale, scale)
    };
    values.iter().map(one).collect()
}
