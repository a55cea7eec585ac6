//! From a step's episodes to their advantages.

use super::outcomes::{Outcomes, RowReward};
use super::{DomainAdvantages, Teacher, TokenRow, compact, estimators, normalise, tokens};
use reroll_config::{AdvantagePlan, Grouping};
use reroll_protocol::{BatchRow, Carry, Digest, Failure};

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
    /// The critic's values, which GAE requires.
    pub values: Option<Vec<f32>>,
    /// Empty without distillation.
    pub teachers: Vec<Teacher>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PlayedTurn {
    /// Sampled tokens.
    pub tokens: usize,
    pub reward: f64,
    /// The digest of the observation that the turn answered.
    pub state: Digest,
}

/// Normalises and discounts one step's episodes, and moves `carry` on. The result has one entry for
/// each episode, whether its turns are one training row or several.
pub fn episode_advantages(
    plan: AdvantagePlan<'_>,
    episodes: &[Played],
    carry: &mut Carry,
) -> Result<DomainAdvantages, Failure> {
    let mut result = DomainAdvantages::default();
    let parts = row_rewards(plan, episodes);
    let summary = |part: fn(&RowReward) -> f64| parts.iter().map(part).collect();
    let summaries = &mut result.summaries;
    if plan.keys.adv_estimator.needs().row_per_turn {
        summaries.insert("critic/step_returns", summary(|row| row.step_return));
    }
    for (name, part) in estimators::of(plan.keys).reported_parts() {
        summaries.insert(name, summary(*part));
    }
    let mut rewards = Vec::from_iter(parts.iter().map(|row| row.reward));
    normalise::clip(plan.keys, &mut rewards, &mut result.metrics);

    let mut rows = Vec::new();
    for episode in episodes.iter().filter(|episode| episode.score.is_some()) {
        let mut first = 0;
        for turns in rows_of(plan, episode) {
            let segments = Vec::from_iter(turns.iter().map(|turn| turn.tokens));
            let span = first..first + segments.iter().sum::<usize>();
            first = span.end;
            let slice = |list: &Option<Vec<f32>>| Some(list.as_ref()?.get(span.clone())?.to_vec());
            let values = slice(&episode.values);
            if plan.keys.adv_estimator.needs().critic && values.is_none() {
                return Err(Failure::fatal("adv_estimator gae needs a critic's values"));
            }
            let early = turns[..turns.len() - 1].iter().filter(|_| plan.keys.per_turn_rewards);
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
    tokens::reward(plan, &mut rows, &rewards, &mut carry.kl_coef, &mut result.metrics);
    tokens::estimate(plan, &mut rows, &mut result);
    if !rows.iter().all(TokenRow::is_finite) {
        let cause =
            "the episodes' advantages are not finite; a reward or a KL penalty is too large";
        return Err(Failure::invalid(cause));
    }

    let mut rows = rows.into_iter();
    for episode @ &Played { score, .. } in episodes {
        let own = rows.by_ref().take(score.map_or(0, |_| rows_of(plan, episode).count()));
        let (signals, returns): (Vec<_>, Vec<_>) = own.map(|row| (row.signal, row.returns)).unzip();
        let advantages = compact(signals.concat());
        result.rows.push(BatchRow { score, kept: score.is_some(), advantages });
        result.returns.extend(plan.keys.adv_estimator.needs().critic.then(|| returns.concat()));
    }
    result.metrics.retain(|_, value| value.is_finite());
    Ok(result)
}

fn rows_of<'a>(plan: AdvantagePlan<'_>, episode: &'a Played) -> std::slice::Chunks<'a, PlayedTurn> {
    let row_per_turn = plan.keys.adv_estimator.needs().row_per_turn;
    episode.turns.chunks(if row_per_turn { 1 } else { episode.turns.len().max(1) })
}

/// The reward of each training row, skipping episodes without a score.
pub(crate) fn row_rewards(plan: AdvantagePlan<'_>, episodes: &[Played]) -> Vec<RowReward> {
    let (mut scores, mut returns, mut states) = (Vec::new(), Vec::new(), Vec::new());
    for episode in episodes {
        let Some(score) = episode.score else { continue };
        let key = match plan.normalization.grouping {
            Grouping::Batch => (0, ""),
            Grouping::TrajGroupId => (episode.group, ""),
            Grouping::Tags => (0, episode.tag.as_str()),
        };
        let mut own = Vec::from_iter(episode.turns.iter().map(|turn| turn.reward));
        for turn in (1..own.len()).rev() {
            own[turn - 1] += plan.keys.step_reward_gamma * own[turn];
        }
        for (turns, step_return) in rows_of(plan, episode).zip(own) {
            scores.push((key, score));
            returns.push((key, step_return));
            states.push(((episode.group, turns[0].state), step_return));
        }
    }
    estimators::of(plan.keys).row_rewards(plan, &Outcomes { scores, returns, states })
}
