use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reroll_config::{ActorWorker, Config, ImportanceSampling, LossAggMode, PgVariant};
use reroll_config::{Granularity, TrainInferFilter};
use reroll_protocol::{Advantages, BatchRow, Prompt};

/// Everything about a row. Each list has an entry for every token.
#[derive(Clone, Debug)]
struct Sample {
    outcome: BatchRow,
    log_probs: Vec<f32>,
    entropies: Vec<f32>,
    old: Vec<f32>,
    sampler: Vec<f32>,
    reference: Vec<f32>,
}

impl Sample {
    /// All log-probs are -1, so every variant's token loss is plus or minus the advantage.
    fn on_policy(tokens: usize, advantage: f32) -> Self {
        let advantages = Advantages::Uniform(advantage);
        Self {
            outcome: BatchRow { score: Some(1.0), kept: true, advantages },
            log_probs: vec![-1.0; tokens],
            entropies: vec![1.0; tokens],
            old: vec![-1.0; tokens],
            sampler: vec![-1.0; tokens],
            reference: vec![-1.0; tokens],
        }
    }

    fn row(&self) -> Row<'_> {
        Row {
            segments: &[],
            outcome: &self.outcome,
            sampler_log_probs: &self.sampler,
            old_log_probs: Some(&self.old),
            reference_log_probs: Some(&self.reference),
            weight: 1.0,
        }
    }
}

fn minibatch<'a>(config: &'a Config, samples: &'a [Sample]) -> Minibatch<'a> {
    Minibatch::new(config.loss_plan(), samples.iter().map(Sample::row).collect()).unwrap()
}

fn losses(config: &Config, samples: &[Sample], order: impl Iterator<Item = usize>) -> Vec<RowLoss> {
    let mut minibatch = minibatch(config, samples);
    let loss = |i: usize| minibatch.row_loss(i, &samples[i].log_probs, Some(&samples[i].entropies));
    order.map(loss).map(Result::unwrap).collect()
}

fn total(config: &Config, samples: &[Sample]) -> f64 {
    losses(config, samples, 0..samples.len()).iter().map(|loss| loss.value).sum()
}

/// First those whose gradient is the derivative of their value. The rest stop some gradients.
fn variants() -> Vec<Config> {
    let base = Config { response_length: Some(8), prompt_length: 2, ..Config::default() };
    let mut configs = vec![base.clone(), {
        let mut config = base.clone();
        config.loss.importance_sampling = ImportanceSampling::Seq;
        config
    }];
    use PgVariant::*;
    configs.extend([Ppo, Vanilla, Kimi15, Tis, Topr, Cispo].map(|variant| {
        let mut config = base.clone();
        config.actor_train.worker_cls = ActorWorker::PolicyGradient;
        config.actor_train.pg_variant = Some(variant);
        config
    }));
    configs
}
const DIFFERENTIABLE_VARIANTS: usize = 5;

#[test]
fn case_8_token_mean_does_not_depend_on_the_micro_batch() {
    for (index, variant) in variants().into_iter().enumerate() {
        let sign = if index < 3 { -1.0 } else { 1.0 };
        let samples = [Sample::on_policy(2, sign), Sample::on_policy(8, sign * 0.5)];
        let mut config = variant;
        config.loss.loss_agg_mode = LossAggMode::TokenMean;
        for (micro_batch, accumulation) in [(1, 2), (2, 1)] {
            config.actor_train.training_args.per_device_train_batch_size = micro_batch;
            config.actor_train.training_args.gradient_accumulation_steps = accumulation;
            let losses = losses(&config, &samples, 0..2);
            assert!((losses[0].value + losses[1].value - 0.6).abs() < 1e-12, "variant {index}");
            assert_eq!(losses[0].log_prob_gradient, [-sign * 0.1; 2]);
            assert_eq!(losses[1].log_prob_gradient, [-sign * 0.05; 8]);
        }
    }
}

#[test]
fn without_loss_scale_the_gradient_shrinks_by_ranks_and_accumulation() {
    let mut config = Config::default();
    config.actor_train.apply_loss_scale = false;
    config.actor_train.device_mapping = vec![0, 1];
    config.actor_train.training_args.gradient_accumulation_steps = 4;
    assert_eq!(losses(&config, &[Sample::on_policy(1, 1.0)], 0..1)[0].log_prob_gradient, [-0.125]);
}

