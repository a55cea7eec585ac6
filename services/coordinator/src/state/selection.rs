//! Dynamic sampling: which of a step's scored groups make its batch, and what more to draw.

use super::Progress;
use reroll_algorithms::passes_query_filter;
use reroll_config::Config;
use reroll_protocol::{Refill, ScoredGroup, Verdict};

/// Each domain's quota, with its groups in sample order. The round must be scored.
fn by_domain(progress: &Progress, config: &Config) -> Vec<(String, usize, Vec<ScoredGroup>)> {
    let mut groups = progress.scored_groups();
    let domain_groups = |(domain, quota): (String, usize)| {
        let mut own: Vec<_> =
            groups.extract_if(.., |scored| scored.group.domain == domain).collect();
        for scored in &mut own {
            let rewards: Vec<_> = scored.verdicts.iter().map(Verdict::reward).collect();
            let reward = config.rewards.get(&domain);
            scored.rejected = reward
                .is_some_and(|reward| !passes_query_filter(&reward.query_filter_config, &rewards));
        }
        (domain, quota, own)
    };
    config.domain_quotas().into_iter().map(domain_groups).collect()
}

/// The next draw of a scored round, if a quota is still open and draws are left.
pub fn refill(progress: &Progress, config: &Config) -> Option<Refill> {
    if !config.filters_queries() || progress.draws >= config.max_query_draws {
        return None;
    }
    let wanted = |(domain, quota, groups): (String, usize, Vec<ScoredGroup>)| {
        let passed = groups.iter().filter(|scored| !scored.rejected).count();
        // As many as the pass rate so far calls for.
        let expected = (quota.saturating_sub(passed) * groups.len()).div_ceil(passed.max(1));
        (passed < quota).then(|| (domain, expected.clamp(1, quota)))
    };
    let quotas: Vec<_> = by_domain(progress, config).into_iter().filter_map(wanted).collect();
    (!quotas.is_empty()).then_some(Refill { first_index: progress.groups.len() as u32, quotas })
}

/// The batch's groups in sample order, and how many the filter rejected. Rejected groups make up
/// what is missing, masked, so that the step keeps its number of updates.
pub fn select(progress: &Progress, config: &Config) -> (Vec<ScoredGroup>, u32) {
    if !config.filters_queries() {
        return (progress.scored_groups(), 0);
    }
    let (mut selected, mut rejected) = (Vec::new(), 0);
    for (_, quota, mut groups) in by_domain(progress, config) {
        rejected += groups.iter().filter(|scored| scored.rejected).count() as u32;
        groups.sort_by_key(|scored| scored.rejected);
        selected.extend(groups.into_iter().take(quota));
    }
    selected.sort_by_key(|scored| scored.group.index);
    (selected, rejected)
}
