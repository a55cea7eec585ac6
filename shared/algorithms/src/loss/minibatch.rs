//! The actor's loss over one optimizer update, a row at a time.

use super::aggregate::Totals;
use super::correction::Correction;
use super::policy::{PolicyTerm, Token};
use super::row::{Row, sample_weights};
use super::{LossMetrics, capped_exp};
use crate::kl;
use crate::stats::{Summary, widen};
use reroll_config::{LossPlan, PgVariant};
use reroll_protocol::Failure;

const CLIP_METRICS: [&str; 4] =
    ["clipfrac", "ppo_ratio_clipfrac", "ppo_ratio_low_clipfrac", "ppo_ratio_high_clipfrac"];

/// The rows of one optimizer update.
///
/// An engine runs the rows through the model in any order and grouping, calls
/// [`row_loss`](Self::row_loss) once for each, backpropagates the sum of output times gradient, and
/// then calls [`finish`](Self::finish). The gradients need no further scaling.
pub struct Minibatch<'a> {
    plan: LossPlan<'a>,
    term: PolicyTerm<'a>,
    rows: Vec<Row<'a>>,
    weights: Vec<f64>,
    /// Token and row counts of the graded rows, and of the graded rows that no mask drops.
    graded: Totals,
    kept: Totals,
    seen: Vec<bool>,
    metrics: LossMetrics,
}

/// One row's share of the mini-batch's loss.
#[derive(Clone, Debug, PartialEq)]
pub struct RowLoss {
    /// The shares add up to the loss.
    pub value: f64,
    /// The loss's derivative by each log-prob.
    pub log_prob_gradient: Vec<f32>,
    /// Its derivative by each entropy, when there is an entropy bonus.
    pub entropy_gradient: Option<Vec<f32>>,
}

/// A row with the model's outputs, and the gradient that the terms add to.
struct Pass<'a> {
    row: Row<'a>,
    log_probs: &'a [f32],
    /// The current log-probs minus the old ones.
    log_ratios: Vec<f64>,
    correction: Correction,
    /// The positions that pass the train/infer filters.
    tokens: Vec<usize>,
    gradient: Vec<f64>,
}

impl<'a> Minibatch<'a> {
    /// Counts the tokens and rows that the loss is averaged over. `rows` are all of the update's,
    /// the dropped ones included.
    pub fn new(plan: LossPlan<'a>, rows: Vec<Row<'a>>) -> Result<Self, Failure> {
        let (mut graded, mut kept) = (Totals::default(), Totals::default());
        rows.iter().try_for_each(Row::check)?;
        for row in rows.iter().filter(|row| row.is_graded()) {
            if row.outcome.kept && kl_loss_coef(plan) > 0.0 && row.reference_log_probs.is_none() {
                return Err(Failure::fatal("the KL loss needs the reference model's log-probs"));
            }
            // Without old log-probs, what the filters remove is known only after the forward pass.
            let filtered = row.old_log_probs.map(|old| correct(plan, row, old).kept_tokens());
            let tokens = filtered.unwrap_or(row.tokens());
            graded.add_row(tokens);
            kept.add_row(if row.outcome.kept { tokens } else { 0 });
        }
        let term = PolicyTerm::new(plan)?;
        let metrics = zeroed_metrics(&term, &rows);
        Ok(Self {
            plan,
            term,
            weights: sample_weights(plan, &rows),
            seen: vec![false; rows.len()],
            rows,
            graded,
            kept,
            metrics,
        })
    }

    /// Whether [`row_loss`](Self::row_loss) must be given entropies.
    pub fn needs_entropy(&self) -> bool {
        self.plan.keys.entropy_loss_coef > 0.0
    }

    /// False when the row's loss and gradient are 0 whatever the model says. An engine may skip
    /// such a row, which then only goes missing from the metrics on ratios and entropy.
    pub fn needs_row(&self, index: usize) -> bool {
        let Some(row) = self.rows.get(index).filter(|row| row.is_graded()) else { return false };
        let is_anchored = kl_loss_coef(self.plan) > 0.0 || self.term.variant == PgVariant::Kimi15;
        let has_advantage = || (0..row.tokens()).any(|at| row.outcome.advantages.at(at) != 0.0);
        self.needs_entropy() || (row.outcome.kept && (is_anchored || has_advantage()))
    }

