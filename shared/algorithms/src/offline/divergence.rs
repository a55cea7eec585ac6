//! How far the student's distribution q is from the teacher's p, at one token.

use crate::stats::widen;
use reroll_config::{DistillKeys, KdObjective};

/// Added inside each logarithm of the Jensen-Shannon divergence.
const JS_EPSILON: f64 = 1e-9;

/// The divergence and its gradient with respect to `student`. Both lists are logits, or log-probs,
/// of the same ids, and are normalised among those.
pub(crate) fn between(keys: &DistillKeys, student: &[f32], teacher: &[f32]) -> (f64, Vec<f64>) {
    let temperature = keys.kd_temperature;
    let log_p = log_softmax(teacher, temperature * keys.teacher_temperature);
    let log_q = log_softmax(student, temperature);
    let (forward, reverse) = match keys.kd_objective {
        KdObjective::AdaptiveKl => adaptive_weights(&log_p, &log_q, keys.adaptive_kl_alpha),
        KdObjective::ReverseKl => (0.0, 1.0),
        _ => (1.0, 0.0),
    };
    // An entry's term, and that term's derivative with respect to ln q.
    let term = |(&log_p, &log_q): (&f64, &f64)| {
        let (p, q, skew) = (log_p.exp(), log_q.exp(), keys.skew_lambda);
        let mixed = |of_p: f64| log_sum(of_p.ln() + log_p, (1.0 - of_p).ln() + log_q);
        match keys.kd_objective {
            _ if log_p.is_infinite() || log_q.is_infinite() => (0.0, 0.0),
            KdObjective::SkewedForwardKl => {
                let log_m = mixed(skew);
                (p * (log_p - log_m), -(1.0 - skew) * (log_p + log_q - log_m).exp())
            }
            KdObjective::SkewedReverseKl => {
                let log_m = mixed(1.0 - skew);
                (
                    q * (log_q - log_m),
                    q * (log_q - log_m + 1.0) - skew * (2.0 * log_q - log_m).exp(),
                )
            }
            KdObjective::JsDivergence => {
                let m = (p + q) / 2.0;
                let excess = |of: f64| ((of + JS_EPSILON) / (m + JS_EPSILON)).ln();
                let slope = excess(q) + q / (q + JS_EPSILON) - m / (m + JS_EPSILON);
                ((p * excess(p) + q * excess(q)) / 2.0, q * slope / 2.0)
            }
            _ => {
                let ratio = log_q - log_p;
                ((reverse * q - forward * p) * ratio, reverse * q * (ratio + 1.0) - forward * p)
            }
        }
    };
    let (terms, slopes): (Vec<f64>, Vec<f64>) = log_p.iter().zip(&log_q).map(term).unzip();
    let total: f64 = slopes.iter().sum();
    let through_softmax =
        |(slope, log_q): (&f64, &f64)| (slope - log_q.exp() * total) / temperature;
    (terms.iter().sum(), slopes.iter().zip(&log_q).map(through_softmax).collect())
}

/// The shares of the gap that lie in the head of p and in its tail.
fn adaptive_weights(log_p: &[f64], log_q: &[f64], tail_mass: f64) -> (f64, f64) {
    let mut entries = Vec::from_iter(log_p.iter().zip(log_q).map(|(p, q)| (p.exp(), q.exp())));
    entries.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut mass, mut head, mut tail) = (0.0, 0.0, 0.0);
    for (p, q) in entries {
        mass += p;
        *(if mass <= tail_mass { &mut tail } else { &mut head }) += (p - q).abs();
    }
    let gap = head + tail;
    if gap == 0.0 { (0.0, 0.0) } else { (head / gap, tail / gap) }
}

pub(crate) fn log_softmax(logits: &[f32], temperature: f64) -> Vec<f64> {
    let max = widen(logits).fold(f64::NEG_INFINITY, f64::max);
    let shifted = widen(logits).map(|logit| (logit - max) / temperature);
    let log_total = shifted.clone().map(f64::exp).sum::<f64>().ln();
    shifted.map(|logit| logit - log_total).collect()
}

/// ln(exp(a) + exp(b)), where one of them may be minus infinity.
fn log_sum(a: f64, b: f64) -> f64 {
    a.max(b) + (-(a - b).abs()).exp().ln_1p()
}