#[test]
fn metrics_are_averaged_over_updates_and_the_gap_is_the_first_one() {
    let (config, mut metrics) = (Config::default(), LossMetrics::default());
    let samples = [Sample::on_policy(2, -1.0)];
    for log_probs in [[-1.0, -1.0], [-1.0, -0.5]] {
        let mut minibatch = minibatch(&config, &samples);
        minibatch.row_loss(0, &log_probs, None).unwrap();
        minibatch.finish(&mut metrics).unwrap();
    }
    let metrics = metrics.to_metrics();
    assert!((metrics["actor/pg_loss"] - (3.0 + 0.5f64.exp()) / 4.0).abs() < 1e-12);
    assert_eq!(metrics["actor/ratio_max"], 0.5f64.exp());
    assert_eq!(metrics["actor/ppo_ratio_high_clipfrac"], 0.25);
    assert_eq!(metrics["actor/train_infer_gap_max"], 0.0);
}

#[test]
fn misuse_is_an_error() {
    let mut config = Config::default();
    config.loss.entropy_loss_coef = 0.1;
    config.loss.use_kl_loss = true;
    config.loss.kl_loss_coef = 0.1;
    let samples = [Sample::on_policy(2, 1.0), Sample::on_policy(2, 1.0)];
    let row = samples[0].row();
    assert!(
        Minibatch::new(config.loss_plan(), vec![Row { reference_log_probs: None, ..row }]).is_err()
    );
    assert!(
        Minibatch::new(config.loss_plan(), vec![Row { old_log_probs: Some(&[0.0]), ..row }])
            .is_err()
    );
    let (mut minibatch, two) = (minibatch(&config, &samples), [0.0; 2]);
    assert!(minibatch.row_loss(2, &two, Some(&two)).is_err());
    assert!(minibatch.row_loss(0, &[0.0], Some(&two)).is_err());
    assert!(minibatch.row_loss(0, &two, None).is_err());
    assert!(minibatch.row_loss(0, &two, Some(&two)).is_ok());
    assert!(minibatch.row_loss(0, &two, Some(&two)).unwrap_err().message.contains("twice"));
    assert!(minibatch.finish(&mut LossMetrics::default()).unwrap_err().message.contains("row 1"));
}

#[test]
fn difficulty_may_be_text_but_must_be_a_number() {
    let mut config = Config::default();
    config.loss.difficulty_loss_weight = true;
    let weight = |difficulty: &str| {
        let mut prompt = Prompt { row_id: "q7".into(), ..Prompt::default() };
        prompt.columns.insert("difficulty".into(), difficulty.into());
        difficulty_weight(config.loss_plan(), &prompt)
    };
    assert_eq!(weight(" 0.5"), Ok(1.25));
    assert!(weight("hard").unwrap_err().message.starts_with("row q7:"));
}

prop_compose! {
    fn configs(variants_used: usize)(
        variant in 0..variants_used,
        mode in 0..4_usize,
        granularity in 0..4_usize,
        on in any::<[bool; 6]>(),
    ) -> Config {
        use {Granularity::*, LossAggMode::*};
        let mut config = variants().swap_remove(variant);
config.loss.loss_agg_mode = [TokenMean, SeqMeanTokenSum, SeqMeanTokenMean, SeqMeanTokenSumNorm][mode];
config.loss.dual_clip_loss = on[0];
config.loss.use_kl_loss = on[1];
config.loss.kl_loss_coef = 0.3;
config.loss.entropy_loss_coef = if on[2] { 0.1 } else { 0.0 };
config.loss.length_loss_weight = on[3];
config.loss.rl_loss_coef = 0.7;
        let correction = &mut config.loss.train_infer_correction;
        correction.is_weight.enabled = on[4];
        correction.is_weight.weight_type = [Token, Segment, Geometric, Sequence][granularity];
        correction.is_weight.upper_bound = None;
        correction.filters.push(TrainInferFilter { enabled: on[5], ..TrainInferFilter::default() });
        config
    }
}

