//! The shipped recipes and ROLL's own example, on the tiny model.

use crate::harness::*;
use crate::nats::Nats;
use serde_json::{Value, json};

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
    let [data, out] = ["", "out"].map(|name| at(name).display().to_string());
    let printed = example(&[
        "examples/function-calling/run",
        &data,
        &out,
        "pretrain=tests/fixtures/tiny-chat",
    ]);
    let figures = r#"{"exact": 0.0, "arguments": 0.0, "function": 0.0, "rows": 2}"#;
    assert!(printed.trim_end().ends_with(figures), "{printed}");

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

/// Runs a program of `examples`, and returns what it prints.
fn example(program: &[&str]) -> String {
    let mut command = std::process::Command::new(program[0]);
    let output = command.args(&program[1..]).env("REROLL", env!("CARGO_BIN_EXE_reroll")).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn snips_becomes_rows_without_repeated_slots_or_test_requests() {
    let dir = tempfile::tempdir().unwrap();
    let folder = dir.path().join("2017-06-custom-intent-engines/Play");
    std::fs::create_dir_all(&folder).unwrap();
    let query = |songs: &[&str]| {
        let slots = songs.iter().map(|song| json!({"text": song, "entity": "song"}));
        json!({"data": Vec::from_iter([json!({"text": "Play "})].into_iter().chain(slots))})
    };
    let train = [query(&["Ah "]), query(&["Oh"]), query(&["Ah", "Oh"]), query(&["Ah"])];
    for (name, queries) in
        [("train_Play_full.json", &train[..]), ("validate_Play.json", &train[1..2])]
    {
        std::fs::write(folder.join(name), json!({"Play": queries}).to_string()).unwrap();
    }
    let root = dir.path().to_str().unwrap();
    example(&["python3", "examples/function-calling/snips.py", root, root]);
    let rows = json_lines(&std::fs::read_to_string(dir.path().join("train.jsonl")).unwrap());
    assert_eq!(
        rows,
        [json!({"request": "Play Ah", "function": "Play", "arguments": {"song": "Ah"}})]
    );
}

#[test]
fn the_instruction_recipes_edits_meet_their_constraints_and_avoid_test_prompts() {
    let dir = tempfile::tempdir().unwrap();
    let [drafts, test, edited] =
        ["drafts", "test", "edited"].map(|name| format!("{}/{name}.jsonl", dir.path().display()));
    let sentence =
        |day| format!("On day {day} the harbour opens early, and Ada mends nets by the wall. ");
    let response = String::from_iter((1..=14).map(sentence));
    let leaked = "Tell me what the people of a small harbour town do all day.";
    let draft = |prompt| json!({"columns": {"prompt": prompt, "topic": "a harbour", "held_out": false}, "response": response});
    std::fs::write(&drafts, format!("{}\n{}\n", draft("Describe a port."), draft(leaked))).unwrap();
    std::fs::write(&test, json!({"prompt": leaked.to_uppercase()}).to_string()).unwrap();
    let prepare = "examples/instructions/prepare.py";
    let rows = example(&["python3", prepare, "demonstrations", &drafts, &test, "600"]);
    let count = rows.lines().count();
    assert!((250..350).contains(&count) && !rows.contains("harbour town"), "{count} rows");

    std::fs::write(&edited, &rows).unwrap();
    let verdicts = reroll(&["score", "ifeval", &edited]).ok().lines();
    let (mut kinds, mut passed) = (std::collections::BTreeSet::new(), 0);
    for (row, _) in json_lines(&rows).iter().zip(verdicts).filter(|(_, it)| it["score"] == 1.0) {
        kinds.extend(row["instruction_id_list"].as_array().unwrap().iter().map(Value::to_string));
        passed += 1;
    }
    assert!(kinds.len() == 20 && passed * 10 > count * 9, "{passed} rows pass, with {kinds:?}");
}

#[test]
fn the_instruction_recipes_test_reports_each_figure() {
    let dir = tempfile::tempdir().unwrap();
    // The model answers with a number, which has no comma, no title and no letter z.
    let ids = ["punctuation:no_comma", "detectable_format:title", "keywords:letter_frequency"];
    let letter = json!({"letter": "z", "let_frequency": 3, "let_relation": "less than"});
    let row =
        json!({"prompt": "What is 6 + 5?", "instruction_id_list": ids, "kwargs": [{}, {}, letter]});
    std::fs::write(dir.path().join("input_data.jsonl"), row.to_string()).unwrap();
    let (root, tiny) = (dir.path().to_str().unwrap(), "pretrain=tests/fixtures/tiny-chat");
    let lengths = ["prompt_length=200", "response_length=8"];
    let printed =
        example(&["examples/instructions/test", root, root, tiny, lengths[0], lengths[1]]);
    let figures = json_lines(&printed).remove(0);
    assert!((figures["score"].as_f64().unwrap() - 100.0 / 3.0).abs() < 1e-9, "{figures}");
    assert_eq!(figures["untrained_kinds"], 1.0);
}
