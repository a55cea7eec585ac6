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

#[test]
fn the_function_calling_recipe_runs_and_counts_only_whole_calls() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name: &str| dir.path().join(name);
    let row = r#"{"request": "Play Ah", "function": "Play", "arguments": {"song": "Ah"}}"#;
    for (name, count) in [("train.jsonl", 40), ("test.jsonl", 2)] {
        std::fs::write(at(name), format!("{row}\r\n").repeat(count)).unwrap();
    }
    let mut run = std::process::Command::new("examples/function-calling/run");
    run.args([at(""), at("out")]).arg("pretrain=tests/fixtures/tiny-chat");
    let output = run.env("REROLL", env!("CARGO_BIN_EXE_reroll")).output().unwrap();
    let figures = r#"{"exact": 0.0, "arguments": 0.0, "function": 0.0, "rows": 2}"#;
    assert!(String::from_utf8_lossy(&output.stdout).trim_end().ends_with(figures), "{output:?}");

    let responses = [
        r#"F(b="2", a="1, \"x\"")"#,
        r#"F(a="1, \"x\"")"#,
        r#"G(a="1, \"x\"", b="2")"#,
        r#"F(a="1, \"x\"", b="3", b="2")"#,
        r#"F(a="1, \"x\"", b="2") F()"#,
    ];
    let truth = r#"F(a="1, \"x\"", b="2")"#;
    let line = |it| format!("{}\n", serde_json::json!({"response": it, "ground_truth": truth}));
    std::fs::write(at("calls.jsonl"), responses.map(line).concat()).unwrap();
    let grader = "examples/function-calling/calls.py";
    let graded = reroll(&["score", grader, at("calls.jsonl").to_str().unwrap()]).ok().lines();
    assert_eq!(
        Vec::from_iter(graded.iter().map(|it| it["score"] == 1.0)),
        [true, false, false, false, false]
    );
}
