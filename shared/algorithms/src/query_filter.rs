//! Dynamic sampling: which groups are worth training on.

use crate::stats::Spread;
use reroll_config::{QueryFilter, QueryFilterKind};

/// Whether a training group with these rewards is kept. `None` stands for a failed grader.
///
/// A group with fewer than two rewards always passes. Replacing it would hide a broken grader
/// behind an endless search for better prompts.
pub fn passes_query_filter(filter: &QueryFilter, rewards: &[Option<f64>]) -> bool {
    let spread = Spread::of(rewards.iter().flatten().copied());
    let Some((mean, std)) = spread.and_then(|spread| Some((spread.mean, spread.std()?))) else {
        return true;
    };
    let args = &filter.filter_args;
    match filter.kind {
        QueryFilterKind::NoFilter => true,
        QueryFilterKind::MeanFilter => {
            mean > args.threshold_down && args.threshold_up.is_none_or(|up| mean < up)
        }
        QueryFilterKind::StdFilter => std > args.std_threshold,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_rewards_have_no_spread_and_failures_are_not_rewards() {
        let mut filter = QueryFilter { kind: QueryFilterKind::StdFilter, ..QueryFilter::default() };
        filter.filter_args.std_threshold = 0.0;
        assert!(!passes_query_filter(&filter, &[Some(0.1); 6]));
        assert!(!passes_query_filter(&filter, &[Some(1.0), None, Some(1.0)]));
        assert!(passes_query_filter(&filter, &[Some(1.0), None, Some(0.0)]));
        assert!(passes_query_filter(&filter, &[None, None, Some(1.0)]));
    }
}
