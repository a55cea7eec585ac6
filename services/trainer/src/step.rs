//! One step of training: the updates that a logged batch gives.

use std::{collections::BTreeSet, ops::Range};

use reroll_algorithms::{self as algorithms, LossMetrics, Minibatch, RowIndex};
use reroll_config::{Config, TrainingArgs};
use reroll_model::{AdamWSettings, TokenValues};
use reroll_protocol::{Failure, Metrics, OptimizerStep, Step};

use crate::data::StepData;
use crate::engine::{Engine, Query};

const ADAM_EPSILON: f64 = 1e-8;

/// The log-probs that probability ratios are taken against.
enum Old {
    /// With a single update, the pass that trains computes them anyway.
    Current,
    /// Responses came from an earlier policy, and the ratio corrects for that.
    Sampled,
    /// By group and row, from before the step's first update.
    Recomputed(Vec<Vec<Vec<f32>>>),
}

pub struct Learner<'a> {
    pub config: &'a Config,
    pub model: Box<dyn Engine + 'a>,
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
        // When the masks drop every row, momentum and decay alone must not move the weights.
        let any_kept = data.rows().any(|row| row.outcome.kept);
        let epochs =
            0..if any_kept && step.0 >= config.critic_warmup { config.ppo_epochs } else { 0 };
        let plan: Vec<_> = epochs
            .flat_map(|epoch| {
                data.minibatches(|sizes| algorithms::minibatch_plan(config, step, epoch, sizes))
            })
            .collect();
        let updates = data.updates(config, config.rows_per_update()) * config.ppo_epochs;
        let old = self.old_log_probs(data, plan.len())?;

        let (mut losses, mut norms, mut rerouted) = (LossMetrics::default(), Vec::new(), None);
        for (update, rows) in plan.iter().enumerate() {
            let rate = algorithms::learning_rate(config, step, before, (update, updates));
            let settings = adamw_settings(config, &config.actor_train.training_args, rate);
            let (norm, share) =
                self.update((data, &old), rows, update == 0, &settings, &mut losses)?;
            norms.push(norm);
            // Later updates route with weights that have moved.
            rerouted = if update == 0 { share } else { rerouted };
        }
        optimizer_step.0 += plan.len() as u64;

        norms.retain(|norm| norm.is_finite());
        let mut metrics = losses.to_metrics();
        let next_rate =
            algorithms::learning_rate(config, step.next(), *optimizer_step, (0, updates));
        metrics.insert("actor/lr".into(), next_rate);
        metrics.insert("actor/backward_steps".into(), plan.len() as f64);
        metrics.insert("actor/skipped_updates".into(), (plan.len() - norms.len()) as f64);
        metrics.extend(rerouted.map(|share| ("actor/routing_mismatch".into(), share)));
        if !norms.is_empty() {
            metrics.insert(
                "actor_train/grad_norm".into(),
                norms.iter().sum::<f64>() / norms.len() as f64,
            );
        }
        Ok(metrics)
    }

    fn old_log_probs(&mut self, data: &StepData, updates: usize) -> Result<Old, Failure> {
        if self.config.staleness() > 0 {
            return Ok(Old::Sampled);
        }
        if updates <= 1 {
            return Ok(Old::Current);
        }
        let rows: Vec<_> = data.rows().map(|row| &row.sequence).collect();
        let mut all = self.model.log_probs(Query::of(self.config, &rows), &|| Ok(()))?.into_iter();
        let groups = data.group_sizes().into_iter().map(|size| all.by_ref().take(size).collect());
        Ok(Old::Recomputed(groups.collect()))
    }

    /// Trains on one mini-batch, and returns its gradient's norm before clipping. With experts, it also
    /// returns the share of tokens that went through others than they did in the sampler.
    fn update(
        &mut self,
        (data, old): (&StepData, &Old),
        rows: &[RowIndex],
        is_first: bool,
        settings: &AdamWSettings,
        losses: &mut LossMetrics,
    ) -> Result<(f64, Option<f64>), Failure> {
        let config = self.config;
        let loss_row = |&at: &RowIndex| {
            data.row(at).for_loss(match old {
                Old::Current => None,
                Old::Sampled => Some(&data.row(at).sampler_log_probs),
                Old::Recomputed(groups) => Some(&groups[at.group][at.response]),
            })
        };
        let mut minibatch =
            Minibatch::new(config.loss_plan(), rows.iter().map(loss_row).collect())?;
        let mut needed = rows_to_compute(config, &minibatch, rows);
        if is_first && needed.is_empty() {
            // Every step measures its entropy, and its gap from the sampler, on at least one row.
            needed.extend(rows.iter().position(|&at| data.row(at).outcome.kept));
        }
        let tokens: Vec<_> = needed.iter().map(|&index| &data.row(rows[index]).sequence).collect();
        let mut loss = |run: Range<usize>, outputs: Vec<TokenValues>| {
            let gradient = |(&index, TokenValues { log_probs, entropies })| {
                let loss = minibatch.row_loss(index, &log_probs, Some(&entropies))?;
                let entropies = loss.entropy_gradient.unwrap_or_else(|| vec![0.0; entropies.len()]);
                Ok(TokenValues { log_probs: loss.log_prob_gradient, entropies })
            };
            needed[run].iter().zip(outputs).map(gradient).collect()
        };
        let norm = self.model.train(Query::of(config, &tokens), &mut loss, settings)?;
        minibatch.finish(losses)?;
        let sampled =
            Vec::from_iter(needed.iter().flat_map(|&it| &data.row(rows[it]).sampler_routes));
        let trained = self.model.routes();
        let differing = sampled.iter().zip(trained).filter(|(a, b)| **a != *b).count();
        let is_known = !trained.is_empty() && trained.len() == sampled.len();
        Ok((norm, is_known.then(|| differing as f64 / trained.len() as f64)))
    }
}

/// The indices of the `rows` to run. Groups whose gradient must be zero are left out.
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
        max_grad_norm: if config.max_grad_norm > 0.0 {
            config.max_grad_norm
        } else {
            f64::INFINITY
        },
    }
}
