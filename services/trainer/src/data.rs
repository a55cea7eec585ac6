//! A logged batch, with the blobs that it names, as training rows.

use reroll_algorithms::{self as algorithms, RowIndex};
use reroll_config::Config;
use reroll_protocol::{Advantages, Batch, BatchGroup, BatchRow, Digest, Failure, Group, Job};
use reroll_protocol::{LogProbs, Sequence};

pub struct StepData {
    /// Each group's rows.
    groups: Vec<Vec<RowData>>,
    /// Each group's number of episodes, if an agent has played them. It decides how many rows one
    /// has, so an update then counts episodes, and takes all their rows.
    episodes: Option<Vec<usize>>,
}

/// One training row. Its per-token lists cover only the sampled tokens.
pub struct RowData {
    pub sequence: Sequence,
    pub outcome: BatchRow,
    pub sampler_log_probs: Vec<f32>,
    /// Empty unless the sampler has recorded them.
    pub sampler_routes: Vec<u32>,
    reference_log_probs: Option<Vec<f32>>,
    /// The critic's logged values, and its returns. Only a kept row has them.
    critic: Option<(Vec<f32>, Vec<f32>)>,
    turn_lengths: Vec<usize>,
    weight: f64,
}

impl StepData {
    pub fn fetch(job: &Job<'_>, config: &Config, batch: Digest) -> Result<Self, Failure> {
        let entries = job.get::<Batch>(batch)?.groups;
        let groups = entries.iter().map(|entry| rows(job, config, batch, entry));
        let episodes =
            config.plan().agent().map(|_| entries.iter().map(|it| it.rows.len()).collect());
        Ok(Self { groups: groups.collect::<Result<_, _>>()?, episodes })
    }

    /// The rows of each update, from a `plan` for groups of such sizes.
    pub fn minibatches(
        &self,
        plan: impl FnOnce(&[usize]) -> Vec<Vec<RowIndex>>,
    ) -> Vec<Vec<RowIndex>> {
        let Some(episodes) = &self.episodes else { return plan(&self.group_sizes()) };
        let rows_of = |episode: RowIndex| {
            let rows = (0..self.groups[episode.group].len())
                .map(move |response| RowIndex { response, ..episode });
            rows.filter(move |&at| self.row(at).sequence.response == episode.response)
        };
        let updates =
            plan(episodes).into_iter().map(|it| Vec::from_iter(it.into_iter().flat_map(rows_of)));
        updates.filter(|rows| !rows.is_empty()).collect()
    }

    pub fn group_sizes(&self) -> Vec<usize> {
        self.groups.iter().map(Vec::len).collect()
    }

    pub fn row(&self, at: RowIndex) -> &RowData {
        &self.groups[at.group][at.response]
    }

    pub fn rows(&self) -> impl Iterator<Item = &RowData> {
        self.groups.iter().flatten()
    }

    /// The updates in one pass over the rows, whether or not masks leave any to make.
    pub fn updates(&self, config: &Config, rows_per_update: usize) -> usize {
        let counted =
            self.episodes.as_ref().map_or_else(|| self.rows().count(), |it| it.iter().sum());
        algorithms::adjusted_row_count(config, counted).div_ceil(rows_per_update)
    }
}

pub fn fetch_groups(job: &Job<'_>, blobs: &[Digest]) -> Result<Vec<Group>, Failure> {
    blobs.iter().map(|&blob| job.get(blob)).collect()
}

fn rows(
    job: &Job<'_>,
    config: &Config,
    batch: Digest,
    entry: &BatchGroup,
) -> Result<Vec<RowData>, Failure> {
    let misfit =
        || Failure::fatal(format!("batch {batch} does not fit the responses in {}", entry.group));
    let mut group: Group = job.get(entry.group)?;
    if config.loss.difficulty_loss_weight {
        group.prompt.load_columns(job.blobs)?;
    }
    let lists = |blob: Option<Digest>| blob.map(|blob| job.get::<LogProbs>(blob)).transpose();
    let reference = lists(entry.reference)?;
    let values = lists(entry.critic.as_ref().map(|targets| targets.values))?;
    if entry.rows.len() != group.responses.len() {
        return Err(misfit());
    }
    let row = |sequence: Sequence| {
        let (response, whole) =
            (&group.responses[sequence.response], &entry.rows[sequence.response]);
        let part = |list: &Vec<f32>| {
            let fitting = Some(list).filter(|list| list.len() == response.ids.len());
            fitting.map(|list| list[sequence.sampled.clone()].to_vec()).ok_or_else(misfit)
        };
        let own = |lists: &[Vec<f32>]| part(lists.get(sequence.response).ok_or_else(misfit)?);
        let advantages = match &whole.advantages {
            Advantages::PerToken(advantages) => Advantages::PerToken(part(advantages)?),
            uniform => uniform.clone(),
        };
        let critic = match values.as_ref().zip(entry.critic.as_ref()).filter(|_| whole.kept) {
            Some((values, targets)) => Some((own(&values.0)?, own(&targets.returns)?)),
            None => None,
        };
        Ok(RowData {
            outcome: BatchRow { advantages, ..*whole },
            sampler_log_probs: part(&response.log_probs)?,
            sampler_routes: response
                .routes
                .get(sequence.sampled.clone())
                .unwrap_or_default()
                .to_vec(),
            reference_log_probs: reference.as_ref().map(|lists| own(&lists.0)).transpose()?,
            critic,
            turn_lengths: sequence.spans.iter().map(|span| span.len()).collect(),
            weight: algorithms::difficulty_weight(config.loss_plan(), &group.prompt)?,
            sequence,
        })
    };
    group.sequences().into_iter().map(row).collect()
}

impl RowData {
    pub fn values_and_returns(&self) -> Result<(&[f32], &[f32]), Failure> {
        let lists = self.critic.as_ref().map(|(values, returns)| (&values[..], &returns[..]));
        lists.ok_or_else(|| Failure::fatal("a group of the batch has no targets for the critic"))
    }

    pub fn for_loss<'a>(&'a self, old_log_probs: Option<&'a [f32]>) -> algorithms::Row<'a> {
        algorithms::Row {
            outcome: &self.outcome,
            sampler_log_probs: &self.sampler_log_probs,
            old_log_probs,
            reference_log_probs: self.reference_log_probs.as_deref(),
            weight: self.weight,
            segments: &self.turn_lengths,
        }
    }
}
