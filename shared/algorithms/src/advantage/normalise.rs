//! Centring, scaling and clipping of whole responses' rewards.

use crate::stats::Spread;
use reroll_config::{AdvantageKeys, NormType};
use reroll_protocol::{Carry, Metrics, Moments};

const STD_EPSILON: f64 = 1e-6;

/// One step's rewards in one domain.
pub(crate) struct Rewards<'a> {
    pub domain: &'a str,
    /// The graded responses to each prompt.
    pub groups: &'a [Vec<f64>],
    /// Holds the moments of earlier steps.
    pub carry: &'a mut Carry,
}

/// The rewards of all groups in one list. Running moments take in this batch before they are used.
pub(crate) fn normalise(
    Rewards { domain, groups, carry }: Rewards<'_>,
    mean_type: Option<NormType>,
    std_type: Option<NormType>,
) -> Vec<f64> {
    let batch = Spread::of(groups.iter().flatten().copied());
    let uses_running = [mean_type, std_type].contains(&Some(NormType::Running));
    let running = batch.filter(|_| uses_running).map(|batch| {
        let moments = absorb(carry.moments.get(domain), batch);
        carry.moments.insert(domain.into(), moments);
        spread(&moments)
    });
    let mut normalised = Vec::new();
    for rewards in groups {
        let group = Spread::of(rewards.iter().copied());
        let over = |kind: Option<NormType>| match kind? {
            NormType::Batch => batch,
            NormType::Group => group,
            NormType::Running => running,
        };
        let mean = over(mean_type).map_or(0.0, |spread| spread.mean);
        let divisor = over(std_type).and_then(Spread::std).map_or(1.0, |std| std + STD_EPSILON);
        normalised.extend(rewards.iter().map(|reward| (reward - mean) / divisor));
    }
    normalised
}

/// The moments of everything seen so far and one more batch.
pub(crate) fn absorb(seen: Option<&Moments>, batch: Spread) -> Moments {
    let seen = seen.map_or(Spread { count: 0.0, mean: 0.0, squares: 0.0 }, spread);
    let count = seen.count + batch.count;
    let (shift, share) = (batch.mean - seen.mean, batch.count / count);
    let squares = seen.squares + batch.squares + shift * shift * seen.count * share;
    Moments { mean: seen.mean + shift * share, variance: squares / count, count }
}

pub(crate) fn spread(moments: &Moments) -> Spread {
    Spread { count: moments.count, mean: moments.mean, squares: moments.variance * moments.count }
}

/// The bound on rewards, of whole responses and of tokens alike.
pub(crate) fn reward_bound(keys: &AdvantageKeys) -> Option<f64> {
    keys.reward_clip.filter(|&bound| bound > 0.0)
}

pub(crate) fn clip(keys: &AdvantageKeys, rewards: &mut [f64], metrics: &mut Metrics) {
    let bound = reward_bound(keys).unwrap_or(f64::INFINITY);
    let beyond = rewards.iter().filter(|reward| reward.abs() > bound).count();
    metrics.insert("critic/reward_clip_frac".into(), beyond as f64 / rewards.len().max(1) as f64);
    rewards.iter_mut().for_each(|reward| *reward = reward.clamp(-bound, bound));
}
