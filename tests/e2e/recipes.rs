//! The shipped recipes and ROLL's own example, on the tiny model.

use crate::harness::*;
use crate::nats::Nats;

#[test]
fn each_cpu_recipe_survives_a_kill_with_the_same_digest() {
    let settings = [
        "pretrain=tests/fixtures/tiny-chat",
        "actor_train.data_args.file_name=tests/fixtures/tiny-train.jsonl",
        "validation.data_args.file_name=tests/fixtures/tiny-validation.jsonl",
        "max_steps=4",
    ];
    let mut digests = std::collections::BTreeSet::new();
    for recipe in ["quickstart", "grpo", "ppo", "dapo", "gspo", "reinforce_plus_plus"] {
        let of_recipe = || Run { config: format!("configs/{recipe}.yaml"), ..Run::new(&settings) };
        let (run, nats) = (of_recipe(), Nats::start());
        let (_grader, killed) = (TestGrader::allowing(3, &nats), run.launch_without_reward(&nats));
        run.wait_for_steps(2);
        drop(killed);
        run.launch(&[]).wait().ok();
        of_recipe().launch(&[]).wait().says(0, &run.digest());
        assert!(digests.insert(run.digest()), "{recipe} trains like another recipe");
    }
    reroll(&["check", "configs/qwen_multi_domain.yaml"]).ok();
}

#[test]
#[ignore = "needs ../shared"]
fn rolls_grpo_example_trains_on_its_math_corpus() {
    let config = "../shared/reference/configs/examples/docs_examples/example_grpo.yaml";
    let shares = "actor_train.data_args.domain_interleave_probs";
    let run = Run { config: config.to_owned(), ..Run::new(&[]) };
    let folder = |key: &str| format!("{key}={}/{key}", run.dir.path().display());
    run.launch(&[
        "pretrain=tests/fixtures/tiny-chat",
        "actor_train.data_args.file_name=../shared/data/roll/math_deepmath_deal_1500.jsonl",
        "validation.data_args.file_name=../shared/data/roll/math_benchmarks.jsonl",
        &format!("~{shares}"),
        &format!("{shares}={{math_rule:1}}"),
        &folder("logging_dir"),
        &folder("checkpoint_config.output_dir"),
        &folder("tracker_kwargs.log_dir"),
        "max_steps=2",
        "rollout_batch_size=4",
        "actor_train.training_args.gradient_accumulation_steps=1",
        "prompt_length=200",
        "response_length=16",
    ])
    .wait()
    .says(0, "keeps its 16 rows per update");
    assert_eq!(run.status()["metrics"][1]["actor/backward_steps"], 2.0);
}
