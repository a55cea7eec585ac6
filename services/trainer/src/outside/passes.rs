//! Deals micro-batches out to the replicas, and answers their outputs with gradients.

use std::ops::Range;

use reroll_config::Config;
use reroll_model::{AdamWSettings, Likeliest, TokenValues};
use reroll_protocol::{Failure, Sequence};

use super::group::Group;
use super::wire::{Columns, Head, Order, RankInfo, Report, Row};
use crate::engine::{Engine, OnOutputs, Query};
use crate::microbatch;

pub struct Passes<'a> {
    pub config: &'a Config,
    pub group: &'a mut Group,
    pub infos: &'a [RankInfo],
}

/// Cuts rows of these `lengths` into micro-batches, in which `tokens` go through the model. Number n
/// goes to replica n % `replicas`. Ranks wait for each other in every pass, so empty ones make up
/// the last round.
fn split(
    lengths: &[usize],
    tokens: fn(&[usize]) -> usize,
    unit: usize,
    budget: usize,
    replicas: usize,
) -> Vec<Range<usize>> {
    let rows_max = lengths.len().div_ceil(unit).div_ceil(replicas) * unit;
    let mut runs = Vec::<Range<usize>>::new();
    for start in (0..lengths.len()).step_by(unit) {
        let end = lengths.len().min(start + unit);
        let fits = |first: usize| end - first <= rows_max && tokens(&lengths[first..end]) <= budget;
        match runs.last_mut() {
            Some(run) if fits(run.start) => run.end = end,
            _ => runs.push(start..end),
        }
    }
    runs.resize(runs.len().max(1).next_multiple_of(replicas), lengths.len()..lengths.len());
    runs
}

fn packed(lengths: &[usize]) -> usize {
    lengths.iter().sum()
}

fn padded(lengths: &[usize]) -> usize {
    lengths.len() * lengths.iter().max().unwrap_or(&0)
}

fn sampled(row: &Sequence) -> impl Iterator<Item = usize> {
    row.spans.iter().cloned().flatten()
}

fn rows_of(query: Query<'_>) -> Vec<Row<'_>> {
    let choices = |at: usize| query.choices.map(|choices| &choices.ids[at][..]);
    let rows = query.rows.iter().enumerate();
    rows.map(|(at, row)| Row {
        ids: &row.ids,
        positions: sampled(row).collect(),
        choices: choices(at),
    })
    .collect()
}

impl Passes<'_> {
    fn replicas(&self) -> usize {
        self.infos.iter().filter(|info| info.reports_outputs).count()
    }

    /// Sends each rank its replica's micro-batches, and gives all of them in order.
    fn deal<'a>(
        &mut self,
        query: Query<'a>,
        order: impl Fn(Vec<Vec<Row<'a>>>) -> Order<'a>,
    ) -> Result<Vec<Range<usize>>, Failure> {
        let lengths = Vec::from_iter(query.rows.iter().map(|row| row.ids.len()));
        let unit = self.config.plan().rows_together();
        let replicas = self.replicas();
        let tokens = if self.infos.iter().all(|info| info.packs) { packed } else { padded };
        let runs = split(&lengths, tokens, unit, microbatch::budget(self.config), replicas);
        for (rank, info) in self.infos.iter().enumerate() {
            let own = runs.iter().skip(info.replica).step_by(replicas);
            self.group
                .send(rank, &order(own.map(|run| rows_of(query.part(run.clone()))).collect()))?;
        }
        Ok(runs)
    }

    fn ranks_of(&self, microbatch: usize, has_part: fn(&RankInfo) -> bool) -> Vec<usize> {
        let replica = microbatch % self.replicas();
        let is_one =
            |&rank: &usize| self.infos[rank].replica == replica && has_part(&self.infos[rank]);
        (0..self.infos.len()).filter(is_one).collect()
    }

    fn outputs(
        &mut self,
        microbatch: usize,
        rows: &[&Sequence],
        width: usize,
    ) -> Result<Vec<TokenValues>, Failure> {
        let lengths = || rows.iter().map(|row| sampled(row).count() * width);
        let fits =
            |columns: &Columns| columns.iter().all(|it| it.len() == lengths().sum::<usize>());
        let reporter = self.ranks_of(microbatch, |info| info.reports_outputs)[0];
        let columns = self.group.receive(reporter, |report| match report {
            Report::Outputs(columns) => Some(columns).filter(fits),
            _ => None,
        })?;
        let [mut first, mut second] = columns.map(Vec::into_iter);
        let row = |len| TokenValues {
            log_probs: first.by_ref().take(len).collect(),
            entropies: second.by_ref().take(len).collect(),
        };
        Ok(lengths().map(row).collect())
    }

    /// The head's two outputs for each row.
    fn forward(
        &mut self,
        query: Query,
        head: Head,
        width: usize,
    ) -> Result<Vec<TokenValues>, Failure> {
        let runs = self.deal(query, |batches| Order::Score { batches, head })?;
        let mut outputs = Vec::with_capacity(query.rows.len());
        for (index, run) in runs.into_iter().enumerate() {
            outputs.extend(self.outputs(index, &query.rows[run], width)?);
        }
        for rank in 0..self.infos.len() {
            self.group.receive(rank, |report| matches!(report, Report::Done(())).then_some(()))?;
        }
        Ok(outputs)
    }
}

