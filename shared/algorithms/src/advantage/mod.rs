//! From one domain's graded responses to their advantages.

pub(crate) mod episodes;
pub(crate) mod estimators;
mod mask;
pub(crate) mod normalise;
mod outcomes;
#[cfg(test)]
mod tests;
pub(crate) mod tokens;

use crate::stats::Summary;
use reroll_config::AdvantagePlan;
use reroll_protocol::{Advantages, BatchRow, Carry, Failure, Metrics};
use std::collections::BTreeMap;

/// What a grader said about a response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grade {
    /// Correctness, which masks and metrics read.
    pub score: f64,
    /// What training maximises.
    pub reward: f64,
}

/// A model whose distribution a response's advantages pull the policy towards.
#[derive(Clone, Debug, PartialEq)]
pub struct Teacher {
    /// The weight of the KL from this teacher.
    pub kl_coef: f64,
    /// The sampler's log-probs minus the teacher's.
    pub log_ratios: Vec<f32>,
}

/// One response. Each list has an entry for every response token.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scored {
    /// The response's length.
    pub tokens: usize,
    /// None when the grader failed. That, or a grade that is not finite, drops the row and leaves
    /// it out of every statistic.
    pub grade: Option<Grade>,
    /// The sampler's log-probs minus the reference's. None counts as 0.
    pub log_ratios: Option<Vec<f32>>,
    /// The critic's values, which GAE requires.
    pub values: Option<Vec<f32>>,
    /// Empty without distillation.
    pub teachers: Vec<Teacher>,
    /// Its group failed the query filter and only fills the batch, which masks the row.
    pub rejected: bool,
}

/// A graded response.
#[derive(Default)]
pub(crate) struct TokenRow {
    pub kept: bool,
    /// First log-ratios, after [`tokens::reward`] token rewards, and after [`tokens::estimate`] advantages.
    pub signal: Vec<f32>,
    /// Empty without a critic.
    pub values: Vec<f32>,
    pub teachers: Vec<Teacher>,
    /// Filled only with a critic, since nothing else needs them.
    pub returns: Vec<f32>,
    /// The number of tokens in each turn.
    pub segments: Vec<usize>,
    /// With `per_turn_rewards`, the rewards of all turns but the last.
    pub early_rewards: Vec<f64>,
}

impl TokenRow {
    pub fn new((response, kept): (Scored, bool)) -> Self {
        Self {
            kept,
            signal: response.log_ratios.unwrap_or_else(|| vec![0.0; response.tokens]),
            values: response.values.unwrap_or_default(),
            teachers: response.teachers,
            segments: vec![response.tokens],
            ..Self::default()
        }
    }

    pub fn is_finite(&self) -> bool {
        self.signal.iter().chain(&self.returns).all(|value| value.is_finite())
    }
}

/// The result of [`domain_advantages`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DomainAdvantages {
    /// One for each response, group after group.
    pub rows: Vec<BatchRow>,
    /// With GAE, the critic's targets for each of those rows; a dropped row has none.
    pub returns: Vec<Vec<f32>>,
    /// The metrics that mean something only within a domain, under ROLL's names.
    pub metrics: Metrics,
    /// The metrics that can also be merged across domains.
    pub summaries: BTreeMap<&'static str, Summary>,
}

/// Masks, normalises and discounts one step's groups of one domain, and moves `carry` on.
///
/// Domains share the KL coefficient, so the order of the calls within a step matters.
pub fn domain_advantages(
    plan: AdvantagePlan<'_>,
    domain: &str,
    mut groups: Vec<Vec<Scored>>,
    carry: &mut Carry,
) -> Result<DomainAdvantages, Failure> {
    for response in groups.iter_mut().flatten() {
        response.grade.take_if(|grade| !(grade.score.is_finite() && grade.reward.is_finite()));
        check(plan, response).map_err(|why| Failure::fatal(format!("domain {domain}: {why}")))?;
    }
    let mut result = DomainAdvantages::default();
    let kept = mask::kept_rows(plan, &groups, &mut result.metrics);
    let graded =
        |group: &Vec<Scored>| group.iter().flat_map(|r| r.grade).map(|g| g.reward).collect();
    let rewards: Vec<Vec<f64>> = groups.iter().map(graded).collect();
    let rewards = normalise::Rewards { domain, groups: &rewards, carry };
    let mut rewards = estimators::of(plan.keys).response_rewards(plan.keys, rewards);
    normalise::clip(plan.keys, &mut rewards, &mut result.metrics);

    let scores: Vec<_> = groups.iter().flatten().map(|r| r.grade.map(|g| g.score)).collect();
    let responses = groups.into_iter().flatten().filter(|response| response.grade.is_some());
    let mut rows: Vec<TokenRow> = responses.zip(kept).map(TokenRow::new).collect();
    tokens::reward(plan, &mut rows, &rewards, &mut carry.kl_coef, &mut result.metrics);
    tokens::estimate(plan, &mut rows, &mut result);
    if !rows.iter().all(TokenRow::is_finite) {
        return Err(Failure::invalid(format!(
            "domain {domain}: its advantages are not finite; a reward or a KL penalty is too large"
        )));
    }

    let mut rows = rows.into_iter();
    for score in scores {
        let row = score.and_then(|_| rows.next()).filter(|row| row.kept);
        let kept = row.is_some();
        let TokenRow { signal, returns, .. } = row.unwrap_or_default();
        result.rows.push(BatchRow { score, kept, advantages: compact(signal) });
        if plan.keys.adv_estimator.needs().critic {
            result.returns.push(returns);
        }
    }
    result.metrics.retain(|_, value| value.is_finite());
    Ok(result)
}

fn check(plan: AdvantagePlan<'_>, response: &Scored) -> Result<(), String> {
    if plan.keys.adv_estimator.needs().critic && response.values.is_none() {
        return Err("adv_estimator gae needs a critic's values".into());
    }
    if plan.is_pure_distillation && response.teachers.is_empty() {
        return Err("pure distillation needs a teacher for every response".into());
    }
    let lists = (response.log_ratios.iter().map(|list| ("log-ratios", list)))
        .chain(response.values.iter().map(|list| ("values", list)))
        .chain(response.teachers.iter().map(|teacher| ("teacher log-ratios", &teacher.log_ratios)));
    for (what, list) in lists {
        if list.len() != response.tokens {
            return Err(format!(
                "a response of {} tokens has {} {what}",
                response.tokens,
                list.len()
            ));
        }
        if !list.iter().all(|value| value.is_finite()) {
            return Err(format!("a response has {what} that are not finite"));
        }
    }
    Ok(())
}

/// Most recipes give all of a response's tokens one advantage, which keeps the batch small.
fn compact(advantages: Vec<f32>) -> Advantages {
    let first = advantages.first().copied().unwrap_or(0.0);
    if advantages.iter().all(|&advantage| advantage == first) {
        Advantages::Uniform(first)
    } else {
        Advantages::PerToken(advantages)
    }
}