prop_compose! {
    /// Log-probs of one token differ by up to `spread`.
    fn sample(spread: f32)(
        tokens in prop::collection::vec(prop::array::uniform6(0.0..1.0_f32), 1..8),
        score in prop::option::weighted(0.9, -1.0..1.0),
        kept in prop::bool::weighted(0.8),
        advantage_scale in prop_oneof![1 => Just(0.0_f32), 4 => Just(4.0)],
    ) -> Sample {
        let column = |at: usize, scale: f32, shift: f32| -> Vec<f32> {
            tokens.iter().map(|token| (token[at] + shift) * scale).collect()
        };
        let advantages = Advantages::PerToken(column(0, advantage_scale, -0.5));
        let [log_probs, old, sampler, reference] = [1, 2, 3, 4].map(|at| column(at, -spread, 0.0));
        let outcome = BatchRow { score, kept: kept && score.is_some(), advantages };
        Sample { outcome, log_probs, old, sampler, reference, entropies: column(5, 3.0, 0.0) }
    }
}

fn samples(spread: f32) -> impl Strategy<Value = Vec<Sample>> {
    prop::collection::vec(sample(spread), 1..5)
}

/// Whether `gradient` lies between the slopes on either side of the value that `output` selects.
/// At a clip's edge those differ.
fn is_derivative(
    config: &Config,
    samples: &[Sample],
    output: impl Fn(&mut [Sample]) -> &mut f32,
    gradient: f32,
) -> bool {
    let [left, right] = [-1e-5, 1e-5].map(|step| {
        let mut moved = samples.to_vec();
        let before = *output(&mut moved);
        *output(&mut moved) += step;
        let step = f64::from(*output(&mut moved)) - f64::from(before);
        (total(config, &moved) - total(config, samples)) / step
    });
    let slack = 1e-5 + 1e-4 * left.abs();
    (left.min(right) - slack..=left.max(right) + slack).contains(&gradient.into())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn gradients_match_finite_differences(
        config in configs(DIFFERENTIABLE_VARIANTS),
        samples in samples(0.8),
    ) {
        for (row, loss) in losses(&config, &samples, 0..samples.len()).iter().enumerate() {
            for (at, &gradient) in loss.log_prob_gradient.iter().enumerate() {
                prop_assert!(is_derivative(&config, &samples, |s| &mut s[row].log_probs[at], gradient));
                let gradient = loss.entropy_gradient.as_ref().map_or(0.0, |gradient| gradient[at]);
                prop_assert!(is_derivative(&config, &samples, |s| &mut s[row].entropies[at], gradient));
            }
        }
    }

    #[test]
    fn a_rows_loss_does_not_depend_on_which_rows_run_with_it(
        config in configs(variants().len()),
        samples in samples(0.8),
    ) {
        let together = losses(&config, &samples, (0..samples.len()).rev());
        for (row, loss) in together.iter().rev().enumerate() {
            prop_assert_eq!(loss, &losses(&config, &samples, row..row + 1)[0]);
            if !minibatch(&config, &samples).needs_row(row) {
                let entropies = loss.entropy_gradient.iter().flatten();
                prop_assert!(loss.log_prob_gradient.iter().chain(entropies).all(|&g| g == 0.0));
                prop_assert_eq!(loss.value, 0.0);
            }
        }
    }

    #[test]
    fn a_failed_grader_changes_no_other_row(
        config in configs(variants().len()),
        mut samples in samples(0.8),
        mut failed in sample(0.8),
    ) {
        let rows = 0..samples.len();
        let before = losses(&config, &samples, rows.clone());
        (failed.outcome.score, failed.outcome.kept) = (None, false);
        samples.push(failed);
        prop_assert_eq!(before, losses(&config, &samples, rows));
    }

    #[test]
    fn outputs_are_finite_however_far_the_policies_are_apart(
        config in configs(variants().len()),
        samples in samples(1000.0),
    ) {
        for loss in losses(&config, &samples, 0..samples.len()) {
            prop_assert!(loss.value.is_finite() && loss.log_prob_gradient.iter().all(|g| g.is_finite()));
        }
    }
}
