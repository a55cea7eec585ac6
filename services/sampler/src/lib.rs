//! The sampler service: data sets in, tokenized prompts out, stratified by domain.

mod columns;
mod dataset;
mod episodes;
mod files;
mod formats;
mod index_cache;
mod inspect;
mod loose;
mod order;
mod progress;
mod recipe;
mod records;
mod rows;
mod splits;

use std::collections::{BTreeSet, VecDeque};

use rayon::prelude::*;
use reroll_protocol::{
    Assignment, Cursors, Digest, Event, Failure, GroupRef, Job, Prompts, Service, Shard, Split,
    Task, shard_size,
};

pub use dataset::RowCheck;
use dataset::{Dataset, Source};
pub use files::{absent_data, problem_files, template_files, train_files, validation_files};
pub use inspect::{DomainSample, count_records, inspect, sample_domains, validates_on};
pub use loose::read_responses;

/// Both splits of two runs, since runs may share a worker.
const CACHED_DATASETS: usize = 4;

/// Serves [`Task::Sample`] and [`Task::Read`].
#[derive(Default)]
pub struct SamplerService {
    /// The most recently used comes first.
    datasets: VecDeque<(Digest, Dataset)>,
    problems: episodes::Problems,
}

impl SamplerService {
    fn dataset(&mut self, assignment: &Assignment, split: Split) -> Result<&Dataset, Failure> {
        let source =
            Source::new(assignment.config(), assignment.inputs(), split, assignment.started_ms);
        let key = source.key();
        let position = self.datasets.iter().position(|(cached, _)| *cached == key);
        let entry = match position.and_then(|position| self.datasets.remove(position)) {
            Some(entry) => entry,
            None => (key, Dataset::load(&source, None)?),
        };
        self.datasets.push_front(entry);
        self.datasets.truncate(CACHED_DATASETS);
        Ok(&self.datasets[0].1)
    }

    /// Takes a shard's responses from its rows.
    fn records(
        &mut self,
        job: &Job<'_>,
        Shard { round, shard, prompts, policy }: Shard,
    ) -> Result<Event, Failure> {
        let recipe = &self.dataset(job.assignment, round.split)?.recipe;
        let (mut groups, mut tokens) = (Vec::new(), 0);
        for mut prompt in job.get::<Prompts>(prompts)?.0 {
            prompt.load_columns(job.blobs)?;
            let mut group = recipe.record(prompt).map_err(Failure::fatal)?.group;
            group.prompt.store_columns(job.blobs)?;
            tokens += group.responses.iter().map(|it| it.ids.len() as u64).sum::<u64>();
            let blob = job.put(&group)?;
            groups.push(GroupRef { index: group.prompt.index, domain: group.prompt.domain, blob });
        }
        Ok(Event::GroupsGenerated { round, shard, policy: policy.version, groups, tokens })
    }
}

impl Service for SamplerService {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        if let Task::Read(shard) = job.assignment.task {
            return Ok(vec![self.records(job, shard)?]);
        }
        let Task::Sample { round, cursors, refill, streaks } = &job.assignment.task else {
            return Err(job.misrouted());
        };
        let config = job.assignment.config();
        if config.plan().environments().is_some() {
            self.problems.load(config, job.assignment.inputs())?;
            let (cohorts, cursors) = self.problems.draw(config, round.split, cursors)?;
            let shards = cohorts.into_iter().map(|prompts| job.put(&Prompts(prompts)));
            let shards = shards.collect::<Result<_, _>>()?;
            return Ok(vec![Event::PromptsSampled {
                round: *round,
                shards,
                cursors,
                columns: Vec::new(),
                rows: Vec::new(),
            }]);
        }
        let dataset = self.dataset(job.assignment, round.split)?;
        job.check_cancelled()?;

        let ((rows, cursors), sampling) = match round.split {
            Split::Train => {
                let quotas = refill
                    .as_ref()
                    .map_or_else(|| config.domain_quotas(), |refill| refill.quotas.clone());
                (order::draw(dataset, config, quotas, (cursors, streaks))?, config.sampling())
            }
            Split::Validation => {
                ((dataset.rows.iter().collect(), Cursors::new()), config.val_sampling())
            }
        };
        let has_history = round.split == Split::Train && config.draws_by_history();
        let keys = rows.iter().filter(|_| has_history).map(|row| dataset.key(row)).collect();
        let mut prompts = dataset.prompts(&rows)?;
        let first_index = refill.as_ref().map_or(0, |refill| refill.first_index);
        prompts.iter_mut().for_each(|prompt| prompt.index += first_index);
        prompts.par_iter_mut().try_for_each(|prompt| prompt.store_columns(job.blobs))?;
        let columns = BTreeSet::from_iter(prompts.iter().filter_map(|it| it.stored_columns));
        let size = shard_size(config, prompts.len(), sampling.num_return_sequences);
        let shards = prompts
            .chunks(size)
            .map(|shard| job.put(&Prompts(shard.to_vec())))
            .collect::<Result<_, _>>()?;
        Ok(vec![Event::PromptsSampled {
            round: *round,
            shards,
            cursors,
            columns: Vec::from_iter(columns),
            rows: keys,
        }])
    }
}
