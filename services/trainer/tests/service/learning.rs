//! What a step does to the weights, and what it reports.

use safetensors::tensor::TensorView;

use super::*;

#[test]
fn a_step_favours_the_better_responses() {
    let mut run = Run::new();
    let metrics = run.step(&mut trainer());
    assert!(
        metrics["actor/train_infer_gap_max"] < 1e-4 && metrics["actor/train_infer_gap_mean"] < 1e-5
    );
    assert_eq!((metrics["actor/lr"], metrics["actor/backward_steps"]), (1e-3, 1.0));
    assert!(metrics["actor_train/grad_norm"] > 0.0 && metrics["critic/entropy/mean"] > 0.0);

    let model = Model { weights: run.head_weights(), precision: Precision::F32 };
    for group in run.groups(Step(0)) {
        let gain = |response: &Response| {
            let after =
                model.score(&[Row { prompt: &group.prompt.ids, response: &response.ids }], 1.0);
            after.unwrap()[0].log_probs.iter().sum::<f32>() - response.log_probs.iter().sum::<f32>()
        };
        let gains: Vec<_> = group.responses.iter().map(gain).collect();
        assert!(gains[0] > 0.0 && gains[1..].iter().all(|&gain| gain < 0.0), "{gains:?}");
    }
}

#[test]
fn the_micro_batch_split_changes_neither_loss_nor_gradient() {
    let metrics = |tokens| {
        let mut run = Run::new();
        run.setup.config.loss.entropy_loss_coef = 0.1;
        run.setup.config.actor_train.max_tokens_per_microbatch_in_train = tokens;
        run.step(&mut trainer())
    };
    let whole = metrics(0);
    for split in [1, 12].map(metrics) {
        for name in ["actor/total_loss", "actor_train/grad_norm"] {
            assert!((split[name] / whole[name] - 1.0).abs() < 1e-5, "{name}");
        }
    }
}

#[test]
fn ratios_are_taken_against_the_right_old_log_probs() {
    // In step 1 the sampler's log-probs, which are the initial model's, are stale.
    let second_step = |change: fn(&mut Config)| {
        let (mut run, mut trainer) = (Run::new(), trainer());
        run.step(&mut trainer);
        change(&mut run.setup.config);
        run.step(&mut trainer)
    };
    assert_eq!(second_step(|_| ())["actor/approxkl"], 0.0);
    assert!(second_step(|config| config.async_generation_ratio = 1.0)["actor/approxkl"] > 1e-3);

    let epochs = second_step(|config| {
        config.ppo_epochs = 2;
        config.actor_train.training_args.per_device_train_batch_size = 4;
    });
    assert_eq!(epochs["actor/backward_steps"], 4.0);
    assert!(epochs["actor/approxkl"] > 1e-3);
    let frozen = second_step(|config| {
        config.ppo_epochs = 2;
        config.actor_train.training_args.learning_rate = 0.0;
    });
    assert!(frozen["actor/approxkl"] < 1e-9);
}

#[test]
fn a_batch_with_every_row_dropped_leaves_the_weights() {
    let (mut run, mut trainer) = (Run::new(), trainer());
    run.step(&mut trainer);
    let task = run.train_task(run.batch(&run.groups(Step(1)), false));
    assert_eq!(run.complete(&mut trainer, task)["actor/backward_steps"], 0.0);
    assert_eq!(run.lineage.steps[1].weights, run.lineage.steps[0].weights);
}

/// A step in which the first group's responses are all alike, with its metrics and weights.
fn step_with_a_uniform_group(skips: bool, change: fn(&mut Config)) -> (Metrics, Weights) {
    let (mut run, mut trainer) = (Run::new(), trainer());
    // The weights are then published whole, and need no rebuilding under the changed config.
    run.setup.config.actor_infer.model_args.dtype = Dtype::Fp32;
    run.step(&mut trainer);
    run.setup.config.skip_zero_gradient_groups = skips;
    change(&mut run.setup.config);
    let groups = run.groups(Step(1));
    let mut batch: Batch = get_blob(&run.blobs, run.batch(&groups, true)).unwrap();
    batch.groups[0].rows.iter_mut().for_each(|row| row.advantages = Advantages::Uniform(0.0));
    for (entry, group) in batch.groups.iter_mut().zip(groups) {
        let initial = group.responses.into_iter().map(|response| response.log_probs).collect();
        entry.reference = Some(run.blobs.put(&encode(&LogProbs(initial))).unwrap());
    }
    let task = run.train_task(run.blobs.put(&encode(&batch)).unwrap());
    let metrics = run.complete(&mut trainer, task);
    (metrics, run.head_weights())
}