fn distribution(query: Query) -> Head {
    Head::Distribution { width: query.width(), temperature: query.temperature }
}

impl Engine for Passes<'_> {
    fn score(&mut self, query: Query, take: OnOutputs<()>) -> Result<(), Failure> {
        take(0..query.rows.len(), self.forward(query, distribution(query), query.width())?)
    }

    fn likeliest(
        &mut self,
        rows: &[&Sequence],
        width: usize,
        ids: usize,
    ) -> Result<Vec<Likeliest>, Failure> {
        let query = Query { rows, choices: None, temperature: 1.0 };
        let ranked = |TokenValues { log_probs: ids, entropies: logits }| Likeliest {
            ids: ids.into_iter().map(|id| id as u32).collect(),
            logits,
        };
        let outputs = self.forward(query, Head::Likeliest { width, ids }, width)?;
        Ok(outputs.into_iter().map(ranked).collect())
    }

    fn train(
        &mut self,
        query: Query,
        loss: OnOutputs<Vec<TokenValues>>,
        settings: &AdamWSettings,
    ) -> Result<f64, Failure> {
        let (head, adamw) = (distribution(query), *settings);
        let runs = self.deal(query, |batches| Order::Train { batches, head, adamw })?;
        for (index, run) in runs.into_iter().enumerate() {
            let outputs = self.outputs(index, &query.rows[run.clone()], query.width())?;
            let mut columns = Columns::default();
            for row in loss(run, outputs).inspect_err(|_| self.group.end())? {
                columns[0].extend(row.log_probs);
                columns[1].extend(row.entropies);
            }
            for rank in self.ranks_of(index, |info| info.needs_gradients) {
                self.group.send(rank, &Order::Gradients { columns: &columns })?;
            }
        }
        // Every rank reports the norm of the whole gradient, and each report must be read.
        let norm = |report| if let Report::Norm(norm) = report { Some(norm) } else { None };
        (0..self.infos.len()).try_fold(0.0, |_, rank| self.group.receive(rank, norm))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_replica_gets_as_many_microbatches_and_no_pair_is_parted() {
        assert_eq!(split(&[5, 5, 5, 5], padded, 1, 100, 2), [0..2, 2..4]);
        assert_eq!(split(&[2, 9, 2, 30, 2], padded, 1, 20, 2), [0..2, 2..3, 3..4, 4..5]);
        assert_eq!(split(&[2, 9, 2, 30, 2, 2], padded, 2, 20, 2), [0..2, 2..4, 4..6, 6..6]);
        assert_eq!(split(&[2, 9, 2, 30, 2], packed, 1, 20, 2), [0..3, 3..4, 4..5, 5..5]);
        assert_eq!(split(&[], padded, 1, 20, 2), [0..0, 0..0]);
    }
}
