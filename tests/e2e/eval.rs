use crate::harness::*;
use serde_json::{Value, json};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn eval_repeats_the_logged_validation_at_any_step() {
    let run = Run::finished(&["validation.generating_args.num_return_sequences=6"]);
    let before = run.records();
    for logged in run.status()["validations"].as_array().unwrap() {
        let report = run
            .command("eval", &["--json", "--step", &logged["step"].to_string()])
            .ok()
            .lines()
            .remove(0);
        let all = &report["all"];
        assert!((number(&all["pass_at"]["1"]["mean"]) - number(&logged["accuracy"])).abs() < 1e-9);
        let sums = number(&report["by_tag"]["sum"]["mean_score"]["mean"]);
        assert!((sums - number(&logged["metrics"]["val_score/sum/mean"])).abs() < 1e-9);
        let passes = ["1", "2", "4", "6"].map(|k| number(&all["pass_at"][k]["mean"]));
        assert!(
            passes.is_sorted()
                && passes[0] < passes[3]
                && number(&all["mean_score"]["standard_error"]) > 0.0
        );
        assert_eq!(report["samples"][0], logged["sample"]);
    }
    run.command("eval", &["--step", "7"]).says(2, "the run has 6 steps");
    assert!(run.records() == before);
}

#[test]
fn eval_takes_a_config_and_other_data() {
    let run = Run::finished(&["max_steps=1"]);
    let other = "validation.data_args.file_name=tests/fixtures/tiny-train.jsonl";
    let of_config = reroll(&["eval", TINY, other]).says(0, "pass@1");
    assert_eq!(of_config.stdout, run.command("eval", &["--step", "0", other]).ok().stdout);
    assert_ne!(of_config.stdout, run.command("eval", &["--step", "0"]).ok().stdout);
    reroll(&["eval", TINY, "memory_limit_gib=0.1"]).says(2, "memory_limit_gib allows");
    reroll(&["eval", TINY, "~validation"]).says(2, "validation.data_args.file_name");
}

#[test]
fn eval_needs_no_training_data_and_writes_responses_that_score_accepts() {
    let folder = tempfile::tempdir().unwrap();
    let [config, responses] =
        ["eval.yaml", "responses.jsonl"].map(|name| folder.path().join(name).display().to_string());
    let settings = json!({
        "pretrain": "tests/fixtures/tiny-chat",
        "prompt_length": 200,
        "response_length": 8,
        "validation": {
            "data_args": {"file_name": "tests/fixtures/tiny-validation.jsonl", "messages": "messages"},
            "generating_args": {"num_return_sequences": 3},
        },
        "rewards": {"sums": {"worker_cls": "math"}},
    });
    std::fs::write(&config, settings.to_string()).unwrap();
    let command = ["eval", &config, "--json", "--responses", &responses];
    let all = reroll(&command).ok().lines().remove(0)["all"].clone();
    let written = std::fs::read_to_string(&responses).unwrap();
    let logged = |line: &str| number(&serde_json::from_str::<Value>(line).unwrap()["score"]);
    let scores = Vec::from_iter(written.lines().map(logged));
    assert_eq!(all["responses"], scores.len());
    let mean = scores.iter().sum::<f64>() / scores.len() as f64;
    assert!(mean > 0.0 && (mean - number(&all["mean_score"]["mean"])).abs() < 1e-9);
    let graded = reroll(&["score", "math", &responses]).ok().lines();
    assert_eq!(Vec::from_iter(graded.iter().map(|it| number(&it["score"]))), scores);

    reroll(&command).says(2, "give --responses a new file");
    assert_eq!(std::fs::read_to_string(&responses).unwrap(), written);
    reroll(&["eval", &config, "--responses", "absent/folder.jsonl"]).says(2, "cannot write");
    reroll(&["run", &config]).says(2, "actor_train.data_args.file_name");
}

#[test]
fn eval_gives_ifevals_four_figures() {
    let folder = tempfile::tempdir().unwrap();
    let row = |ids: &[&str]| {
        let messages = json!([{"role": "user", "content": "What is 6 + 5?"}]);
        let kwargs = vec![json!({}); ids.len()];
        json!({"messages": messages, "instruction_id_list": ids, "kwargs": kwargs})
    };
    // The model answers with a number, which has no comma and no title.
    let (met, missed) = ("punctuation:no_comma", "detectable_format:title");
    let data = folder.path().join("rows.jsonl");
    std::fs::write(&data, format!("{}\n{}\n", row(&[met]), row(&[met, met, missed]))).unwrap();
    let files = ["validation", "actor_train"]
        .map(|role| format!("{role}.data_args.file_name={}", data.display()));
    let grader = "rewards.arithmetic.worker_cls=ifeval";
    let command = ["eval", TINY, grader, "rollout_batch_size=2", &files[0], &files[1]];
    reroll(&command).says(0, "loose by instruction 0.750");
    let report = reroll(&[&command[..], &["--json"]].concat()).ok().lines().remove(0);
    let figures = ["prompt_strict", "instruction_strict", "prompt_loose", "instruction_loose"]
        .map(|name| number(&report["all"]["ifeval"][name]["mean"]));
    assert_eq!(figures, [0.5, 0.75, 0.5, 0.75]);
}
