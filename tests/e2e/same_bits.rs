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

/// The trainer has only the logged ids, and computes its side from them.
#[test]
fn sampler_and_trainer_agree_to_the_bit_with_an_adapter_and_over_turns() {
    for dtype in DTYPES {
        let lora = [
            "actor_train.model_args.lora_target=all-linear",
            "actor_train.training_args.learning_rate=0.01",
        ];
        let runs = [
            Run::finished(&[&ONE_UPDATE[..], &dtype].concat()),
            Run::finished(&[&ONE_UPDATE[..], &dtype, &lora].concat()),
            agentic::finished(&dtype),
        ];
        for run in runs {
            let steps = run.status()["metrics"].as_array().unwrap().clone();
            assert!(steps.len() > 1);
            steps
                .iter()
                .for_each(|step| assert_eq!(step["actor/train_infer_gap_max"], 0.0, "{dtype:?}"));
        }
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