    /// The loss of the row at `index`, from the current policy's outputs for its response tokens.
    pub fn row_loss(
        &mut self,
        index: usize,
        log_probs: &[f32],
        entropies: Option<&[f32]>,
    ) -> Result<RowLoss, Failure> {
        let row = self.take_row(index, log_probs, entropies)?;
        let mut pass = Pass::new(self.plan, row, log_probs);
        let mut entropy_gradient = self.needs_entropy().then(|| vec![0.0; row.tokens()]);
        let mut value = 0.0;
        if let Some(score) = row.outcome.score {
            self.observe(&pass, entropies);
            if row.outcome.kept {
                value += self.policy_loss(&mut pass, score, self.weights[index]);
                value += self.kl_loss(&mut pass);
            }
            if let (Some(entropies), Some(gradient)) = (entropies, &mut entropy_gradient) {
                value += self.entropy_loss(&pass, entropies, gradient);
            }
        }
        self.metrics.add("total_loss", value);
        let scale = loss_scale(self.plan);
        let scaled = |gradient: Vec<f64>| gradient.iter().map(|g| (g * scale) as f32).collect();
        Ok(RowLoss {
            value: value * scale,
            log_prob_gradient: scaled(pass.gradient),
            entropy_gradient: entropy_gradient.map(scaled),
        })
    }

    /// Adds this update to the step's metrics. Fails if a row that was needed was left out.
    pub fn finish(mut self, step: &mut LossMetrics) -> Result<(), Failure> {
        if let Some(index) = (0..self.rows.len()).find(|&i| !self.seen[i] && self.needs_row(i)) {
            return Err(Failure::fatal(format!("row {index} of a mini-batch was never trained")));
        }
        self.account_for_skipped_rows();
        step.add_update(&self.metrics);
        Ok(())
    }

    /// A skipped row's loss is known to be 0, but its ratios are unknown. So their averages are
    /// taken over the rows that were computed.
    fn account_for_skipped_rows(&mut self) {
        let seen_share = |weight: &dyn Fn(&Row<'_>) -> f64| {
            let seen = self.rows.iter().zip(&self.seen).filter(|(_, seen)| **seen);
            seen.map(|(row, _)| weight(row)).sum::<f64>()
                / self.rows.iter().map(weight).sum::<f64>()
        };
        let graded = seen_share(&|row| {
            let token_weight = self.graded.token_weight(self.plan, row.tokens());
            f64::from(row.is_graded()) * token_weight * row.tokens() as f64
        });
        let kept =
            seen_share(&|row| f64::from(row.is_graded() && row.outcome.kept) * row.tokens() as f64);
        self.metrics.add("skipped_rows_ratio", 1.0 - seen_share(&|_| 1.0));
        self.metrics.extrapolate(&["approxkl", "policykl"], graded);
        self.metrics.extrapolate(&CLIP_METRICS[1..], kept);
    }

