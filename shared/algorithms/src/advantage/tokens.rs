//! The per-token stages. They rewrite one buffer for each row, as a step may hold tens of millions
//! of tokens.

use super::normalise::reward_bound;
use super::{DomainAdvantages, TokenRow, estimators};
use crate::kl;
use crate::stats::{Spread, Summary, widen};
use reroll_config::AdvantagePlan;
use reroll_protocol::Metrics;

const VARIANCE_EPSILON: f64 = 1e-8;

/// Puts each reward on its response's last token, less the KL penalty on every token, and lets the
/// controller see the KL.
pub(crate) fn reward(
    plan: AdvantagePlan<'_>,
    rows: &mut [TokenRow],
    rewards: &[f64],
    kl_coef: &mut Option<f64>,
    metrics: &mut Metrics,
) {
    let applied =
        if plan.keys.add_token_level_kl { kl::coefficient(plan.keys, *kl_coef) } else { 0.0 };
    let mut row_kls = Summary::default();
    for (row, reward) in rows.iter_mut().zip(rewards) {
        let tokens = row.signal.len();
        let mut sum = 0.0;
        for (at, slot) in row.signal.iter_mut().enumerate() {
            let penalty = kl::penalty(plan.keys.kl_penalty, f64::from(*slot));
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
    if let Some(bound) = reward_bound(plan.keys) {
        metrics.insert("critic/token_reward_clip_frac".into(), clip(plan, rows, bound));
    }
    let kl = row_kls.mean().unwrap_or(0.0);
    *kl_coef = kl::adapt(plan.keys, *kl_coef, kl, rows.len());
    metrics.insert("critic/kl".into(), kl);
    metrics.insert("critic/kl_coef".into(), applied);
}

/// Turns token rewards into advantages. Those of dropped rows are 0.
pub(crate) fn estimate(
    plan: AdvantagePlan<'_>,
    rows: &mut [TokenRow],
    report: &mut DomainAdvantages,
) {
    rows.iter_mut().filter(|row| !row.kept).for_each(|row| row.signal.fill(0.0));
    if plan.keys.whiten_rewards && !plan.is_pure_distillation {
        whiten(rows);
    }
    let gaps = rows.iter().filter(|row| row.kept).flat_map(|row| &row.teachers);
    let gaps = Summary::from_iter(gaps.flat_map(|teacher| widen(&teacher.log_ratios)));
    let summaries = &mut report.summaries;
    if gaps.mean().is_some() {
        summaries.insert("critic/teacher_kl", gaps);
    }
    summaries.insert("critic/rewards", rows.iter().map(|row| widen(&row.signal).sum()).collect());

    let uses_critic = plan.keys.adv_estimator.needs().critic;
    for row in rows.iter_mut().filter(|row| row.kept) {
        if plan.is_pure_distillation {
            row.signal.fill(0.0);
            subtract_teachers(plan, row);
            if uses_critic {
                row.returns = row.signal.clone();
            }
        } else {
            estimators::of(plan.keys).token_advantages(plan.keys, row);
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

    // The teachers' term is subtracted only now, so that the critic does not learn it as a return.
    if !plan.is_pure_distillation {
        rows.iter_mut().filter(|row| row.kept).for_each(|row| subtract_teachers(plan, row));
    }
    if plan.keys.whiten_advantages {
        whiten(rows);
    }
    if let Some(bound) = plan.keys.advantage_clip {
        report.metrics.insert("critic/advantage_clip_frac".into(), clip(plan, rows, bound));
    }
    summaries.insert("critic/advantages", kept_tokens(rows, |row| &row.signal).collect());
}

fn subtract_teachers(plan: AdvantagePlan<'_>, row: &mut TokenRow) {
    for teacher in &row.teachers {
        for (slot, log_ratio) in row.signal.iter_mut().zip(widen(&teacher.log_ratios)) {
            let penalty = teacher.kl_coef * kl::penalty(plan.keys.kl_penalty, log_ratio);
            *slot = (f64::from(*slot) - penalty) as f32;
        }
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
fn clip(plan: AdvantagePlan<'_>, rows: &mut [TokenRow], bound: f64) -> f64 {
    let bound = bound as f32;
    let mut beyond = 0_usize;
    for slot in rows.iter_mut().flat_map(|row| &mut row.signal).filter(|slot| slot.abs() > bound) {
        *slot = bound.copysign(*slot);
        beyond += 1;
    }
    beyond as f64 / (rows.len() * plan.sequence_length.saturating_sub(1)).max(1) as f64
}

fn kept_tokens(
    rows: &[TokenRow],
    list: fn(&TokenRow) -> &Vec<f32>,
) -> impl Iterator<Item = f64> + Clone {
    rows.iter().filter(|row| row.kept).flat_map(move |row| widen(list(row)))
}
