//! One step of training: the updates that a logged batch gives.

use std::collections::BTreeSet;

use reroll_algorithms::{self as algorithms, LossMetrics, Minibatch, RowIndex};
use reroll_config::{Config, TrainingArgs};
use reroll_model::{AdamWSettings, Row, TokenValues, Turn};
use reroll_protocol::{Batch, BatchRow, Digest, Failure, Group, Job, LogProbs, Metrics};
use reroll_protocol::{OptimizerStep, Step};

use crate::microbatch;

const ADAM_EPSILON: f64 = 1e-8;

/// A batch with the blobs that it names.
pub struct StepData {
    groups: Vec<GroupData>,
}

struct GroupData {
    group: Group,
    outcomes: Vec<BatchRow>,
    reference: Option<LogProbs>,
    /// The critic's logged values, and its returns.
    critic: Option<(LogProbs, Vec<Vec<f32>>)>,
}

impl StepData {
    pub fn fetch(job: &Job<'_>, batch: Digest) -> Result<Self, Failure> {
        let mut groups = Vec::new();
        for entry in job.get::<Batch>(batch)?.groups {
            let group: Group = job.get(entry.group)?;
            let reference: Option<LogProbs> =
                entry.reference.map(|blob| job.get(blob)).transpose()?;
            let size = group.responses.len();
            if entry.rows.len() != size
                || reference.as_ref().is_some_and(|rows| rows.0.len() != size)
            {
                let group = entry.group;
                return Err(Failure::fatal(format!(
                    "batch {batch} does not fit the responses in {group}"
                )));
            }
            let critic = entry
                .critic
                .map(|targets| job.get(targets.values).map(|values| (values, targets.returns)));
            groups.push(GroupData {
                group,
                outcomes: entry.rows,
                reference,
                critic: critic.transpose()?,
            });
        }
        Ok(Self { groups })
    }

    pub fn group_sizes(&self) -> Vec<usize> {
        self.groups.iter().map(|group| group.outcomes.len()).collect()
    }

    pub fn is_kept(&self, at: RowIndex) -> bool {
        self.groups[at.group].outcomes[at.response].kept
    }

    pub fn values_and_returns(&self, at: RowIndex) -> Result<(&[f32], &[f32]), Failure> {
        let lists = self.groups[at.group].critic.as_ref().and_then(|(values, returns)| {
            Some((&values.0.get(at.response)?[..], &returns.get(at.response)?[..]))
        });
        lists.ok_or_else(|| {
            Failure::fatal(format!("group {} of the batch has no targets for the critic", at.group))
        })
    }

    pub fn tokens(&self, at: RowIndex) -> Row<'_> {
        let group = &self.groups[at.group].group;
        Row { prompt: &group.prompt.ids, response: &group.responses[at.response].ids }
    }

    fn loss_row<'a>(
        &'a self,
        config: &Config,
        at: RowIndex,
        old: &'a Old,
    ) -> Result<algorithms::Row<'a>, Failure> {
        let GroupData { group, outcomes, reference, .. } = &self.groups[at.group];
        let response = &group.responses[at.response];
        Ok(algorithms::Row {
            old_log_probs: match old {
                Old::Current => None,
                Old::Sampled => Some(&response.log_probs),
                Old::Recomputed(groups) => Some(&groups[at.group][at.response]),
            },
            reference_log_probs: reference.as_ref().map(|rows| &rows.0[at.response][..]),
            ..algorithms::Row::new(config, &group.prompt, response, &outcomes[at.response])?
        })
    }
}

/// The log-probs that probability ratios are taken against.
enum Old {
    /// With a single update, the pass that trains computes them anyway.
    Current,
    /// Responses came from an earlier policy, and the ratio corrects for that.
    Sampled,
    /// By group and response, from before the step's first update.
    Recomputed(Vec<Vec<Vec<f32>>>),
}

pub struct Learner<'a> {
    pub config: &'a Config,
    pub model: Turn<'a>,
}

