//! Real FSDP2 and DeepSpeed, on two CPU ranks over gloo.

use super::*;
use crate::nats::Nats;
use serde_json::Value;

const MODEL: &str = "tests/fixtures/tiny-chat";
const TWO_RANKS: &str = "actor_train.device_mapping=[0,1]";
const FSDP2: &str = "actor_train.strategy_args.strategy_name=fsdp2_train";
const ZERO_2: &str = "actor_train.strategy_args={strategy_name:deepspeed_train,strategy_config:{zero_optimization:{stage:2}}}";
const ZERO_3: &str = "actor_train.strategy_args={strategy_name:deepspeed_train,strategy_config:{zero_optimization:{stage:3}}}";
const NO_REFERENCE: &str = "use_kl_loss=false";
const OFFLINE: &str = "tests/fixtures/tiny-offline.yaml";

/// Two updates a step. The budget gives the ranks unequal rows, and unequal numbers of micro-batches.
fn rlvr(more: &[&str]) -> Run {
    let settings = [
        TWO_RANKS,
        "max_steps=4",
        "save_steps=2",
        "~validation",
        "entropy_loss_coef=0.01",
        "max_grad_norm=0.5",
        "actor_train.training_args.weight_decay=0.1",
        "actor_train.max_tokens_per_microbatch_in_train=110",
    ];
    Run::new(&[&settings[..], more].concat())
}

fn finish(run: Run) -> Run {
    run.launch(&[]).wait().ok();
    run
}

fn assert_close(found: &Run, expected: &Run, steps: usize, names: &[&str]) {
    for (step, name) in (0..steps).flat_map(|step| names.iter().map(move |name| (step, name))) {
        let [found, expected] = [found, expected].map(|run| metric(run, step, name));
        assert!(
            (found - expected).abs() < 1e-5 + 1e-3 * expected.abs(),
            "{name} at {step}: {found} {expected}"
        );
    }
}

fn assert_same_change(found: &Run, expected: &Run) {
    let gap = python("weight_gap.py", &[MODEL, &export(expected, &[]), &export(found, &[])]);
    eprintln!("the weight changes differ by {gap} in relative norm");
    assert!(gap.parse::<f64>().unwrap() < 0.01, "{gap}");
}

/// A rank dies one step after a checkpoint, so the new ranks load that and train the step again.
fn matches_the_built_in_engine_through_a_kill(settings: &[&str]) {
    let expected = finish(rlvr(&[settings, &["engines=built_in"]].concat()));
    let (run, nats) = (rlvr(&[settings, &[NAMED]].concat()), Nats::start());
    let grader = TestGrader::allowing(3, &nats);
    let leader = run.launch_without_reward(&nats);
    run.wait_for_steps(3);
    kill(*processes_with(&[&run.path, "\0-u\0", "rank.py"]).last().unwrap());
    grader.allow_all();
    leader.wait().says(0, " replica(s) on the CPU");
    wait_until("the ranks end", || processes_with(&[&run.path]).is_empty());

    let responses = |run: &Run| {
        let rows = run.command("rollouts", &[]).ok().lines();
        Vec::<Value>::from_iter(rows.iter().map(|row| row["response"].clone()))
    };
    assert_eq!(responses(&run), responses(&expected), "the batches are the same");
    assert_eq!(run.events("StepTrained").len(), 4);
    assert_eq!(run.events("CheckpointLost").len(), 0);
    assert_close(&run, &expected, 4, &["actor/total_loss", "actor_train/grad_norm"]);
    assert_same_change(&run, &expected);
}

#[test]
fn fsdp2_on_two_nodes_with_its_reference_matches_the_built_in_engine() {
    let nodes = ["num_gpus_per_node=1", "node_commands=[env]", "node_address=127.0.0.1"];
    matches_the_built_in_engine_through_a_kill(
        &[
            &nodes[..],
            &[FSDP2, "actor_train.strategy_args.strategy_config.reshard_after_forward=false"],
        ]
        .concat(),
    );
}

#[test]
fn zero_2_matches_the_built_in_engine() {
    matches_the_built_in_engine_through_a_kill(&[ZERO_2, NO_REFERENCE]);
}

#[test]
fn zero_3_with_asynchronous_rollouts_matches_the_built_in_engine() {
    matches_the_built_in_engine_through_a_kill(&[ZERO_3, NO_REFERENCE, "async_generation_ratio=1"]);
}

#[test]
fn ranks_pack_rows_and_chunk_logits_where_the_model_allows_it() {
    python("packing.py", &[]);
}

fn offline(settings: &[&str]) -> Run {
    let common = [TWO_RANKS, "max_steps=3", "~validation"];
    Run { config: OFFLINE.to_owned(), ..Run::new(&[&common[..], settings].concat()) }
}