#[test]
fn only_groups_without_a_gradient_are_skipped_and_the_weights_do_not_show_it() {
    type Change = fn(&mut Config);
    let cases: [(Change, f64); 5] = [
        (|_| (), 0.5),
        (|config| config.async_generation_ratio = 1.0, 0.5),
        (|config| config.actor_train.training_args.per_device_train_batch_size = 4, 0.5),
        (|config| config.loss.entropy_loss_coef = 0.1, 0.0),
        (|config| (config.loss.use_kl_loss, config.loss.kl_loss_coef) = (true, 0.1), 0.0),
    ];
    for (change, skipped) in cases {
        let [(all, expected), (some, found)] =
            [false, true].map(|skips| step_with_a_uniform_group(skips, change));
        assert_eq!(all["actor/skipped_rows_ratio"], 0.0);
        assert_eq!(some["actor/skipped_rows_ratio"], skipped);
        for name in ["actor/total_loss", "actor_train/grad_norm", "actor/backward_steps"] {
            assert!((some[name] - all[name]).abs() <= 1e-5 * all[name].abs(), "{name}");
        }
        for ((name, found), (_, expected)) in
            found.tensors().unwrap().zip(expected.tensors().unwrap())
        {
            // An update moves a weight by about 1e-3.
            assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{name}");
        }
    }
}

/// A model of two tokens whose layer adds nothing, so that its logits are always [2, 0].
fn constant_model() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let config = serde_json::json!({
        "model_type": "llama", "vocab_size": 2, "hidden_size": 2, "intermediate_size": 2,
        "num_hidden_layers": 1, "num_attention_heads": 1, "rms_norm_eps": 1e-12,
    });
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let mut tensors = vec![
        ("model.embed_tokens".to_owned(), vec![1.0f32; 4]),
        ("model.norm".into(), vec![1.0; 2]),
        ("lm_head".into(), vec![1.0, 1.0, 0.0, 0.0]),
    ];
    for norm in ["input", "post_attention"] {
        tensors.push((format!("model.layers.0.{norm}_layernorm"), vec![1.0; 2]));
    }
    for name in [
        "self_attn.q",
        "self_attn.k",
        "self_attn.v",
        "self_attn.o",
        "mlp.gate",
        "mlp.up",
        "mlp.down",
    ] {
        tensors.push((format!("model.layers.0.{name}_proj"), vec![0.0; 4]));
    }
    let views = tensors.iter().map(|(name, values)| {
        let view = TensorView::new(
            safetensors::Dtype::F32,
            vec![2; values.len() / 2],
            bytemuck::cast_slice(values),
        );
        (format!("{name}.weight"), view.unwrap())
    });
    safetensors::serialize_to_file(views, None, &folder.path().join("model.safetensors")).unwrap();
    folder
}

#[test]
fn case_7_trainer_and_reference_follow_the_sampling_temperature() {
    let model = constant_model();
    for (scaled, expected) in [(true, -0.01815), (false, -0.12693)] {
        let (mut run, mut trainer) = (Run::of(model.path()), trainer());
        run.setup.config.actor_infer.generating_args.sampling.temperature = 0.5;
        run.setup.config.temperature_scaled_log_probs = scaled;
        let response = Response {
            routes: Vec::new(),
            ids: vec![0],
            log_probs: vec![expected],
            text: String::new(),
            finish: Finish::Length,
        };
        let prompt = Prompt { ids: vec![1], ..Prompt::default() };
        let group = Group {
            episodes: Vec::new(),
            prompt,
            policy: PolicyVersion(0),
            responses: vec![response],
        };

        let groups = vec![run.blobs.put(&encode(&group)).unwrap()];
        let events =
            run.ask(&mut trainer, Task::LogProbs { step: Step(0), shard: 0, groups }).unwrap();
        let LogProbs(reference) = get_blob(&run.blobs, events[0].blobs()[0]).unwrap();
        assert!((reference[0][0] - expected).abs() < 1e-5, "{reference:?}");

        let task = run.train_task(run.batch(&[group], true));
        assert!(run.complete(&mut trainer, task)["actor/train_infer_gap_max"] < 1e-5);
    }
}

#[test]
fn the_reference_stays_the_initial_model_and_anchors_the_loss() {
    let (mut run, mut trainer) = (Run::new(), trainer());
    run.step(&mut trainer);
    (run.setup.config.loss.use_kl_loss, run.setup.config.loss.kl_loss_coef) = (true, 0.1);
    let groups = run.groups(Step(1));
    let mut batch: Batch = get_blob(&run.blobs, run.batch(&groups, true)).unwrap();
    let task = Task::LogProbs {
        step: Step(1),
        shard: 0,
        groups: batch.groups.iter().map(|g| g.group).collect(),
    };
    let blobs = run.ask(&mut trainer, task).unwrap()[0].blobs();
    for ((entry, blob), group) in batch.groups.iter_mut().zip(blobs).zip(groups) {
        let LogProbs(found) = get_blob(&run.blobs, blob).unwrap();
        let expected = group.responses.iter().flat_map(|response| &response.log_probs);
        assert!(found.iter().flatten().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4));
        entry.reference = Some(blob);
    }
    let task = run.train_task(run.blobs.put(&encode(&batch)).unwrap());
    assert!(run.complete(&mut trainer, task)["actor/kl_loss"] > 1e-3);
}
