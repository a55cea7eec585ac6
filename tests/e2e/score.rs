use crate::harness::{Ended, Run, reroll};
use serde_json::json;
use std::fs;

fn score(worker: &str, (name, content): (&str, &str), settings: &[&str]) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    reroll(&[&["score", worker, path.to_str().unwrap()], settings].concat())
}

fn column(ended: Ended, name: &str) -> serde_json::Value {
    ended.lines().iter().map(|line| line[name].clone()).collect()
}

#[test]
fn each_row_gets_a_line_in_order() {
    let rows = [(r"\frac{1}{2}", r"\\boxed{0.5}"), ("3", "It is 3"), ("3", "4"), ("3", "Hmm")];
    let line = |(gold, text)| {
        format!("{{\"ground_truth\": {}, \"response\": \"{text}\"}}\r\n", json!(gold))
    };
    let file = format!("\u{feff}{}\r\n", rows.map(line).concat());
    let verdicts = |settings| column(score("math", ("a.jsonl", &file), settings).ok(), "verdict");
    assert_eq!(verdicts(&["world_size=2"]), json!(["correct", "correct", "wrong", "no_answer"]));
    assert_eq!(
        verdicts(&["require_box=true"]),
        json!(["correct", "no_answer", "no_answer", "no_answer"])
    );

    let table = ("a.csv", "response;ground_truth\nIt is 12;12\n13;12\n");
    assert_eq!(
        column(
            score("configs/graders/concise.py", table, &["component_weights.brevity=1"]).ok(),
            "reward"
        ),
        json!([1.25, 0.5])
    );
}

#[test]
fn the_output_of_rollouts_gets_its_logged_scores() {
    let run = Run::finished(&["max_steps=2"]);
    let rollouts = run.command("rollouts", &[]).ok();
    let scored = score("math", ("a.jsonl", &rollouts.stdout), &[]).ok();
    assert_eq!(column(scored, "verdict"), column(rollouts, "verdict"));
}

#[test]
fn bad_input_is_refused_before_anything_is_graded() {
    let good = "{\"ground_truth\": 1, \"response\": \"1\"}\n";
    for (worker, bad, setting, cause) in [
        ("math", "{\"ground_truth\": 1}", None, "a.jsonl:2: column `response` is missing"),
        ("math", "{\"response\": \"1\"}", None, "a.jsonl:2: column `ground_truth` is missing"),
        ("math", r#"{"response": "", "ground_truth": "$\\text{ }$"}"#, None, "is empty"),
        ("math", "{", None, "a.jsonl:2: invalid JSON"),
        ("maths", "", None, "did you mean `math`?"),
        ("math", "", Some("require_bx=true"), "require_box"),
        ("remote", "", None, "grader_url: is required"),
        ("command", "", Some("grader_command=[no-such-program]"), "cannot start no-such-program"),
    ] {
        let ended = score(worker, ("a.jsonl", &format!("{good}{bad}")), setting.as_slice());
        assert_eq!(ended.says(2, cause).stdout, "");
    }
}

#[test]
fn a_failing_grader_gives_no_score() {
    let file = ("a.jsonl", "{\"response\": \"1\"}\n");
    let ended = score("command", file, &["grader_command=['true']"]).says(1, "failed on 1 of 1");
    assert_eq!(ended.lines()[0]["error"], "it ended without an answer");
    assert_eq!(column(ended, "score"), json!([null]));
}

#[test]
fn golds_that_are_not_math_are_reported_at_load() {
    let mut run = Run::new(&["max_steps=1"]);
    let row = |gold| json!({"messages": [{"role": "user", "content": "?"}], "ground_truth": gold});
    let path = run.dir.path().join("odd.jsonl");
    let golds = [r"\sqrt{2}", r"G \cong H", "Yes", r"\frac{1}", "1 +", r"\int f"];
    fs::write(&path, golds.map(|gold| format!("{}\n", row(gold))).concat()).unwrap();
    run.settings.push(format!("actor_train.data_args.file_name={}", path.display()));
    let ended = run.launch(&[]).wait().says(0, "odd.jsonl:4");
    ended.says(0, "4 of 6 training rows have a ground truth that cannot be parsed as math");
}
