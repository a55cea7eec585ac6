//! The correction for a sampler whose probabilities differ from the trainer's.

use super::capped_exp;
use crate::stats::{Summary, widen};
use reroll_config::{Granularity, TrainInferCorrection, TrainInferFilter};

/// One row's correction, by token.
pub(crate) struct Correction {
    /// Multiplies the policy loss, and carries no gradient.
    pub weights: Vec<f64>,
    /// False where a filter removes the token.
    pub keep: Vec<bool>,
    /// The ratios and differences that were measured, by metric name.
    pub measured: Vec<(&'static str, Summary)>,
}

/// The trainer's probability against the sampler's.
#[derive(Clone, Copy)]
struct Gap {
    ratio: f64,
    diff: f64,
}

impl Correction {
    /// `segments` are the lengths of the row's unbroken runs of response tokens.
    pub fn new(
        settings: &TrainInferCorrection,
        old: &[f32],
        sampler: &[f32],
        segments: &[usize],
    ) -> Self {
        let mut measured = Vec::new();
        let mut measure = |granularity| {
            let gaps = gaps(granularity, old, sampler, segments);
            let [ratio_name, diff_name] = metric_names(granularity);
            measured.push((ratio_name, gaps.iter().map(|gap| gap.ratio).collect()));
            measured.push((diff_name, gaps.iter().map(|gap| gap.diff).collect()));
            gaps
        };
        let weights = if settings.is_weight.enabled {
            let bound = settings.is_weight.upper_bound.unwrap_or(f64::INFINITY);
            measure(settings.is_weight.weight_type).iter().map(|gap| gap.ratio.min(bound)).collect()
        } else {
            vec![1.0; old.len()]
        };
        let mut keep = vec![true; old.len()];
        for filter in settings.filters.iter().filter(|filter| filter.enabled) {
            for (keep, gap) in keep.iter_mut().zip(measure(filter.agg_type)) {
                *keep &= passes(filter, gap);
            }
        }
        Self { weights, keep, measured }
    }

    pub fn kept_tokens(&self) -> usize {
        self.keep.iter().filter(|&&keep| keep).count()
    }
}

fn passes(filter: &TrainInferFilter, gap: Gap) -> bool {
    (!filter.ratio_enabled || (filter.ratio_low..=filter.ratio_high).contains(&gap.ratio))
        && (!filter.diff_enabled || (filter.diff_low..=filter.diff_high).contains(&gap.diff))
}

/// For each token, the gap of the span that holds it.
fn gaps(granularity: Granularity, old: &[f32], sampler: &[f32], segments: &[usize]) -> Vec<Gap> {
    let spans = match granularity {
        Granularity::Token => vec![1; old.len()],
        Granularity::Segment => segments.to_vec(),
        Granularity::Geometric | Granularity::Sequence => vec![old.len()],
    };
    let mut pairs = widen(old).zip(widen(sampler));
    let mut gaps = Vec::with_capacity(old.len());
    for span in spans {
        let (mut log_ratio, mut diff) = (0.0, 0.0);
        for (old, sampler) in pairs.by_ref().take(span) {
            log_ratio += old - sampler;
            diff += old.exp() - sampler.exp();
        }
        let divisor = if granularity == Granularity::Sequence { 1.0 } else { span as f64 };
        let gap = Gap { ratio: capped_exp(log_ratio / divisor), diff: diff / divisor };
        gaps.extend(std::iter::repeat_n(gap, span));
    }
    gaps
}

fn metric_names(granularity: Granularity) -> [&'static str; 2] {
    match granularity {
        Granularity::Token => ["train_infer_ratio_token", "train_infer_diff_token"],
        Granularity::Segment => ["train_infer_ratio_segment", "train_infer_diff_segment"],
        Granularity::Geometric => ["train_infer_ratio_geometric", "train_infer_diff_geometric"],
        Granularity::Sequence => ["train_infer_ratio_sequence", "train_infer_diff_sequence"],
    }
}
