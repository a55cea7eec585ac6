use super::{Case, cases, list, number};
use crate::loss::aggregate::Totals;
use crate::loss::correction::Correction;
use crate::loss::row::{difficulty_weight, sample_weights};
use crate::{CriticRow, LossMetrics, Minibatch, Row, critic_loss, learning_rate};
use reroll_config::{ActorWorker, Config};
use reroll_protocol::{Advantages, BatchRow, Metrics, OptimizerStep, Prompt, Step};
use serde_json::{Value, json};

/// Runs the case's rows as one mini-batch.
pub(super) fn check_loss(case: &Case, mut config: Config, outcomes: &[BatchRow]) {
    let mask = case.mask("mask");
    let log_probs = case.ragged("log_probs", &mask).unwrap();
    let inputs = ["infer_log_probs", "old_log_probs", "ref_log_probs", "entropy"];
    let [sampler, old, reference, entropies] = inputs.map(|name| case.ragged(name, &mask));
    fn at(lists: &Option<Vec<Vec<f32>>>, index: usize) -> Option<&[f32]> {
        lists.as_ref().map(|lists| lists[index].as_slice())
    }
    let segments = mask.segments();
    let row = |index: usize| Row {
        outcome: &outcomes[index],
        sampler_log_probs: at(&sampler, index).or(at(&old, index)).unwrap_or(&log_probs[index]),
        old_log_probs: at(&old, index),
        reference_log_probs: at(&reference, index),
        weight: 1.0,
        segments: &segments[index],
    };
    let mut rows: Vec<Row> = (0..outcomes.len()).map(row).collect();
    // ROLL normalised the weights within each micro-batch.
    for piece in rows.chunks_mut(number(&case.params["micro_batch_size"]) as usize) {
        let weights = sample_weights(config.loss_plan(), piece);
        piece.iter_mut().zip(weights).for_each(|(row, weight)| row.weight = weight);
    }
    config.loss.length_loss_weight = false;

    let mut minibatch = Minibatch::new(config.loss_plan(), rows).unwrap();
    let loss = |index| minibatch.row_loss(index, &log_probs[index], at(&entropies, index)).unwrap();
    let losses: Vec<_> = (0..outcomes.len()).map(loss).collect();
    let mut metrics = LossMetrics::default();
    minibatch.finish(&mut metrics).unwrap();

    case.expect("loss", losses.iter().map(|loss| loss.value).sum::<f64>());
    case.expect("grad_log_probs", mask.pad(losses.iter().map(|l| l.log_prob_gradient.clone())));
    if case.want.get("grad_entropy").is_some() {
        let gradients = losses.into_iter().zip(mask.lengths());
        let gradients =
            gradients.map(|(l, tokens)| l.entropy_gradient.unwrap_or(vec![0.0; tokens]));
        case.expect("grad_entropy", mask.pad(gradients));
    }
    if case.want.get("metrics").is_some() {
        case.expect_metrics(&metrics.to_metrics());
    }
}

fn check_policy_losses(function: &str, worker: ActorWorker) {
    for case in cases(function) {
        let mut config = case.config();
        config.actor_train.worker_cls = worker;
        if case.want.is_null() {
            assert!(
                Minibatch::new(config.loss_plan(), Vec::new()).is_err(),
                "{} is accepted",
                case.name
            );
            continue;
        }
        let advantages = case.ragged("advantages", &case.mask("mask")).unwrap();
        let kept_tokens = case.mask("final_mask").lengths();
        let outcome = |(index, advantages): (usize, Vec<f32>)| BatchRow {
            score: Some(case.inputs["scores"][index].as_f64().unwrap_or(0.0)),
            kept: kept_tokens[index] > 0,
            advantages: Advantages::PerToken(advantages),
        };
        let outcomes: Vec<_> = advantages.into_iter().enumerate().map(outcome).collect();
        check_loss(&case, config, &outcomes);
    }
}

#[test]
fn parity_ppo_loss() {
    check_policy_losses("ppo_loss", ActorWorker::Clipped);
}

#[test]
fn parity_pg_loss() {
    check_policy_losses("pg_loss", ActorWorker::PolicyGradient);
}

