//! Metrics that fit in one event, however many domains or tags the data has.

use reroll_protocol::Metrics;

/// Leaves room under the message limit for the overall metrics, the carry and the envelope.
const SCOPED_BYTES_MAX: usize = 128 * 1024;
/// What MessagePack adds to a name: its length and a 64-bit value.
const ENTRY_OVERHEAD_BYTES: usize = 14;

#[derive(Default)]
pub struct Report {
    scoped: Metrics,
    bytes: usize,
    omitted: usize,
}

impl Report {
    /// Adds all of one domain's or tag's metrics, or counts it as omitted.
    pub fn add_if_room(&mut self, metrics: impl IntoIterator<Item = (String, f64)>) {
        let metrics: Metrics = metrics.into_iter().collect();
        let bytes: usize = metrics.keys().map(|name| name.len() + ENTRY_OVERHEAD_BYTES).sum();
        if self.bytes + bytes > SCOPED_BYTES_MAX {
            self.omitted += 1;
            return;
        }
        self.bytes += bytes;
        self.scoped.extend(metrics);
    }

    /// The finite metrics. `overall` wins over a domain or tag that gives the same name.
    pub fn finish(self, overall: Metrics) -> Metrics {
        let mut metrics = self.scoped;
        metrics.extend(overall);
        if self.omitted > 0 {
            metrics.insert("system/omitted_metric_sets".into(), self.omitted as f64);
        }
        metrics.retain(|_, value| value.is_finite());
        metrics
    }
}
