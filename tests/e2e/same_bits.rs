//! On the fused kernels, a token's log-prob has the same bits wherever it is computed.

use crate::harness::*;
use crate::{agentic, nats::Nats};

const DTYPES: [[&str; 2]; 2] = [
    ["actor_train.model_args.dtype=fp32", "actor_infer.model_args.dtype=fp32"],
    ["actor_train.model_args.dtype=bf16", "actor_infer.model_args.dtype=bf16"],
];
/// With one update a step, all of it is measured at the weights that sampled it.
const ONE_UPDATE: [&str; 3] = [
    "actor_train.training_args.per_device_train_batch_size=16",
    "max_steps=3",
    "response_length=40",
];

const NOTHING_REUSED: &str = "rollout_activations_gib=0";
const LORA: [&str; 2] = [
    "actor_train.model_args.lora_target=all-linear",
    "actor_train.training_args.learning_rate=0.01",
];

/// A whole model, an adapter, and episodes of several turns.
fn finished_runs(settings: &[&str]) -> [Run; 3] {
    [
        Run::finished(&[&ONE_UPDATE[..], settings].concat()),
        Run::finished(&[&ONE_UPDATE[..], settings, &LORA].concat()),
        agentic::finished(settings),
    ]
}

/// With nothing reused, the trainer has only the logged ids, and computes its side from them.
#[test]
fn sampler_and_trainer_agree_to_the_bit_and_reusing_the_samplers_pass_changes_nothing() {
    for [trained, sampled] in DTYPES {
        let computed = finished_runs(&[trained, sampled, NOTHING_REUSED]);
        for run in &computed {
            let steps = run.status()["metrics"].as_array().unwrap().clone();
            assert!(steps.len() > 1);
            steps
                .iter()
                .for_each(|it| assert_eq!(it["actor/train_infer_gap_max"], 0.0, "{trained}"));
        }
        let reused = finished_runs(&[trained, sampled]);
        assert_eq!(reused.map(|it| it.digest()), computed.map(|it| it.digest()), "{trained}");
    }
}

#[test]
fn the_digest_depends_on_neither_task_size_nor_token_budget_nor_the_form_of_handed_over_weights() {
    for dtype in DTYPES {
        let settings = [&ONE_UPDATE[..], &dtype].concat();
        let digest = Run::finished(&settings).digest();
        // This budget makes responses wait, and preempts some.
        let small = Run::new(
            &[&settings[..], &["rollout_task_size=16", "rollout_token_budget=160"]].concat(),
        );
        let nats = Nats::start();
        let _rollout = serve("rollout", &nats);
        small
            .launch(&[
                "--nats",
                &nats.url,
                "--services",
                "coordinator,sampler,reward,advantage,trainer",
            ])
            .wait()
            .ok();
        assert_eq!(small.digest(), digest, "{dtype:?}");
    }
}
