//! The per-token stages. They rewrite one buffer for each row, as a step may hold tens of millions
//! of tokens.

use super::normalise::reward_bound;
use super::{DomainAdvantages, Objective, Scored, Teacher};
use crate::kl;
use crate::stats::{Spread, Summary, widen};
use reroll_config::{AdvEstimator, Config};
use reroll_protocol::Metrics;

const VARIANCE_EPSILON: f64 = 1e-8;

/// A graded response.
#[derive(Default)]
pub(crate) struct TokenRow {
    pub kept: bool,
    /// First log-ratios, after [`reward`] token rewards, and after [`estimate`] advantages.
    pub signal: Vec<f32>,
    /// Empty without a critic.
    pub values: Vec<f32>,
    pub teachers: Vec<Teacher>,
    /// Filled only with a critic, since nothing else needs them.
    pub returns: Vec<f32>,
    /// The tokens of each turn.
    pub segments: Vec<usize>,
    /// What the first turns earn by themselves.
    pub early_rewards: Vec<f64>,
}

impl TokenRow {
    pub fn new((response, kept): (Scored, bool)) -> Self {
        Self {
            kept,
            signal: response.log_ratios.unwrap_or_else(|| vec![0.0; response.tokens]),
            values: response.values.unwrap_or_default(),
            teachers: response.teachers,
            returns: Vec::new(),
            segments: vec![response.tokens],
            early_rewards: Vec::new(),
        }
    }

    pub fn is_finite(&self) -> bool {
        self.signal.iter().chain(&self.returns).all(|value| value.is_finite())
    }
}

/// Puts each reward on its response's last token, less the KL penalty on every token, and lets the
/// controller see the KL.
pub(crate) fn reward(
    config: &Config,
    rows: &mut [TokenRow],
    rewards: &[f64],
    kl_coef: &mut Option<f64>,
    metrics: &mut Metrics,
) {
    let applied = if config.add_token_level_kl { kl::coefficient(config, *kl_coef) } else { 0.0 };
    let mut row_kls = Summary::default();
    for (row, reward) in rows.iter_mut().zip(rewards) {
        let tokens = row.signal.len();
        let mut sum = 0.0;
        for (at, slot) in row.signal.iter_mut().enumerate() {
            let penalty = kl::penalty(config.kl_penalty, f64::from(*slot));
            sum += penalty;
            *slot = (if at + 1 == tokens { *reward } else { 0.0 } - applied * penalty) as f32;
        }
        let mut end = 0;
        for (turn_tokens, early) in row.segments.iter().zip(&row.early_rewards) {
            end += turn_tokens;
            row.signal[end - 1] += *early as f32;
        }
        row_kls.add(sum / tokens.max(1) as f64);
    }
    if let Some(bound) = reward_bound(config) {
        metrics.insert("critic/token_reward_clip_frac".into(), clip(config, rows, bound));
    }
    let kl = row_kls.mean().unwrap_or(0.0);
    *kl_coef = kl::adapt(config, *kl_coef, kl, rows.len());
    metrics.insert("critic/kl".into(), kl);
    metrics.insert("critic/kl_coef".into(), applied);
}

/// Turns token rewards into advantages. Those of dropped rows are 0.
pub(crate) fn estimate(
    config: &Config,
    objective: Objective,
    rows: &mut [TokenRow],
    report: &mut DomainAdvantages,
) {
    rows.iter_mut().filter(|row| !row.kept).for_each(|row| row.signal.fill(0.0));
    if config.whiten_rewards && objective == Objective::Rewards {
        whiten(rows);
    }
    let gaps = rows.iter().filter(|row| row.kept).flat_map(|row| &row.teachers);
    let gaps = Summary::from_iter(gaps.flat_map(|teacher| widen(&teacher.log_ratios)));
    let summaries = &mut report.summaries;
    if gaps.mean().is_some() {
        summaries.insert("critic/teacher_kl", gaps);
    }
    summaries.insert("critic/rewards", rows.iter().map(|row| widen(&row.signal).sum()).collect());

    let uses_critic = config.adv_estimator == AdvEstimator::Gae;
    for row in rows.iter_mut().filter(|row| row.kept) {
        match objective {
            Objective::Rewards if uses_critic => gae(config, row),
            Objective::Rewards if config.adv_estimator == AdvEstimator::AgenticReinforce => {
                discount_turns(config, row)
            }
            Objective::Rewards => discount(config, &mut row.signal),
            Objective::PureDistillation => {
                row.signal.fill(0.0);
                subtract_teachers(config, row);
                if uses_critic {
                    row.returns = row.signal.clone();
                }
            }
        }
    }
    let raw = kept_tokens(rows, |row| &row.signal).collect();
    summaries.insert("critic/raw_advantages", raw);
    if uses_critic {
        summaries.insert("critic/returns", kept_tokens(rows, |row| &row.returns).collect());
        summaries.insert("critic/values", kept_tokens(rows, |row| &row.values).collect());
    } else {
        summaries.insert("critic/returns", raw);
    }

    // Beside rewards, the teachers' term is no part of the returns.
    if objective == Objective::Rewards {
        rows.iter_mut().filter(|row| row.kept).for_each(|row| subtract_teachers(config, row));
    }
    if config.whiten_advantages {
        whiten(rows);
    }
    if let Some(bound) = config.advantage_clip {
        report.metrics.insert("critic/advantage_clip_frac".into(), clip(config, rows, bound));
    }
    summaries.insert("critic/advantages", kept_tokens(rows, |row| &row.signal).collect());
}

