//! The critic: its values for a step's groups, and its updates.

use reroll_algorithms::{self as algorithms, CriticRow, RowIndex};
use reroll_config::{Config, ModelRole};
use reroll_model::{AdamW, Role, Row, Turn, Weights};
use reroll_protocol::{Failure, Inputs, Metrics, OptimizerStep, Step};

use crate::microbatch;
use crate::step::{StepData, adamw_settings};

pub struct CriticState {
    /// Its count of updates is the schedule's position.
    pub role: Role,
}

impl CriticState {
    /// None for a run without a critic.
    pub fn initial(inputs: &Inputs) -> Result<Option<Self>, Failure> {
        let Some(source) = &inputs.critic else { return Ok(None) };
        source.verify(|_| true)?;
        reroll_model::check_critic(&source.folder, &inputs.model.folder)?;
        let weights = Weights::read_critic(&source.folder)?;
        let optimizer = AdamW::new(&weights)?;
        Ok(Some(Self { role: Role::trained(weights, optimizer) }))
    }

    /// Each row's values. `check` is asked before each forward pass.
    pub fn values(
        &mut self,
        config: &Config,
        rows: &[Row],
        check: impl Fn() -> Result<(), Failure>,
    ) -> Result<Vec<Vec<f32>>, Failure> {
        let model = microbatch::scoring_turn(&mut self.role, config, ModelRole::Critic)?;
        let mut values = Vec::with_capacity(rows.len());
        for run in microbatch::split(config, rows) {
            check()?;
            values.extend(model.values(&rows[run])?);
        }
        Ok(values)
    }

    /// Makes one pass over the step's rows.
    pub fn train(
        &mut self,
        config: &Config,
        data: &StepData,
        step: Step,
    ) -> Result<Metrics, Failure> {
        let before = OptimizerStep(self.role.updates());
        let mut plan = algorithms::critic_minibatch_plan(config, step, &data.group_sizes());
        plan.retain(|rows| rows.iter().any(|&at| data.is_kept(at)));

        let mut model = microbatch::training_turn(&mut self.role, config, ModelRole::Critic)?;
        let (mut metrics, mut norms) = (Metrics::new(), Vec::new());
        for (update, rows) in plan.iter().enumerate() {
            Self::accumulate(&mut model, config, data, rows, &mut metrics)?;
            let rate = algorithms::critic_learning_rate(config, step, before, update);
            let settings = adamw_settings(config, &config.critic.training_args, rate);
            norms.push(model.update(&settings)?);
        }
        drop(model);

        norms.retain(|norm| norm.is_finite());
        metrics.values_mut().for_each(|sum| *sum /= plan.len() as f64);
        let after = OptimizerStep(self.role.updates());
        let own = [
            ("critic/lr", algorithms::critic_learning_rate(config, step.next(), after, 0)),
            ("critic/grad_norm", norms.iter().sum::<f64>() / norms.len() as f64),
            ("critic/skipped_updates", (plan.len() - norms.len()) as f64),
        ];
        metrics.extend(own.map(|(name, value)| (name.to_owned(), value)));
        metrics.retain(|_, value| value.is_finite());
        Ok(metrics)
    }

    /// Adds up the gradient and the metrics of one mini-batch. Masked rows add 0, so they are not run.
    fn accumulate(
        model: &mut Turn,
        config: &Config,
        data: &StepData,
        rows: &[RowIndex],
        metrics: &mut Metrics,
    ) -> Result<(), Failure> {
        let kept: Vec<_> = rows.iter().copied().filter(|&at| data.is_kept(at)).collect();
        let tokens: Vec<_> = kept.iter().map(|&at| data.tokens(at)).collect();
        for run in microbatch::split(config, &tokens) {
            model.backpropagate_values(&tokens[run.clone()], |outputs| {
                let mut gradients = Vec::with_capacity(run.len());
                for (&at, values) in kept[run].iter().zip(outputs) {
                    let (old_values, returns) = data.values_and_returns(at)?;
                    let row = CriticRow { values, old_values, returns };
                    let loss = algorithms::critic_loss(config, row, rows.len())?;
                    for (name, share) in loss.metrics {
                        *metrics.entry(name).or_default() += share;
                    }
                    gradients.push(loss.gradient);
                }
                Ok::<_, Failure>(gradients)
            })?;
        }
        Ok(())
    }
}
