//! Which rows the loss keeps.

use super::Scored;
use crate::stats::Summary;
use reroll_config::AdvantagePlan;
use reroll_protocol::Metrics;

/// For each graded response, whether it passes every enabled mask.
pub(crate) fn kept_rows(
    plan: AdvantagePlan<'_>,
    groups: &[Vec<Scored>],
    metrics: &mut Metrics,
) -> Vec<bool> {
    let mut passed: Vec<[bool; 4]> = Vec::new();
    for group in groups {
        let graded = || group.iter().filter_map(|r| Some((r, r.grade?.score)));
        let mean = graded().map(|(_, score)| score).collect::<Summary>().mean();
        let is_in_range = mean.is_some_and(|mean| {
            plan.keys.difficulty_low_threshold < mean && mean < plan.keys.difficulty_high_threshold
        });
        passed.extend(graded().map(|(&Scored { tokens, rejected, .. }, score)| {
            let is_short = (tokens as u64) < plan.keys.error_max_len_threshold;
            [
                !plan.keys.max_len_mask || tokens < plan.max_new_tokens,
                !plan.keys.difficulty_mask || group.len() == 1 || is_in_range,
                !plan.keys.error_max_len_clip || score == 1.0 || (score == 0.0 && is_short),
                !rejected,
            ]
        }));
    }
    let kept: Vec<bool> = passed.iter().map(|tests| !tests.contains(&false)).collect();

    let total = kept.len() as f64;
    let used = kept.iter().filter(|&&kept| kept).count() as f64;
    for (test, name) in ["max_len", "difficulty", "error_len"].iter().enumerate() {
        let passing = passed.iter().filter(|tests| tests[test]).count() as f64;
        metrics.insert(format!("actor/{name}_mask_ratio"), passing / total.max(1.0));
    }
    metrics.insert("actor/final_mask_ratio".into(), used / total.max(1.0));
    metrics.insert("actor/samples_used".into(), used);
    metrics.insert("actor/samples_total".into(), total);
    kept
}
