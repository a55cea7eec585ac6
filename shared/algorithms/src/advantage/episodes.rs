//! From a step's episodes to their advantages.

use super::tokens::{self, TokenRow};
use super::{DomainAdvantages, Objective, Teacher, compact, normalise};
use crate::stats::Spread;
use reroll_config::{AdvEstimator, Config, Grouping, NormScope, Normalization};
use reroll_protocol::{BatchRow, Carry, Digest, Failure};
use std::collections::BTreeMap;

/// A spread this small is rounding, and teaches nothing.
const STD_MIN: f64 = 1e-6;

/// One episode. The per-token lists have an entry for every sampled token of all its turns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Played {
    /// The same for the episodes that played one seed.
    pub group: usize,
    pub tag: String,
    /// None when the environment failed, which drops the episode from every statistic.
    pub score: Option<f64>,
    pub turns: Vec<PlayedTurn>,
    /// The sampler's log-probs minus the reference's. None counts as 0.
    pub log_ratios: Option<Vec<f32>>,
    /// The critic's, which GAE requires.
    pub values: Option<Vec<f32>>,
    /// Empty without distillation.
    pub teachers: Vec<Teacher>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PlayedTurn {
    /// Sampled tokens.
    pub tokens: usize,
    pub reward: f64,
    /// Of the observation that it answered.
    pub state: Digest,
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
    scale: f64,
}

/// Normalises and discounts one step's episodes, and moves `carry` on. The result has one entry for
/// each episode, whether its turns are one training row or several.
pub fn episode_advantages(
    config: &Config,
    episodes: &[Played],
    carry: &mut Carry,
) -> Result<DomainAdvantages, Failure> {
    let mut result = DomainAdvantages::default();
    let parts = row_rewards(config, episodes);
    let summary = |part: fn(&RowReward) -> f64| parts.iter().map(part).collect();
    let summaries = &mut result.summaries;
    if config.trains_on_turns() {
        summaries.insert("critic/step_returns", summary(|row| row.step_return));
    }
    if config.adv_estimator == AdvEstimator::Gigpo {
        summaries.insert("critic/episode_rewards_norm", summary(|row| row.episode_part));
        summaries.insert("critic/step_rewards_norm", summary(|row| row.step_part));
    }
    let mut rewards = Vec::from_iter(parts.iter().map(|row| row.reward));
    normalise::clip(config, &mut rewards, &mut result.metrics);

    let mut rows = Vec::new();
    for episode in episodes.iter().filter(|episode| episode.score.is_some()) {
        let mut first = 0;
        for turns in rows_of(config, episode) {
            let segments = Vec::from_iter(turns.iter().map(|turn| turn.tokens));
            let span = first..first + segments.iter().sum::<usize>();
            first = span.end;
            let slice = |list: &Option<Vec<f32>>| Some(list.as_ref()?.get(span.clone())?.to_vec());
            let values = slice(&episode.values);
            if config.has_critic() && values.is_none() {
                return Err(Failure::fatal("adv_estimator gae needs a critic's values"));
            }
            let early = turns[..turns.len() - 1].iter().filter(|_| config.per_turn_rewards);
            let early_rewards =
                Vec::from_iter(early.map(|turn| turn.reward * parts[rows.len()].scale));
            rewards[rows.len()] -= early_rewards.iter().sum::<f64>();
            let of_turns = |teacher: &Teacher| {
                let log_ratios = teacher.log_ratios.get(span.clone())?.to_vec();
                Some(Teacher { log_ratios, ..*teacher })
            };
            rows.push(TokenRow {
                teachers: episode.teachers.iter().filter_map(of_turns).collect(),
                kept: true,
                signal: slice(&episode.log_ratios).unwrap_or_else(|| vec![0.0; span.len()]),
                values: values.unwrap_or_default(),
                segments,
                early_rewards,
                ..TokenRow::default()
            });
        }
    }
    tokens::reward(config, &mut rows, &rewards, &mut carry.kl_coef, &mut result.metrics);
    tokens::estimate(config, Objective::of(config), &mut rows, &mut result);
    if !rows.iter().all(TokenRow::is_finite) {
        let cause =
            "the episodes' advantages are not finite; a reward or a KL penalty is too large";
        return Err(Failure::invalid(cause));
    }

    let mut rows = rows.into_iter();
    for episode @ &Played { score, .. } in episodes {
        let own = rows.by_ref().take(score.map_or(0, |_| rows_of(config, episode).count()));
        let (signals, returns): (Vec<_>, Vec<_>) = own.map(|row| (row.signal, row.returns)).unzip();
        let advantages = compact(signals.concat());
        result.rows.push(BatchRow { score, kept: score.is_some(), advantages });
        result.returns.extend(config.has_critic().then(|| returns.concat()));
    }
    result.metrics.retain(|_, value| value.is_finite());
    Ok(result)
}

fn rows_of<'a>(config: &Config, episode: &'a Played) -> std::slice::Chunks<'a, PlayedTurn> {
    episode.turns.chunks(if config.trains_on_turns() { 1 } else { episode.turns.len().max(1) })
}

/// For each row of the episodes that have a score.
pub(crate) fn row_rewards(config: &Config, episodes: &[Played]) -> Vec<RowReward> {
    let settings = config.normalization();
    let (mut scores, mut returns, mut states) = (Vec::new(), Vec::new(), Vec::new());
    for episode in episodes {
        let Some(score) = episode.score else { continue };
        let key = match settings.grouping {
            Grouping::Batch => (0, ""),
            Grouping::TrajGroupId => (episode.group, ""),
            Grouping::Tags => (0, episode.tag.as_str()),
        };
        let mut own = Vec::from_iter(episode.turns.iter().map(|turn| turn.reward));
        for turn in (1..own.len()).rev() {
            own[turn - 1] += config.step_reward_gamma * own[turn];
        }
        for (turns, step_return) in rows_of(config, episode).zip(own) {
            scores.push((key, score));
            returns.push((key, step_return));
            states.push(((episode.group, turns[0].state), step_return));
        }
    }
    let by_episode = standardise(&scores, settings);
    let by_step = match config.adv_estimator {
        AdvEstimator::Gigpo => {
            let within = |scope: Option<NormScope>| scope.and(Some(NormScope::Group));
            let (mean, std) = (within(settings.mean), within(settings.std));
            standardise(&states, Normalization { mean, std, ..settings })
        }
        _ => standardise(&returns, settings),
    };
    let (episode_weight, step_weight) = match config.adv_estimator {
        AdvEstimator::Gigpo => (config.episode_reward_weight, config.step_reward_weight),
        AdvEstimator::StepReinforce => (0.0, 1.0),
        _ => (1.0, 0.0),
    };
    let row = |at: usize| {
        let ((episode_part, scale), (step_part, _)) = (by_episode[at], by_step[at]);
        let reward = episode_weight * episode_part + step_weight * step_part;
        RowReward { step_return: returns[at].1, episode_part, step_part, reward, scale }
    };
    (0..scores.len()).map(row).collect()
}

/// Each value centred and scaled, with the factor that it was scaled by. Equal keys make a group.
fn standardise<K: Ord>(values: &[(K, f64)], settings: Normalization) -> Vec<(f64, f64)> {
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
