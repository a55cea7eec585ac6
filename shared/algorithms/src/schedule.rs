//! The learning rate of each optimizer update.

use reroll_config::{Config, LrScheduler, Plan, TrainingArgs};
use reroll_protocol::{OptimizerStep, Setup, Step};
use std::f64::consts::PI;

const POLYNOMIAL_END_RATE: f64 = 1e-7;
/// `inverse_sqrt` takes its time scale from the warm-up, and uses this one when there is none.
const INVERSE_SQRT_TIME_SCALE: f64 = 10_000.0;

/// The rate of update `update` (from 0) of `step`, given the updates made before that step.
///
/// The schedule ends after the updates already made plus those that `config` has left to make, so
/// a change of `max_steps` or of a batch size recomputes it from the current step.
/// The steps to come are taken to make as many `updates` as this one.
pub fn learning_rate(
    config: &Config,
    step: Step,
    before: OptimizerStep,
    (update, updates): (usize, usize),
) -> f64 {
    let steps_left = config.max_steps.saturating_sub(step.0.max(config.critic_warmup)) as f64;
    let left = steps_left * updates as f64;
    rate(&config.actor_train.training_args, before, left, update)
}

/// Like [`learning_rate`], with the critic's own settings and count of updates.
pub fn critic_learning_rate(
    config: &Config,
    step: Step,
    before: OptimizerStep,
    (update, updates): (usize, usize),
) -> f64 {
    let steps_left = config.max_steps.saturating_sub(step.0) as f64;
    let left = steps_left * updates as f64;
    rate(&config.critic.training_args, before, left, update)
}

/// The rate of `step` in an offline run, where a step is one update. DPO's schedule runs to
/// `max_steps` even if the epochs end sooner.
pub fn offline_learning_rate(setup: &Setup, step: Step) -> f64 {
    let config = &setup.config;
    let outlasts = matches!(config.plan(), Plan::Dpo(..)) && config.has_max_steps();
    let left = if outlasts { config.max_steps } else { setup.steps() }.saturating_sub(step.0);
    rate(&config.actor_train.training_args, OptimizerStep(step.0), left as f64, 0)
}

fn rate(args: &TrainingArgs, before: OptimizerStep, updates_left: f64, update: usize) -> f64 {
    let peak = args.learning_rate;
    let length = before.0 as f64 + updates_left;
    let position = before.0 as f64 + update as f64;
    let warmup = match args.warmup_steps {
        0 => (length * args.warmup_ratio).ceil(),
        steps => steps as f64,
    };
    let progress = ((position - warmup) / (length - warmup).max(1.0)).min(1.0);
    match args.lr_scheduler_type {
        LrScheduler::Constant => peak,
        _ if position < warmup => peak * position / warmup,
        LrScheduler::ConstantWithWarmup => peak,
        LrScheduler::Linear => peak * (1.0 - progress),
        LrScheduler::Cosine | LrScheduler::CosineWithRestarts => {
            peak * (1.0 + (PI * progress).cos()) / 2.0
        }
        LrScheduler::InverseSqrt => {
            let time_scale = if warmup > 0.0 { warmup } else { INVERSE_SQRT_TIME_SCALE };
            peak * (time_scale / (position - warmup + time_scale)).sqrt()
        }
        LrScheduler::Polynomial => {
            let end = POLYNOMIAL_END_RATE.min(peak);
            end + (peak - end) * (1.0 - progress)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_critic_has_its_own_schedule_and_the_policys_starts_after_the_warm_up() {
        let mut config = Config { max_steps: 10, rollout_batch_size: 16, ..Config::default() };
        (config.ppo_epochs, config.critic_warmup) = (3, 5);
        config.actor_train.training_args.learning_rate = 1.0;
        config.critic.training_args.learning_rate = 2.0;
        config.critic.training_args.per_device_train_batch_size = 4;
        assert_eq!(critic_learning_rate(&config, Step(2), OptimizerStep(8), (2, 4)), 2.0 * 0.75);
        for step in [0, 5] {
            assert_eq!(
                learning_rate(
                    &config,
                    Step(step),
                    OptimizerStep(0),
                    (3, config.updates_per_step())
                ),
                1.0 - 3.0 / 30.0
            );
        }
    }

    #[test]
    fn a_live_change_recomputes_the_schedule() {
        let mut config = Config { max_steps: 10, rollout_batch_size: 16, ..Config::default() };
        config.actor_train.training_args.learning_rate = 1.0;
        let rate = |config: &Config| {
            learning_rate(config, Step(5), OptimizerStep(10), (0, config.updates_per_step()))
        };
        assert_eq!(rate(&config), 1.0 - 10.0 / 20.0);
        config.max_steps = 20;
        assert_eq!(rate(&config), 1.0 - 10.0 / 40.0);
        config.rollout_batch_size = 80;
        assert_eq!(rate(&config), 1.0 - 10.0 / 160.0);
        config.max_steps = 3;
        assert_eq!(rate(&config), 0.0);
    }
}
