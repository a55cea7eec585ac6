//! The policy term of one token, in each of its variants.

use super::{LOG_RATIO_MAX, Row, capped_exp};
use reroll_config::{ActorWorker, ImportanceSampling, LossPlan, PgVariant, RatioType};
use reroll_protocol::Failure;

/// The policy term that a config selects.
pub(super) struct PolicyTerm<'a> {
    plan: LossPlan<'a>,
    pub variant: PgVariant,
    /// Whether a span's tokens share one ratio, the geometric mean of their own.
    pub shares_ratio: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Token {
    pub log_prob: f64,
    /// The log of the probability ratio, which may be the row's.
    pub log_ratio: f64,
    pub advantage: f64,
    pub score: f64,
}

pub(super) struct Term {
    pub value: f64,
    /// The derivative when the log-prob and the log-ratio move together.
    pub slope: f64,
    /// Whether the ratio's range cut the gradient off.
    pub clipped: bool,
}

impl<'a> PolicyTerm<'a> {
    pub fn new(plan: LossPlan<'a>) -> Result<Self, Failure> {
        let (variant, shares_ratio) = match plan.actor.worker_cls {
            ActorWorker::Clipped => {
                let by_row = plan.keys.importance_sampling == ImportanceSampling::Seq;
                (PgVariant::Ppo, by_row || plan.keys.ratio_type == RatioType::Segment)
            }
            ActorWorker::PolicyGradient => {
                let unset = || Failure::invalid("ActorPGWorker needs actor_train.pg_variant");
                (plan.actor.pg_variant.ok_or_else(unset)?, false)
            }
        };
        Ok(Self { plan, variant, shares_ratio })
    }

    /// The lengths of the spans whose tokens may share a ratio.
    pub fn shared_spans(&self, row: &Row<'_>) -> Vec<usize> {
        match self.plan.keys.ratio_type {
            RatioType::Segment => row.turn_lengths(),
            RatioType::Token => vec![row.tokens()],
        }
    }

    /// The lowest and highest ratio that PPO leaves unclipped.
    pub fn clip_range(&self) -> (f64, f64) {
        let plan = self.plan;
        if plan.keys.use_pg_clip_range {
            (1.0 - plan.keys.pg_clip_low, 1.0 + plan.keys.pg_clip_high)
        } else {
            (1.0 - plan.keys.pg_clip, 1.0 + plan.keys.pg_clip)
        }
    }

    pub fn at(&self, token: Token) -> Term {
        let actor = self.plan.actor;
        let ratio = capped_exp(token.log_ratio);
        match self.variant {
            PgVariant::Ppo => self.clipped(token, ratio),
            PgVariant::Vanilla => reinforce(token, 1.0),
            PgVariant::Tis => {
                reinforce(token, ratio.max(actor.tis_lower_bound).min(actor.tis_upper_bound))
            }
            PgVariant::Topr if token.score > 0.0 => reinforce(token, actor.topr_positive_weight),
            PgVariant::Topr => reinforce(token, actor.topr_negative_weight * ratio.min(1.0)),
            PgVariant::Cispo => {
                let (low, high) = (1.0 - actor.cispo_epsilon_low, 1.0 + actor.cispo_epsilon_high);
                let masked = actor.cispo_use_unified_mask && overshoots(token, ratio, low, high);
                reinforce(token, if masked { 0.0 } else { ratio.max(low).min(high) })
            }
            PgVariant::Kimi15 => {
                let mut term = reinforce(token, 1.0);
                term.value += actor.kimi15_tau / 2.0 * token.log_ratio.powi(2);
                term.slope += actor.kimi15_tau * token.log_ratio;
                term
            }
        }
    }

    fn clipped(&self, token: Token, ratio: f64) -> Term {
        let (low, high) = self.clip_range();
        let clipped = overshoots(token, ratio, low, high);
        let mut used = if clipped { ratio.max(low).min(high) } else { ratio };
        let dual_bound = 1.0 + 2.0 * self.plan.keys.pg_clip;
        let dual_clipped =
            self.plan.keys.dual_clip_loss && token.advantage < 0.0 && used > dual_bound;
        if dual_clipped {
            used = dual_bound;
        }
        let value = -token.advantage * used;
        let is_flat = clipped || dual_clipped || token.log_ratio > LOG_RATIO_MAX;
        Term { value, slope: if is_flat { 0.0 } else { value }, clipped }
    }
}

/// Whether the ratio has left its range on the side that the advantage pushes it towards.
fn overshoots(token: Token, ratio: f64, low: f64, high: f64) -> bool {
    (token.advantage > 0.0 && ratio > high) || (token.advantage < 0.0 && ratio < low)
}

/// The plain policy gradient, times a weight that carries no gradient.
fn reinforce(token: Token, weight: f64) -> Term {
    let slope = -weight * token.advantage;
    Term { value: slope * token.log_prob, slope, clipped: false }
}
