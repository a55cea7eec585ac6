//! Which tokens of a data file are trained on.

use super::*;
use reroll_text::Tokenizer;
use serde_json::json;

fn with_rows(pipeline: &[&str], rows: &[Value], settings: &[&str]) -> Run {
    let mut run = offline(pipeline, settings);
    let file = run.dir.path().join("rows.jsonl");
    std::fs::write(&file, String::from_iter(rows.iter().map(|row| format!("{row}\n")))).unwrap();
    run.settings.extend([
        format!("actor_train.data_args.file_name={}", file.display()),
        "actor_train.training_args.per_device_train_batch_size=1".into(),
        "~validation".into(),
    ]);
    run
}

fn decoded(ids: &Value) -> String {
    let tokenizer = Tokenizer::load("tests/fixtures/tiny-chat".as_ref()).unwrap();
    tokenizer.decode(&serde_json::from_value::<Vec<u32>>(ids.clone()).unwrap()).unwrap()
}

fn say(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

#[test]
fn only_the_assistants_turns_of_a_chat_carry_a_loss() {
    let chat = [
        say("user", "Hi"),
        say("assistant", "One"),
        say("user", "More"),
        say("assistant", "Two"),
        say("user", "Bye"),
    ];
    let rows = [json!({"messages": chat}), json!({"messages": [say("user", "Hi")]})];
    let run = with_rows(&["pipeline=sft"], &rows, &[]);
    run.launch(&[]).wait().says(0, "dropped 1 of 2 training rows without a response");
    let row = run.command("rollouts", &[]).ok().lines().remove(0);
    assert_eq!(decoded(&row["response_ids"]), "One<|im_end|>Two<|im_end|>");
    let joint = "\n<|im_start|>user\nMore<|im_end|>\n<|im_start|>assistant\n";
    assert_eq!(decoded(&row["episode"]["turns"][1]["prompt_ids"]), joint);

    // A template may cut the reasoning from past turns, but not a whole answer.
    let thoughtful = chat.clone().map(|it| match it["role"] == "assistant" {
        true => json!({"role": "assistant", "content": it["content"], "reasoning_content": "Hm."}),
        false => it,
    });
    let launch = |past: &str| {
        let run = with_rows(&["pipeline=sft"], &[json!({"messages": thoughtful[..4]})], &[]);
        let template = run.dir.path().join("forgetful.jinja");
        let source = "{% for m in messages %}{{ m.role }}:{{ m.reasoning_content if loop.last }}\
                      {{ m.content if loop.last or m.role == 'user' else PAST }}<|im_end|>\
                      {% endfor %}{{ 'assistant:' if add_generation_prompt }}";
        std::fs::write(&template, source.replace("PAST", past)).unwrap();
        (run.launch(&[&format!("global_template={}", template.display())]).wait(), run)
    };
    launch("'.'").0.says(2, "leaves out message 2");
    let (ended, run) = launch("m.content");
    ended.says(0, "1 of 1 training rows have reasoning in an earlier turn");
    let row = run.command("rollouts", &[]).ok().lines().remove(0);
    assert_eq!(decoded(&row["response_ids"]), "One<|im_end|>Hm.Two<|im_end|>");
}

#[test]
fn every_layout_of_a_pair_gives_the_same_tokens() {
    let (user, yes, no) = (say("user", "Well?"), say("assistant", "Yes"), say("assistant", "No"));
    let rows = [
        json!({"instruction": "Well?", "chosen": "Yes", "rejected": "No"}),
        json!({"prompt": "Well?", "chosen": "Yes", "rejected": "No"}),
        json!({"prompt": [user], "chosen": [yes], "rejected": [no]}),
        json!({"prompt": "Well?", "chosen": [user, yes], "rejected": [user, no]}),
        json!({"chosen": json!([user, yes]).to_string(), "rejected": [user, no]}),
    ];
    let trained = finish(with_rows(DPO, &rows, &[])).command("rollouts", &[]).ok().lines();
    assert_eq!(trained.len(), 10);
    for pair in trained.chunks(2) {
        let whole = |side: &Value| decoded(&side["prompt_ids"]) + &decoded(&side["response_ids"]);
        let asked = "<|im_start|>user\nWell?<|im_end|>\n<|im_start|>assistant\n";
        assert_eq!(
            [whole(&pair[0]), whole(&pair[1])],
            ["Yes", "No"].map(|it| format!("{asked}{it}<|im_end|>"))
        );
    }
    let parted = json!({"chosen": [user, yes], "rejected": [say("user", "Other"), no]});
    with_rows(DPO, &[parted], &[])
        .launch(&[])
        .wait()
        .says(2, "rows.jsonl:1: columns `chosen` and `rejected` may differ only");
}

#[test]
fn pairs_that_are_too_long_are_dropped_and_counted() {
    let pair = |prompt: &str, rejected: &str| json!({"instruction": prompt, "chosen": "ab", "rejected": rejected});
    let rows = [pair("?", &"x".repeat(60)), pair(&"x".repeat(40), "cd"), pair("?", "cd")];
    let run = with_rows(DPO, &rows, &["sequence_length=32"]);
    run.launch(&[]).wait().says(0, "dropped 2 of 3 training rows longer than sequence_length (32)");
    assert_eq!(metric(&run, 0, "actor/loss"), std::f64::consts::LN_2);
    let none_left = with_rows(DPO, &rows[..2], &["sequence_length=32"]);
    none_left.launch(&[]).wait().says(2, "no training row is left: sequence_length is 32");
}