    fn take_row(
        &mut self,
        index: usize,
        log_probs: &[f32],
        entropies: Option<&[f32]>,
    ) -> Result<Row<'a>, Failure> {
        let misuse = |what| Failure::fatal(format!("row {index} of a mini-batch {what}"));
        let row = *self.rows.get(index).ok_or_else(|| misuse("does not exist"))?;
        row.check_length("log-probs", Some(log_probs))?;
        row.check_length("entropies", entropies)?;
        if self.needs_entropy() && entropies.is_none() {
            return Err(misuse("has no entropies for the entropy bonus"));
        }
        if std::mem::replace(&mut self.seen[index], true) {
            return Err(misuse("was trained twice"));
        }
        Ok(row)
    }

    fn policy_loss(&mut self, pass: &mut Pass<'_>, score: f64, sample_weight: f64) -> f64 {
        let token_weight = self.kept.token_weight(self.plan, pass.tokens.len());
        let scale = self.plan.keys.rl_loss_coef * sample_weight * token_weight;

        let (low, high) = self.term.clip_range();
        let mut sum = 0.0;
        let (mut clipped, mut below, mut above) = (0.0, 0.0, 0.0);
        let mut ratios = Summary::default();
        let (mut rest, mut end) = (&pass.tokens[..], 0);
        for length in self.term.shared_spans(&pass.row) {
            end += length;
            let span;
            (span, rest) = rest.split_at(rest.partition_point(|&at| at < end));
            let (count, mut shared_slope) = (span.len().max(1) as f64, 0.0);
            let mean = || span.iter().map(|&at| pass.log_ratios[at]).sum::<f64>() / count;
            let shared = self.term.shares_ratio.then(mean);
            for &at in span {
                let log_ratio = shared.unwrap_or(pass.log_ratios[at]);
                let advantage = pass.row.outcome.advantages.at(at).into();
                let log_prob = pass.log_probs[at].into();
                let term = self.term.at(Token { log_prob, log_ratio, advantage, score });
                let weight = pass.correction.weights[at];
                sum += weight * term.value;
                match shared {
                    Some(_) => shared_slope += weight * term.slope / count,
                    None => pass.gradient[at] += scale * weight * term.slope,
                }
                let ratio = capped_exp(log_ratio);
                ratios.add(ratio);
                clipped += f64::from(term.clipped);
                below += f64::from(ratio < low);
                above += f64::from(ratio > high);
            }
            span.iter().for_each(|&at| pass.gradient[at] += scale * shared_slope);
        }

        self.metrics.add("pg_loss", token_weight * sum);
        self.metrics.add("weighted_pg_loss", sample_weight * token_weight * sum);
        self.metrics.observe("ratio", &ratios);
        if let Some(mean) = ratios.mean() {
            self.metrics.row_ratios.add(mean);
        }
        if self.term.variant == PgVariant::Ppo {
            let all_tokens = self.kept.tokens.max(1) as f64;
            let (below, above) = (below / all_tokens, above / all_tokens);
            let shares = [token_weight * clipped, below + above, below, above];
            for (name, share) in CLIP_METRICS.into_iter().zip(shares) {
                self.metrics.add(name, share);
            }
        }
        scale * sum
    }

    fn kl_loss(&mut self, pass: &mut Pass<'_>) -> f64 {
        let Some(reference) = pass.row.reference_log_probs else { return 0.0 };
        let token_weight = self.kept.token_weight(self.plan, pass.tokens.len());
        let scale = self.plan.keys.rl_loss_coef * kl_loss_coef(self.plan) * token_weight;
        let mut sum = 0.0;
        for &at in &pass.tokens {
            let (value, slope) = kl::k3(f64::from(pass.log_probs[at]) - f64::from(reference[at]));
            sum += value;
            pass.gradient[at] += scale * slope;
        }
        self.metrics.add("kl_loss", token_weight * sum);
        scale * sum
    }

    fn entropy_loss(&self, pass: &Pass<'_>, entropies: &[f32], gradient: &mut [f64]) -> f64 {
        // The bonus covers the tokens that the totals count.
        let is_counted = |&at: &usize| pass.row.old_log_probs.is_none() || pass.correction.keep[at];
        let tokens = (0..entropies.len()).filter(is_counted);
        let token_weight = self.graded.token_weight(self.plan, tokens.clone().count());
        let slope = -self.plan.keys.entropy_loss_coef * token_weight;
        tokens.clone().for_each(|at| gradient[at] = slope);
        slope * tokens.map(|at| f64::from(entropies[at])).sum::<f64>()
    }

    /// The metrics that cover dropped rows too.
    fn observe(&mut self, pass: &Pass<'_>, entropies: Option<&[f32]>) {
        let token_weight = self.graded.token_weight(self.plan, pass.tokens.len());
        let squares: f64 = pass.kept_log_ratios().map(|log_ratio| log_ratio.powi(2)).sum();
        self.metrics.add("approxkl", token_weight * squares / 2.0);
        self.metrics.add("policykl", token_weight * pass.kept_log_ratios().sum::<f64>());
        for (name, tokens) in &pass.correction.measured {
            self.metrics.observe(name, tokens);
        }
        let pairs = widen(pass.log_probs).zip(widen(pass.row.sampler_log_probs));
        let gaps = pairs.map(|(trainer, sampler)| (trainer - sampler).abs()).collect();
        self.metrics.train_infer_gap.merge(&gaps);
        self.metrics.entropy.merge(&widen(entropies.unwrap_or_default()).collect());
    }
}

impl<'a> Pass<'a> {
    fn new(plan: LossPlan<'_>, row: Row<'a>, log_probs: &'a [f32]) -> Self {
        let old = row.old_log_probs.unwrap_or(log_probs);
        let correction = correct(plan, &row, old);
        Self {
            row,
            log_probs,
            log_ratios: widen(log_probs).zip(widen(old)).map(|(new, old)| new - old).collect(),
            tokens: (0..row.tokens()).filter(|&at| correction.keep[at]).collect(),
            correction,
            gradient: vec![0.0; row.tokens()],
        }
    }

    fn kept_log_ratios(&self) -> impl Iterator<Item = f64> {
        self.tokens.iter().map(|&at| self.log_ratios[at])
    }
}

/// An update whose rows are all dropped or skipped reports these as 0, so that no curve has a gap.
fn zeroed_metrics(term: &PolicyTerm<'_>, rows: &[Row<'_>]) -> LossMetrics {
    let mut names = vec!["pg_loss", "weighted_pg_loss", "total_loss", "approxkl", "policykl"];
    if rows.iter().any(|row| row.reference_log_probs.is_some()) {
        names.push("kl_loss");
    }
    if term.variant == PgVariant::Ppo {
        names.extend(CLIP_METRICS);
    }
    let mut metrics = LossMetrics::default();
    names.into_iter().for_each(|name| metrics.add(name, 0.0));
    metrics
}

fn correct(plan: LossPlan<'_>, row: &Row<'_>, old: &[f32]) -> Correction {
    let settings = &plan.keys.train_infer_correction;
    Correction::new(settings, old, row.sampler_log_probs, &row.turn_lengths())
}

fn kl_loss_coef(plan: LossPlan<'_>) -> f64 {
    if plan.keys.use_kl_loss { plan.keys.kl_loss_coef } else { 0.0 }
}

fn loss_scale(plan: LossPlan<'_>) -> f64 {
    let actor = plan.actor;
    let pieces = plan.ranks * actor.training_args.gradient_accumulation_steps;
    if actor.apply_loss_scale { 1.0 } else { 1.0 / pieces as f64 }
}