#[test]
fn a_mixture_of_experts_trains_alike_on_fsdp2_and_deepspeed() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().to_str().unwrap();
    python("make_model.py", &["experts", model]);
    let sft = ["pipeline=sft", "response_key=chosen", &format!("pretrain={model}")];
    let [sharded, zero] =
        [FSDP2, ZERO_3].map(|engine| finish(offline(&[&sft[..], &[NAMED, engine]].concat())));
    assert!(metric(&sharded, 2, "sft_train/loss") < metric(&sharded, 0, "sft_train/loss") - 0.1);
    assert_close(&zero, &sharded, 3, &["sft_train/loss", "sft_train/grad_norm"]);
    zero.command("set", &["actor_train.device_mapping=[0]"]).says(2, "fit only 2 rank(s), stage 3");
    let gap = python("weight_gap.py", &[model, &export(&sharded, &[]), &export(&zero, &[])]);
    assert!(gap.parse::<f64>().unwrap() < 0.01, "{gap}");
}

/// These take minutes, so `ops/test-engines` runs them and CI does not.
mod thorough {
    use super::*;

    #[test]
    #[ignore = "slow"]
    fn frozen_roles_give_the_built_in_engines_losses() {
        let stranger = Run::finished(&[&format!("{LEARNING_RATE}=1e-2")]);
        let teacher = format!("teacher_pretrain={}", export(&stranger, &[]));
        let distill = [
            "pipeline=distill",
            "question_key=instruction",
            "answer_key=chosen",
            &teacher,
            "teacher.model_args.dtype=fp32",
            "teacher.strategy_args.strategy_name=hf_infer",
            FSDP2,
        ];
        let dpo = ["pipeline=dpo", "reference.model_args.dtype=fp32", ZERO_3];
        for (settings, names) in [
            (&distill[..], ["train/loss", "student/grad_norm"]),
            (&dpo, ["actor/loss", "actor_train/grad_norm"]),
        ] {
            let [found, expected] =
                [NAMED, "engines=built_in"].map(|it| finish(offline(&[settings, &[it]].concat())));
            assert_close(&found, &expected, 3, &names);
            assert_same_change(&found, &expected);
        }
    }

    #[test]
    #[ignore = "slow"]
    fn an_adapter_reaches_rollouts_and_peft_and_outlives_its_checkpoint() {
        for engine in [FSDP2, ZERO_3] {
            let rate = format!("{LEARNING_RATE}=1e-2");
            let lora = "actor_train.model_args.lora_target=all-linear";
            let run = finish(rlvr(&[NAMED, engine, NO_REFERENCE, lora, &rate]));
            assert!(crate::export::largest_gap(&run, 3, 3, &["--adapter"]) < 1e-4);
            assert!(crate::export::largest_gap(&run, 4, 3, &[]) > 1e-2);
        }
    }

    #[test]
    #[ignore = "slow"]
    fn a_fork_rebuilds_the_run_on_another_engine_and_replays() {
        let parent = finish(rlvr(&[NO_REFERENCE]));
        let (fork, ended) = parent.fork(2, &[NAMED, FSDP2]);
        ended.ok();
        assert_eq!(fork.events("Rebased").len(), 1);
        assert_same_change(&fork, &parent);
        let run = finish(rlvr(&[NAMED, FSDP2, NO_REFERENCE]));
        run.command("replay", &["--weights"]).says(0, &run.digest());
        // FSDP2's shards fit any number of ranks.
        let one = [
            "actor_train.device_mapping=[0]",
            "actor_train.training_args.gradient_accumulation_steps=2",
        ];
        let (fork, ended) = run.fork(2, &one);
        ended.ok();
        assert_eq!(fork.events("CheckpointLost").len(), 0);
        assert_same_change(&fork, &parent);
    }

    #[test]
    #[ignore = "slow"]
    fn bf16_stays_near_the_built_in_engine_and_a_bad_setting_is_refused() {
        let sft = ["pipeline=sft", "response_key=chosen", "actor_train.model_args.dtype=bf16"];
        let expected = metric(&finish(offline(&sft)), 2, "sft_train/loss");
        for engine in [FSDP2, ZERO_2, ZERO_3] {
            let found = metric(
                &finish(offline(&[&sft[..], &[NAMED, engine]].concat())),
                2,
                "sft_train/loss",
            );
            assert!((found / expected - 1.0).abs() < 0.02, "{engine}: {found} {expected}");
        }
        let bad = ZERO_2.replace("stage:2", "stage:2,overlap_com:true");
        offline(&[&sft[..], &[NAMED, &bad]].concat()).launch(&[]).wait().says(2, "overlap_com");
    }

    /// `megatron_on_cpu/sitecustomize.py` says what stands in for CUDA and Transformer Engine.
    #[test]
    #[ignore = "slow, and needs REROLL_MEGATRON_PYTHON"]
    fn megatron_with_each_kind_of_parallelism_matches_the_built_in_engine() {
        let shim = std::path::absolute("tests/e2e/engines/megatron_on_cpu").unwrap();
        let shim = format!("system_envs.PYTHONPATH={}", shim.display());
        for sizes in [
            "",
            "tensor_model_parallel_size:2,sequence_parallel:false",
            "pipeline_model_parallel_size:2",
        ] {
            let engine = format!(
                "actor_train.strategy_args={{strategy_name:megatron_train,strategy_config:{{{sizes}}}}}"
            );
            let settings = [&engine, &shim, NO_REFERENCE];
            matches_the_built_in_engine_through_a_kill(&settings);
        }
    }
}