impl Learner<'_> {
    /// Makes the step's updates, and adds their number to `optimizer_step`.
    pub fn train(
        &mut self,
        data: &StepData,
        step: Step,
        optimizer_step: &mut OptimizerStep,
    ) -> Result<Metrics, Failure> {
        let (config, before) = (self.config, *optimizer_step);
        let sizes = data.group_sizes();
        // When the masks drop every row, momentum and decay alone must not move the weights.
        let any_kept = data.groups.iter().flat_map(|group| &group.outcomes).any(|row| row.kept);
        let epochs =
            0..if any_kept && step.0 >= config.critic_warmup { config.ppo_epochs } else { 0 };
        let plan: Vec<_> = epochs
            .flat_map(|epoch| algorithms::minibatch_plan(config, step, epoch, &sizes))
            .collect();
        let old = self.old_log_probs(data, plan.len())?;

        let (mut losses, mut norms) = (LossMetrics::default(), Vec::new());
        for (update, rows) in plan.iter().enumerate() {
            self.accumulate(data, rows, &old, update == 0)?.finish(&mut losses)?;
            norms.push(self.update(algorithms::learning_rate(config, step, before, update))?);
        }
        optimizer_step.0 += plan.len() as u64;

        norms.retain(|norm| norm.is_finite());
        let mut metrics = losses.to_metrics();
        let next_rate = algorithms::learning_rate(config, step.next(), *optimizer_step, 0);
        metrics.insert("actor/lr".into(), next_rate);
        metrics.insert("actor/backward_steps".into(), plan.len() as f64);
        metrics.insert("actor/skipped_updates".into(), (plan.len() - norms.len()) as f64);
        if !norms.is_empty() {
            metrics.insert(
                "actor_train/grad_norm".into(),
                norms.iter().sum::<f64>() / norms.len() as f64,
            );
        }
        Ok(metrics)
    }

    fn old_log_probs(&self, data: &StepData, updates: usize) -> Result<Old, Failure> {
        if self.config.staleness() > 0 {
            return Ok(Old::Sampled);
        }
        if updates <= 1 {
            return Ok(Old::Current);
        }
        let rows: Vec<_> = data.groups.iter().flat_map(|entry| crate::rows(&entry.group)).collect();
        let mut all =
            microbatch::log_probs(&self.model, self.config, &rows, || Ok(()))?.into_iter();
        let groups =
            data.groups.iter().map(|entry| all.by_ref().take(entry.outcomes.len()).collect());
        Ok(Old::Recomputed(groups.collect()))
    }

    /// Adds up the gradient of one mini-batch's loss.
    fn accumulate<'a>(
        &mut self,
        data: &'a StepData,
        rows: &[RowIndex],
        old: &'a Old,
        is_first: bool,
    ) -> Result<Minibatch<'a>, Failure>
    where
        Self: 'a,
    {
        let config = self.config;
        let loss_rows = rows.iter().map(|&at| data.loss_row(config, at, old));
        let mut minibatch = Minibatch::new(config, loss_rows.collect::<Result<_, _>>()?)?;
        let mut needed = rows_to_compute(config, &minibatch, rows);
        if is_first && needed.is_empty() {
            // Every step measures its entropy, and its gap from the sampler, on at least one row.
            needed.extend(rows.iter().position(|&at| data.is_kept(at)));
        }
        let tokens: Vec<_> = needed.iter().map(|&index| data.tokens(rows[index])).collect();
        let temperature = config.log_prob_temperature() as f32;
        for run in microbatch::split(config, &tokens) {
            self.model.backpropagate(&tokens[run.clone()], temperature, |outputs| {
                let mut gradients = Vec::with_capacity(run.len());
                for (&index, output) in needed[run].iter().zip(outputs) {
                    let loss =
                        minibatch.row_loss(index, &output.log_probs, Some(&output.entropies))?;
                    let entropies =
                        loss.entropy_gradient.unwrap_or_else(|| vec![0.0; output.entropies.len()]);
                    gradients.push(TokenValues { log_probs: loss.log_prob_gradient, entropies });
                }
                Ok::<_, Failure>(gradients)
            })?;
        }
        Ok(minibatch)
    }

    /// Applies the gradient, and returns its norm before clipping.
    fn update(&mut self, learning_rate: f64) -> Result<f64, Failure> {
        let args = &self.config.actor_train.training_args;
        let settings = adamw_settings(self.config, args, learning_rate);
        Ok(self.model.update(&settings)?)
    }
}

/// Indices into `rows`, but for the groups whose gradient is zero whatever the model says.
fn rows_to_compute(config: &Config, minibatch: &Minibatch, rows: &[RowIndex]) -> Vec<usize> {
    let is_needed =
        |&index: &usize| !config.skip_zero_gradient_groups || minibatch.needs_row(index);
    let groups: BTreeSet<_> =
        (0..rows.len()).filter(is_needed).map(|index| rows[index].group).collect();
    (0..rows.len()).filter(|&index| groups.contains(&rows[index].group)).collect()
}

pub fn adamw_settings(config: &Config, args: &TrainingArgs, learning_rate: f64) -> AdamWSettings {
    AdamWSettings {
        learning_rate,
        beta1: args.adam_beta1,
        beta2: args.adam_beta2,
        epsilon: ADAM_EPSILON,
        weight_decay: args.weight_decay,
        max_grad_norm: config.max_grad_norm,
    }
}