fn subtract_teachers(config: &Config, row: &mut TokenRow) {
    for teacher in &row.teachers {
        for (slot, log_ratio) in row.signal.iter_mut().zip(widen(&teacher.log_ratios)) {
            let penalty = teacher.kl_coef * kl::penalty(config.kl_penalty, log_ratio);
            *slot = (f64::from(*slot) - penalty) as f32;
        }
    }
}

fn discount(config: &Config, rewards: &mut [f32]) {
    let mut later = 0.0;
    for slot in rewards.iter_mut().rev() {
        later = f64::from(*slot) + config.gamma * later;
        *slot = later as f32;
    }
}

/// All of a turn's tokens get its rewards' sum, and the discounted return of the next turn.
pub(crate) fn discount_turns(config: &Config, row: &mut TokenRow) {
    let (mut later, mut end) = (0.0, row.signal.len());
    for tokens in row.segments.iter().rev() {
        let turn = &mut row.signal[end - tokens..end];
        later = widen(turn).sum::<f64>() + config.gamma * later;
        turn.fill(later as f32);
        end -= tokens;
    }
}

/// Nothing follows the last token, so the value after it is 0.
fn gae(config: &Config, row: &mut TokenRow) {
    row.returns = vec![0.0; row.signal.len()];
    let (mut advantage, mut next_value) = (0.0, 0.0);
    for at in (0..row.signal.len()).rev() {
        let value = f64::from(row.values[at]);
        let surprise = f64::from(row.signal[at]) + config.gamma * next_value - value;
        advantage = surprise + config.gamma * config.lambd * advantage;
        row.signal[at] = advantage as f32;
        row.returns[at] = (advantage + value) as f32;
        next_value = value;
    }
}

/// Standardises the kept rows' tokens together, if there are at least two.
pub(crate) fn whiten(rows: &mut [TokenRow]) {
    let Some(spread) = Spread::of(kept_tokens(rows, |row| &row.signal)) else { return };
    let Some(variance) = spread.variance() else { return };
    let std = (variance + VARIANCE_EPSILON).sqrt();
    for slot in rows.iter_mut().filter(|row| row.kept).flat_map(|row| &mut row.signal) {
        *slot = ((f64::from(*slot) - spread.mean) / std) as f32;
    }
}

/// Clamps every token, and returns the share that was beyond the bound. As in ROLL, that is a share
/// of the rows padded to `sequence_length`, so that the curves of the two can be compared.
fn clip(config: &Config, rows: &mut [TokenRow], bound: f64) -> f64 {
    let bound = bound as f32;
    let mut beyond = 0_usize;
    for slot in rows.iter_mut().flat_map(|row| &mut row.signal).filter(|slot| slot.abs() > bound) {
        *slot = bound.copysign(*slot);
        beyond += 1;
    }
    beyond as f64 / (rows.len() * config.sequence_length().saturating_sub(1)).max(1) as f64
}

fn kept_tokens(
    rows: &[TokenRow],
    list: fn(&TokenRow) -> &Vec<f32>,
) -> impl Iterator<Item = f64> + Clone {
    rows.iter().filter(|row| row.kept).flat_map(move |row| widen(list(row)))
}
