use crate::harness::Run;
use serde_json::{Value, json};
use std::{collections::BTreeSet, fs};

const CONFIG: &str = "
  code: {worker_cls: code, tag_included: [code]}
  ifeval: {worker_cls: ifeval, tag_included: [ifeval]}
  letters: {worker_cls: crossthinkqa, tag_included: [letters]}
  own: {worker_cls: python, tag_included: [own], grader_file: configs/graders/concise.py}
";
const DOMAINS: [&str; 5] = ["arithmetic", "code", "ifeval", "letters", "own"];

fn rows() -> [Value; 5] {
    let tests = ["assert '''{response}'''.strip().isdigit()"];
    [
        json!({"tag": "sum", "ground_truth": "11"}),
        json!({"tag": "code", "case_type": "text", "test_cases": tests}),
        json!({"tag": "ifeval", "ground_truth": {"func_name": "validate_no_commas"}}),
        json!({"tag": "letters", "ground_truth": "B"}),
        json!({"tag": "own", "ground_truth": "11"}),
    ]
}

fn with_rows(rows: &[Value]) -> Run {
    let shares = DOMAINS.map(|domain| format!("{domain}:0.2")).join(",");
    let shares = format!("actor_train.data_args.domain_interleave_probs={{{shares}}}");
    let routing = "rewards.arithmetic.tag_included=[sum]";
    let mut run =
        Run::new(&["max_steps=2", "rollout_batch_size=5", "~validation", &shares, routing]);
    let (config, data) = (run.dir.path().join("all.yaml"), run.dir.path().join("all.jsonl"));
    let line = |row: &Value| {
        let mut row = row.clone();
        row["messages"] = json!([{"role": "user", "content": "What is 6 + 5?"}]);
        format!("{row}\n")
    };
    fs::write(&data, rows.iter().map(line).collect::<String>()).unwrap();
    fs::write(&config, fs::read_to_string(&run.config).unwrap() + CONFIG).unwrap();
    run.config = config.display().to_string();
    run.settings.push(format!("actor_train.data_args.file_name={}", data.display()));
    run
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_one_run_trains_on_several_graders_and_replays() {
    let run = with_rows(&rows());
    run.launch(&[]).wait().ok();
    let rollouts = run.command("rollouts", &[]).ok().lines();
    let domains = BTreeSet::from_iter(rollouts.iter().map(|row| row["domain"].as_str().unwrap()));
    assert_eq!(domains, DOMAINS.into());
    assert!(rollouts.iter().all(|row| row["verdict"] != "grader_error"));
    let earned = |domain, reward: f64| {
        rollouts.iter().any(|row| row["domain"] == domain && row["reward"] == reward)
    };
    assert!(earned("ifeval", 1.0) && earned("letters", -1.0));
    run.command("replay", &["--regrade", "--weights"]).says(0, &run.digest());
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_a_row_that_its_grader_cannot_use_is_refused_with_its_line() {
    for (index, column, value) in [
        (1, "test_cases", json!("[]")),
        (2, "ground_truth", json!({"func_name": "no_such_check"})),
        (3, "ground_truth", json!("42")),
    ] {
        let mut rows = rows();
        rows[index][column] = value;
        with_rows(&rows).launch(&[]).wait().says(2, &format!("all.jsonl:{}: ", index + 1));
    }
}
