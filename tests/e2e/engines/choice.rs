use super::NAMED;
use crate::harness::*;

const EIGHT_GPUS: [&str; 6] = [
    "actor_train.strategy_args={strategy_name:megatron_train,strategy_config:{tensor_model_parallel_size:2}}",
    "actor_infer.strategy_args={strategy_name:vllm,strategy_config:{tensor_parallel_size:4}}",
    "actor_train.device_mapping=[0,1,2,3,4,5,6,7]",
    "actor_train.training_args.per_device_train_batch_size=1",
    "actor_train.training_args.gradient_accumulation_steps=2",
    "max_steps=1",
];

fn check(more: &[&str], python: &str) -> Ended {
    let variables = ["REROLL_MEGATRON_PYTHON", "REROLL_VLLM_PYTHON"].map(|name| (name, python));
    let variables = [&variables[..], &[("XDG_CACHE_HOME", "/nonexistent")]].concat();
    spawn_with(&[&["check", TINY], &EIGHT_GPUS[..], more].concat(), &variables).wait()
}

#[test]
fn check_shows_each_roles_engine_and_what_is_missing() {
    check(&["--gpus", "8"], "python3")
        .says(0, "actor_train       megatron_train, 4 replica(s) on GPUs 0-7")
        .says(0, "actor_infer       vllm, 2 server(s) on GPUs 0-7")
        .says(0, "reference         megatron_infer")
        .says(0, "megatron has never been run with reroll on GPUs");
    check(&["--gpus", "8"], "")
        .says(0, "stands in for megatron_train on 8 GPU(s), and keeps its 8 rows per update")
        .says(0, "`reroll install vllm`")
        .says(0, "actor_infer       built-in");
    check(&["--gpus", "8", NAMED], "").says(0, "`run` will refuse this: actor_train cannot have");
}

#[test]
fn with_fewer_gpus_the_printed_overrides_fit_and_keep_the_rows_per_update() {
    for gpus in ["1", "2", "3", "6"] {
        let ended = check(&["--gpus", gpus], "python3").says(0, "it needs 8 GPU(s)");
        let advice = ended.stderr.split_once("keep 8 rows per update: ").unwrap().1;
        let advice = advice.lines().next().unwrap().split(' ').map(|it| it.trim_matches('\''));
        let fitted = check(&Vec::from_iter(advice.chain(["--gpus", gpus])), "python3");
        let fitted =
            fitted.says(0, "rows per update   8 ").says(0, "actor_train       megatron_train");
        assert!(!fitted.stderr.contains("stands in"), "{}", fitted.stderr);
    }
}

#[test]
fn a_run_keeps_its_engines_and_no_secret_enters_its_config() {
    let run = Run::finished(&EIGHT_GPUS);
    run.command("set", &[NAMED]).says(2, "a checkpoint is one engine's");
    for (setting, words) in [
        ("actor_infer.strategy_args.strategy_config.api_key=x", "REROLL_SERVER_KEY"),
        ("actor_infer.server_urls=['http://me:x@127.0.0.1:1']", "without credentials"),
        ("actor_train.strategy_args.strategy_name=vllm", "vllm cannot train"),
        ("actor_infer.strategy_args.strategy_config.tensor_parallel_size=0", "whole number"),
        ("node_commands=[env]", "node_address"),
    ] {
        check(&[setting], "").says(2, words);
    }
}
