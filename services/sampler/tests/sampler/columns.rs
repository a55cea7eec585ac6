use reroll_config::RewardWorker;

use super::*;

const RENDERED: &str = "<|im_start|>user\n2 + 2?<|im_end|>\n<|im_start|>assistant\n";

/// Rows as GSM8K has them.
fn worked(answer: &str) -> Fixture {
    let row = json!({"question": "2 + 2?", "answer": answer});
    let mut fixture = Fixture::with_rows(&[row]).asking("question");
    fixture.config.actor_train.data_args.ground_truth = "answer".to_owned();
    fixture.config.actor_train.data_args.ground_truth_after = Some("####".to_owned());
    fixture
}

#[test]
fn a_question_is_a_user_message_and_the_answer_follows_the_last_marker() {
    let mut fixture = worked("#### Steps\n2+2=<<2+2=4>>4\n#### 4,000");
    assert_eq!(fixture.each(|prompt| [prompt.text, prompt.ground_truth]), [[RENDERED, "4,000"]]);
    fixture.config.actor_train.data_args.ground_truth_after = None;
    fixture.assert_refused("data.jsonl:1: column `answer` holds a worked solution");
    for answer in ["4", "4\n#### "] {
        worked(answer).assert_refused("data.jsonl:1: column `answer` has no answer after `####`");
    }
}

#[test]
fn a_line_of_text_holds_both_question_and_answer() {
    let mut fixture = Fixture::with_file("a.txt", "\u{feff}\r\n2 + 2? => 4\r\n").asking("text");
    fixture.assert_refused("a.txt:2: column `ground_truth` is missing (the row has: text)");
    fixture.config.actor_train.data_args.ground_truth = "text".to_owned();
    fixture.config.actor_train.data_args.ground_truth_after = Some("=>".to_owned());
    assert_eq!(fixture.each(|prompt| [prompt.text, prompt.ground_truth]), [[RENDERED, "4"]]);
}

#[test]
fn validation_has_its_own_columns() {
    let mut fixture = worked("#### 4");
    let file = fixture.write("held.csv", "name,kind,text,gold\nfirst,hard,3 + 3?,6\n");
    let own = &mut fixture.config.validation.data_args;
    own.file_name = vec![file];
    [own.id, own.tag, own.prompt, own.ground_truth] =
        ["name", "kind", "text", "gold"].map(|name| Some(name.to_owned()));
    assert_eq!(
        fixture.each(|prompt| [prompt.row_id, prompt.tag, prompt.text, prompt.ground_truth]),
        [["first", "hard", "3 + 3?", "6"]]
    );
    assert_eq!(fixture.step(Cursors::new()).prompts[0].text, RENDERED);
}

#[test]
fn only_some_graders_need_a_ground_truth() {
    let code = with(row("2"), "tag", json!("code"));
    let golds = [json!({"N": 2}), Value::Null, json!(" x ")];
    let mut rows = golds.map(|gold| with(code.clone(), "ground_truth", gold)).to_vec();
    rows.push(row("1"));
    let mut fixture = Fixture::with_rows(&rows);
    let (worker_cls, tag_included) = (RewardWorker::Code, vec!["code".to_owned()]);
    let rewards = &mut fixture.config.rewards;
    rewards["math"].tag_included = vec!["sum".to_owned()];
    rewards.insert("sandbox".to_owned(), Reward { worker_cls, tag_included, ..Reward::default() });
    assert_eq!(fixture.each(|prompt| prompt.ground_truth), [r#"{"N":2}"#, "", "x", "1"]);
}

#[test]
fn a_contests_starter_code_follows_its_question() {
    let asked = |question: &str, starter: &str| json!({"question": question, "starter_code": starter, "input_output": "{}"});
    let rows =
        [asked("Add.", "def f(x):\n  "), asked("2 + 2?", ""), asked("Use def f(x):", "def f(x):")];
    let mut fixture = Fixture::with_rows(&rows).asking("question");
    fixture.config.rewards["math"].worker_cls = RewardWorker::Code;
    let expected = ["Add.\n\n```python\ndef f(x):\n```", "2 + 2?", "Use def f(x):"];
    assert_eq!(
        fixture.each(|prompt| prompt.text),
        expected.map(|it| RENDERED.replace("2 + 2?", it))
    );
}

#[test]
#[ignore = "needs ../shared"]
fn corpus_of_gsm8k_loads_whole() {
    let path = fixture_path("../../../shared/data/gsm8k/test.jsonl");
    let mut fixture = worked("#### 4");
    fixture.config.validation.data_args.file_name = vec![path];
    fixture.config.val_prompt_length = Some(2000);
    let answers = fixture.each(|prompt| prompt.ground_truth);
    assert_eq!((answers.len(), answers[0].as_str()), (1319, "18"));
}
