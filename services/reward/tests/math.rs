use std::path::Path;

use reroll_config::Reward;
use reroll_protocol::Reason::{Correct, NoAnswer, Wrong};
use reroll_protocol::{Finish, Prompt, Reason, Response};
use reroll_reward::{Grader, MathGrader};
use serde_json::Value;

fn prompt(gold: &str) -> Prompt {
    Prompt { ground_truth: gold.to_owned(), ..Prompt::default() }
}

fn response(text: &str) -> Response {
    Response { ids: vec![0], log_probs: vec![0.0], text: text.to_owned(), finish: Finish::EndToken }
}

fn grade(settings: &Reward, prompt: &Prompt, response: &Response) -> Option<Reason> {
    let verdict = MathGrader.grade(settings, prompt, response).ok()?;
    assert_eq!(verdict.score, Some(f64::from(verdict.reason == Correct)));
    Some(verdict.reason)
}

/// `None` for a gold that is not a number.
fn reason(gold: &str, text: &str) -> Option<Reason> {
    grade(&Reward::default(), &prompt(gold), &response(text))
}

#[test]
fn the_answer_is_the_last_box_or_else_the_last_number() {
    let table = [
        ("7 + 5 = 12.", Correct),
        ("12 is wrong, it is 13", Wrong),
        ("I do not know.", NoAnswer),
        ("\\boxed{12}\n\nThat took 3 steps.", Correct),
        (r"\boxed{11}, no: \boxed {\frac{24}{2}}", Correct),
        (r"\boxed{12}, no: \fbox{11}", Wrong),
        (r"$\boxed 12$", Correct),
        (r"\boxed{7 + 5}", Wrong),
        (r"\boxed{twelve} 12", Wrong),
        (r"\boxed{} 12", NoAnswer),
        (r"\boxed{12} or rather \boxed{12", NoAnswer),
        (r"<think>\boxed{11}</think> It is 12", Correct),
        (r"<think>\boxed{12}</think> Unsure.", NoAnswer),
        (r"<think>\boxed{12}", NoAnswer),
    ];
    for (text, expected) in table {
        assert_eq!(reason("12", text), Some(expected), "{text}");
    }
    assert_eq!(reason("twelve", "12"), None);
}

#[test]
fn a_cut_off_response_has_no_answer() {
    let ending = |finish| {
        grade(&Reward::default(), &prompt("12"), &Response { finish, ..response(r"\boxed{12}") })
    };
    assert_eq!(ending(Finish::Length), Some(NoAnswer));
    assert_eq!(ending(Finish::StopString), Some(Correct));
}

#[test]
fn reasoning_that_the_prompt_opens_has_to_be_closed() {
    let opened = Prompt { text: "assistant\n<think>\n".to_owned(), ..prompt("12") };
    assert_eq!(grade(&Reward::default(), &opened, &response(r"\boxed{12}")), Some(NoAnswer));
    assert_eq!(grade(&Reward::default(), &opened, &response("</think>12")), Some(Correct));
}

#[test]
fn a_box_can_be_required() {
    let strict = Reward { require_box: true, ..Reward::default() };
    assert_eq!(grade(&strict, &prompt("12"), &response("12")), Some(NoAnswer));
    assert_eq!(grade(&strict, &prompt("12"), &response(r"\boxed{12}")), Some(Correct));
}

#[test]
fn case_9_an_enormous_answer_is_wrong() {
    assert_eq!(reason("12", r"\boxed{7^{7^{7^{7^{7}}}}}"), Some(Wrong));
    assert_eq!(reason("12", &format!(r"\boxed{{{}}}", "12".repeat(1 << 19))), Some(Wrong));
}

fn corpus(name: &str) -> Option<Vec<Value>> {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/reference/math").join(name);
    let Ok(text) = std::fs::read_to_string(&path) else {
        eprintln!("skipped: {} is absent", path.display());
        return None;
    };
    Some(text.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

#[test]
fn agrees_with_the_labelled_pairs_whose_gold_is_a_number() {
    let Some(pairs) = corpus("pairs.jsonl") else { return };
    let (mut graded, mut false_accepts, mut false_rejects) = (0, Vec::new(), Vec::new());
    for pair in &pairs {
        let Some(reason) =
            reason(pair["gold"].as_str().unwrap(), pair["response"].as_str().unwrap())
        else {
            continue;
        };
        graded += 1;
        match (reason == Correct, pair["expected"] == true) {
            (true, false) => false_accepts.push((&pair["gold"], &pair["response"])),
            (false, true) => false_rejects.push(pair),
            _ => {}
        }
    }
    println!(
        "{graded} pairs, {} false accepts, {} false rejects",
        false_accepts.len(),
        false_rejects.len()
    );
    assert!(graded > 1000, "only {graded} golds are numbers");
    assert!(false_accepts.is_empty(), "{false_accepts:#?}");
    // The gold `x = 5` is read as a number, but seeing it in `x - 5 = 0` takes algebra.
    false_rejects.retain(|pair| pair["kind"] != "equation");
    assert!(false_rejects.is_empty(), "{false_rejects:#?}");
}

#[test]
fn hostile_responses_get_the_right_verdict() {
    let Some(cases) = corpus("hostile.jsonl") else { return };
    for case in &cases {
        let parts: Vec<(String, usize)> = serde_json::from_value(case["parts"].clone()).unwrap();
        let text: String = parts.iter().map(|(part, count)| part.repeat(*count)).collect();
        // Where the gold is not a number, the response is still read, against one that is.
        let reason = reason(case["gold"].as_str().unwrap(), &text).or_else(|| reason("7", &text));
        assert!(
            case["expected"].as_bool().is_none_or(|right| right == (reason == Some(Correct))),
            "{case}"
        );
    }
}
