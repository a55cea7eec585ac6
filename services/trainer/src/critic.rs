//! The critic: its values for a step's groups, and its updates.

use reroll_algorithms::{self as algorithms, CriticRow, RowIndex};
use reroll_config::{Config, ModelRole};
use reroll_model::{ActiveRole, AdamW, Role, Weights};
use reroll_protocol::{Failure, Inputs, Metrics, OptimizerStep, Sequence, Step};

use crate::built_in::{Purpose, activate};
use crate::{data::StepData, microbatch, step::adamw_settings};

/// Loads the untrained critic, if the run has one.
pub fn initial(inputs: &Inputs) -> Result<Option<Role>, Failure> {
    let Some(source) = &inputs.critic else { return Ok(None) };
    source.verify(|_| true)?;
    reroll_model::check_critic(&source.folder, &inputs.model.folder)?;
    let weights = Weights::read_critic(&source.folder)?;
    let optimizer = AdamW::new(&weights)?;
    Ok(Some(Role::trained(weights, optimizer)))
}

/// Each row's values. `check` is asked before each forward pass.
pub fn values(
    critic: &mut Role,
    config: &Config,
    rows: &[&Sequence],
    check: impl Fn() -> Result<(), Failure>,
) -> Result<Vec<Vec<f32>>, Failure> {
    let model = activate(critic, config, ModelRole::Critic, Purpose::Scoring)?;
    let mut values = Vec::with_capacity(rows.len());
    for run in microbatch::runs(config, rows) {
        check()?;
        let rows = &rows[run];
        values.extend(microbatch::join(rows, model.values(&microbatch::turns(rows))?.iter()));
    }
    Ok(values)
}

/// Makes one pass over the step's rows. The optimizer's count of updates is the position in the
/// learning-rate schedule.
pub fn train(
    critic: &mut Role,
    config: &Config,
    data: &StepData,
    step: Step,
) -> Result<Metrics, Failure> {
    let before = OptimizerStep(critic.updates());
    let mut plan = data.minibatches(|sizes| algorithms::critic_minibatch_plan(config, step, sizes));
    plan.retain(|rows| rows.iter().any(|&at| data.row(at).outcome.kept));
    let updates = data.updates(config, config.critic_rows_per_update());

    let mut model = activate(critic, config, ModelRole::Critic, Purpose::Training)?;
    let (mut metrics, mut norms) = (Metrics::new(), Vec::new());
    for (update, rows) in plan.iter().enumerate() {
        accumulate(&mut model, config, data, rows, &mut metrics)?;
        let rate = algorithms::critic_learning_rate(config, step, before, (update, updates));
        let settings = adamw_settings(config, &config.critic.training_args, rate);
        norms.push(model.update(&settings)?);
    }
    drop(model);

    norms.retain(|norm| norm.is_finite());
    metrics.values_mut().for_each(|sum| *sum /= plan.len() as f64);
    let after = OptimizerStep(critic.updates());
    let next_rate = algorithms::critic_learning_rate(config, step.next(), after, (0, updates));
    let own = [
        ("critic/lr", next_rate),
        ("critic/grad_norm", norms.iter().sum::<f64>() / norms.len() as f64),
        ("critic/skipped_updates", (plan.len() - norms.len()) as f64),
    ];
    metrics.extend(own.map(|(name, value)| (name.to_owned(), value)));
    metrics.retain(|_, value| value.is_finite());
    Ok(metrics)
}

/// Adds up the gradient and the metrics of one mini-batch. Masked rows add 0, so they are not run.
fn accumulate(
    model: &mut ActiveRole,
    config: &Config,
    data: &StepData,
    rows: &[RowIndex],
    metrics: &mut Metrics,
) -> Result<(), Failure> {
    let kept: Vec<_> = rows.iter().map(|&at| data.row(at)).filter(|row| row.outcome.kept).collect();
    let tokens: Vec<_> = kept.iter().map(|row| &row.sequence).collect();
    for run in microbatch::runs(config, &tokens) {
        let sequences = &tokens[run.clone()];
        model.backpropagate_values(&microbatch::turns(sequences), |outputs| {
            let mut gradients = Vec::with_capacity(outputs.len());
            for (data, values) in kept[run].iter().zip(&microbatch::join(sequences, outputs.iter()))
            {
                let (old_values, returns) = data.values_and_returns()?;
                let row = CriticRow { values, old_values, returns };
                let loss = algorithms::critic_loss(config.loss_plan(), row, rows.len())?;
                for (name, share) in loss.metrics {
                    *metrics.entry(name).or_default() += share;
                }
                gradients.extend(microbatch::cut(&data.sequence, 1, &loss.gradient));
            }
            Ok::<_, Failure>(gradients)
        })?;
    }
    Ok(())
}
