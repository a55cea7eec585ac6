//! An offline run's batch. Nothing is scored, so it only gathers the step's blobs.

use crate::batch::without_rows;
use reroll_algorithms::Summary;
use reroll_protocol::{Advantages, Batch, BatchGroup, BatchRow, Failure, Group, Job};
use reroll_protocol::{Metrics, ScoredGroup};

pub fn build(job: &Job<'_>, groups: &[ScoredGroup]) -> Result<(Batch, Metrics), Failure> {
    let (mut batch, mut lengths) = (Batch { groups: Vec::new() }, Vec::new());
    for scored in groups {
        job.check_cancelled()?;
        let Group { responses, .. } = job.get(scored.group.blob)?;
        lengths.extend(responses.iter().map(|response| response.ids.len() as f64));
        // The sign says which way training pushes: only a pair's second response is pushed down.
        let row =
            |sign| BatchRow { score: None, kept: true, advantages: Advantages::Uniform(sign) };
        let rows = [1.0, -1.0].into_iter().take(responses.len()).map(row).collect();
        batch.groups.push(BatchGroup { rows, ..without_rows(scored) });
    }
    let mean = Summary::from_iter(lengths.iter().copied()).mean().unwrap_or(0.0);
    let metrics =
        [("token/response_tokens", lengths.iter().sum()), ("token/response_length/mean", mean)];
    let metrics = metrics.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    Ok((batch, metrics))
}
