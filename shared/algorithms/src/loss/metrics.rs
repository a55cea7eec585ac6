//! What the policy loss reports.

use crate::stats::Summary;
use reroll_protocol::Metrics;
use std::collections::BTreeMap;

/// The loss's metrics over the updates of one step. [`Minibatch::finish`](super::Minibatch::finish)
/// adds an update.
#[derive(Clone, Debug, Default)]
pub struct LossMetrics {
    updates: usize,
    /// Metrics that are summed over an update's rows, and averaged over updates.
    sums: BTreeMap<&'static str, f64>,
    /// For a metric in `sums`, how many updates skipped every row that it covers. They are left out
    /// of its average.
    unknown: BTreeMap<&'static str, usize>,
    /// Metrics with a value for each token, reported as mean, minimum and maximum.
    summaries: BTreeMap<&'static str, Summary>,
    /// Each row's mean ratio. As in ROLL, a long row counts no more than a short one.
    pub(super) row_ratios: Summary,
    pub(super) entropy: Summary,
    /// The distance of the trainer's log-probs from the sampler's.
    pub(super) train_infer_gap: Summary,
}

impl LossMetrics {
    /// The metrics that are finite, under ROLL's names. `actor/train_infer_gap_mean` and `_max` are
    /// reroll's own.
    pub fn to_metrics(&self) -> Metrics {
        let mut metrics = Metrics::new();
        for (name, sum) in &self.sums {
            let known = self.updates - self.unknown.get(name).unwrap_or(&0);
            metrics.insert(format!("actor/{name}"), sum / known as f64);
        }
        for (name, summary) in
            self.summaries.iter().chain([(&"train_infer_gap", &self.train_infer_gap)])
        {
            let named = |(reduction, value)| (format!("actor/{name}_{reduction}"), value);
            metrics.extend(summary.reductions().map(named));
        }
        metrics.extend(self.row_ratios.mean().map(|mean| ("actor/ratio_mean".into(), mean)));
        metrics.extend(self.entropy.mean().map(|mean| ("critic/entropy/mean".into(), mean)));
        metrics.retain(|_, value| value.is_finite());
        metrics
    }

    pub(super) fn add(&mut self, name: &'static str, share: f64) {
        *self.sums.entry(name).or_default() += share;
    }

    /// Turns sums over a `share` of the update into averages over that share. `share` is NaN if the
    /// update had no such rows at all.
    pub(super) fn extrapolate(&mut self, names: &[&str], share: f64) {
        for (name, sum) in self.sums.iter_mut().filter(|(name, _)| names.contains(name)) {
            if share > 0.0 {
                *sum /= share;
            } else if share == 0.0 {
                self.unknown.insert(name, 1);
            }
        }
    }

    pub(super) fn observe(&mut self, name: &'static str, tokens: &Summary) {
        self.summaries.entry(name).or_default().merge(tokens);
    }

    pub(super) fn add_update(&mut self, update: &Self) {
        update.sums.iter().for_each(|(name, sum)| self.add(name, *sum));
        update.summaries.iter().for_each(|(name, tokens)| self.observe(name, tokens));
        update.unknown.keys().for_each(|name| *self.unknown.entry(name).or_default() += 1);
        self.row_ratios.merge(&update.row_ratios);
        self.entropy.merge(&update.entropy);
        // Later updates would add the policy's own movement to the gap.
        if self.updates == 0 {
            self.train_infer_gap = update.train_infer_gap;
        }
        self.updates += 1;
    }
}