#[test]
fn parity_agg_loss() {
    for case in cases("agg_loss") {
        let (config, mask) = (case.config(), case.mask("mask"));
        let [tokens, rows] =
            ["total_tokens", "total_rows"].map(|x| number(&case.params[x]) as usize);
        let (mut loss, mut gradients) = (0.0, Vec::new());
        for (index, row) in case.ragged("loss", &mask).unwrap().iter().enumerate() {
            let sample_weight = case.inputs["weights"][index].as_f64().unwrap_or(1.0);
            let weight =
                sample_weight * Totals { tokens, rows }.token_weight(config.loss_plan(), row.len());
            loss += weight * f64::from(row.iter().sum::<f32>());
            gradients.push(vec![weight as f32; row.len()]);
        }
        case.expect("loss", loss);
        case.expect("grad_loss", mask.pad(gradients));
    }
}

#[test]
fn parity_sample_weights() {
    let outcome = BatchRow { score: Some(0.0), kept: true, advantages: Advantages::Uniform(0.0) };
    for case in cases("sample_weights") {
        let config = case.config();
        let zeros = |tokens| vec![0.0; tokens];
        let responses: Vec<_> = case.mask("mask").lengths().into_iter().map(zeros).collect();
        let row = |(index, sampler_log_probs): (usize, _)| {
            let mut prompt = Prompt::default();
            prompt.columns.insert("difficulty".into(), case.inputs["difficulty"][index].clone());
            Row {
                outcome: &outcome,
                sampler_log_probs,
                old_log_probs: None,
                reference_log_probs: None,
                weight: difficulty_weight(config.loss_plan(), &prompt).unwrap(),
                segments: &[],
            }
        };
        let rows: Vec<_> = responses.iter().map(Vec::as_slice).enumerate().map(row).collect();
        case.expect("weights", sample_weights(config.loss_plan(), &rows));
    }
}

#[test]
fn parity_train_infer() {
    for case in cases("train_infer") {
        let settings = serde_json::from_value(case.params.clone()).unwrap();
        let mask = case.mask("mask");
        let [old, sampler] =
            ["old_log_probs", "infer_log_probs"].map(|x| case.ragged(x, &mask).unwrap());
        let (mut weights, mut keep) = (Vec::new(), Vec::new());
        for (index, segments) in mask.segments().into_iter().enumerate() {
            let correction = Correction::new(&settings, &old[index], &sampler[index], &segments);
            weights.push(correction.weights.iter().map(|&weight| weight as f32).collect());
            keep.push(correction.keep.iter().map(|&keep| u8::from(keep).into()).collect());
        }
        case.expect("weight", mask.pad(weights));
        case.expect("keep", mask.pad(keep));
    }
}

#[test]
fn parity_critic_loss() {
    for mut case in cases("critic_loss") {
        let (config, mask) = (case.config(), case.mask("mask"));
        let [values, old, returns] =
            ["values", "old_values", "returns"].map(|x| case.ragged(x, &mask).unwrap());
        let (mut loss, mut gradients, mut metrics) = (0.0, Vec::new(), Metrics::new());
        for index in 0..values.len() {
            let row = CriticRow {
                values: &values[index],
                old_values: &old[index],
                returns: &returns[index],
            };
            let share = critic_loss(config.loss_plan(), row, values.len()).unwrap();
            loss += share.value;
            gradients.push(share.gradient);
            share.metrics.into_iter().for_each(|(name, x)| *metrics.entry(name).or_default() += x);
        }
        if config.loss.value_clip.is_none() {
            // Nothing is clipped, but ROLL logs the squared error under this name.
            case.want["metrics"]["critic/clipfrac"] = json!(0.0);
        }
        case.expect("loss", loss);
        case.expect("grad_values", mask.pad(gradients));
        case.expect_metrics(&metrics);
    }
}

#[test]
fn parity_lr_schedule() {
    for case in cases("lr_schedule") {
        let mut config = case.config();
        config.actor_train.training_args = serde_json::from_value(case.params.clone()).unwrap();
        config.actor_train.device_mapping = (0..number(&case.params["dp_size"]) as u32).collect();
        let per_step = config.updates_per_step();
        case.expect("total_steps", config.max_steps * per_step as u64);
        let rate = |index: usize| {
            let (step, update) = (index / per_step, index % per_step);
            learning_rate(
                &config,
                Step(step as u64),
                OptimizerStep((index - update) as u64),
                (update, per_step),
            )
        };
        case.expect("lr", (0..list(&case.want["lr"]).count()).map(rate).collect::<Value>());
    }
}
