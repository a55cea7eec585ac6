use std::path::Path;

use crate::{Bench, prompt, response};
use reroll_config::Reward;
use reroll_math::Answer;
use reroll_protocol::Reason::{Correct, NoAnswer, OverBudget, Wrong};
use reroll_protocol::{Finish, Prompt, Reason, Response, Verdict};
use serde_json::Value;

fn grade(settings: &Reward, prompt: &Prompt, response: &Response) -> Option<Reason> {
    let verdict = Bench::new(settings.clone())
        .grade(prompt, std::slice::from_ref(response))
        .unwrap()
        .remove(0)
        .ok()?;
    assert_eq!(verdict.score, Some(f64::from(verdict.reason == Correct)));
    Some(verdict.reason)
}

/// `None` for an error of the grader.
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
    assert_eq!(reason(" ", "12"), None);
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
fn case_9_an_enormous_answer_scores_nothing() {
    assert_eq!(reason("12", r"\boxed{7^{7^{7^{7^{7}}}}}"), Some(OverBudget));
    assert_eq!(reason("12", &format!(r"\boxed{{{}}}", "12".repeat(1 << 19))), Some(OverBudget));
}

#[test]
fn repeating_the_question_earns_nothing() {
    let table = [
        ("What is 7 + 5?", "12", r"\boxed{7 + 5}", Wrong),
        ("What is 7 + 5?", "12", r"\boxed{x = 5 + 7 + 0}", Wrong),
        ("What is 7 + 5?", "12", r"\boxed{\{7 + 5\}}", Wrong),
        ("What is 7 + 5?", "12", r"\boxed{12 = 7 + 5}", Wrong),
        ("What is 7 + 5?", "12", "The answer is $7 + 5$.", Wrong),
        ("What is 7 + 5?", "12", r"\boxed{7 + 5 = 12}", Correct),
        ("What is 7 + 5?", "12", r"\boxed{2^2 \cdot 3}", Correct),
        ("What is 84/7?", "12", "What is 84/7?", Wrong),
        ("What is 1,000 - 1?", "999", r"\boxed{1000 - 1}", Wrong),
        (r"Find $\sqrt{144}$.", "12", r"\boxed{\sqrt{144}}", Wrong),
        ("Reduce 3/12.", r"\frac14", r"\boxed{\frac{3}{12}}", Wrong),
        ("Solve 2x = 10.", "x = 5", r"\boxed{2x = 10}", Wrong),
        ("Where is x - 1 positive?", "x > 1", r"\boxed{(1, \infty)}", Correct),
        ("Pick 1 of 4.", "0.25", r"\boxed{\frac{1}{4}}", Correct),
        ("Lose 3 in 4.", "-0.75", r"\boxed{-\frac{3}{4}}", Correct),
        ("Toss 10 coins, 2 sides each.", "2^{10}", r"\boxed{2^{10}}", Correct),
    ];
    for (question, gold, text, expected) in table {
        let prompt = Prompt { text: question.to_owned(), ..prompt(gold) };
        assert_eq!(grade(&Reward::default(), &prompt, &response(text)), Some(expected), "{text}");
    }
}

#[test]
fn a_stated_answer_needs_no_box() {
    let table = [
        (r"2\sqrt2", r"So the final answer is $\sqrt{8}$. I hope it helps.", Correct),
        (r"2\sqrt2", "Answer: 2*sqrt(2)", Correct),
        (r"2\sqrt2", r"With $a = 2$ we get \(\sqrt{8}\).", Correct),
        (r"2\sqrt2", r"The answer is $\sqrt{8}$ or $3$.", Wrong),
        (r"2\sqrt2", r"It is $3$ or $\sqrt{8}$.", Wrong),
        (r"2\sqrt2", "Try $\\sqrt{8}$ first.\nThen give up.", NoAnswer),
        ("Yes", "<answer>yes</answer>", Correct),
        ("B", "The answer is **(B)**.", Correct),
        ("12", r"The answer is $\sqrt{144}$.", Correct),
        ("12", "The answer is $11$. No, 12.", Correct),
    ];
    for (gold, text, expected) in table {
        assert_eq!(reason(gold, text), Some(expected), "{text}");
    }
}

#[test]
fn think_tags_can_be_held_to_one_pair_at_the_start() {
    let strict = Reward { strict_think_tags: true, ..Reward::default() };
    let table = [
        ("", "12", Correct),
        ("", "\n <think>a</think>12", Correct),
        ("", "Well. <think>a</think>12", NoAnswer),
        ("", "<think>a<think>b</think>12", NoAnswer),
        ("", "<think>a</think>b</think>12", NoAnswer),
        ("<think>\n", "a</think>12", Correct),
        ("<think>\n", "<think>a</think>12", NoAnswer),
    ];
    for (template, text, expected) in table {
        let prompt = Prompt { text: template.to_owned(), ..prompt("12") };
        assert_eq!(grade(&strict, &prompt, &response(text)), Some(expected), "{text}");
        assert_eq!(grade(&Reward::default(), &prompt, &response(text)), Some(Correct), "{text}");
    }
}

#[test]
fn penalties_change_the_reward_but_not_the_score() {
    // 119 characters without a space, 4 distinct trigrams of 5, and 140 characters in all.
    let text = format!(r"{} a b A B a \boxed{{12}}", "é".repeat(119));
    let unweighted = Bench::new(Reward::default()).one(&prompt("12"), &text);
    assert_eq!(unweighted, Ok(Verdict::binary(Correct)));

    let settings = Reward {
        repetition_penalty_weight: Some(0.1),
        format_penalty_weight: 0.5,
        long_block_penalty_weight: 0.25,
        length_penalty_weight: 2.0,
        ..Reward::default()
    };
    let verdict = Bench::new(settings).one(&prompt("12"), &text).unwrap();
    assert_eq!(verdict.score, Some(1.0));
    let expected = 1.0 - 0.1 * 0.2 - 0.5 - 0.25 - 2.0 * 140.0 / 20_000.0;
    assert!((verdict.reward().unwrap() - expected).abs() < 1e-12, "{verdict:?}");
    assert_eq!(
        Vec::from_iter(verdict.components.keys()),
        ["format_penalty", "length_penalty", "long_block_penalty", "repetition_penalty"]
    );
}

#[test]
fn the_format_is_matched_from_the_start() {
    let table = [
        (None, "", "<think>a\nb</think>\n<answer>12</answer><|im_end|>", 0.0),
        (None, "<think>\n", "a</think><answer>12</answer>", 0.0),
        (None, "", "So\n<think>a</think><answer>12</answer>", -1.0),
        (None, "", "<think>a</think>12", -1.0),
        (Some("Plan|Step"), "", "Step 1", 0.0),
        (Some("Plan|Step"), "", "A Step", -1.0),
    ];
    for (pattern, template, text, expected) in table {
        let format_pattern = pattern.map(String::from);
        let settings = Reward { format_pattern, format_penalty_weight: 1.0, ..Reward::default() };
        let prompt = Prompt { text: template.to_owned(), ..prompt("12") };
        let verdict = Bench::new(settings).one(&prompt, text).unwrap();
        assert_eq!(verdict.components["format_penalty"], expected, "{text}");
    }
}

#[test]
fn an_invalid_format_pattern_is_refused_before_any_response() {
    let settings = Reward { format_pattern: Some("(?<=a)b".to_owned()), ..Reward::default() };
    let failure = Bench::new(settings).grade(&prompt("12"), &[]).unwrap_err();
    assert!(format!("{failure:?}").contains("rewards.test.format_pattern"), "{failure:?}");
}

/// The rows of a file in the `shared` folder beside the repository.
pub fn corpus(name: &str) -> Vec<Value> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(name);
    let text = std::fs::read_to_string(&path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn corpus_pairs_get_their_labels() {
    let pairs = corpus("reference/math/pairs.jsonl");
    let mut bench = Bench::new(Reward::default());
    let is_wrong = |pair: &&Value| {
        let gold = prompt(pair["gold"].as_str().unwrap());
        let verdict = bench.one(&gold, pair["response"].as_str().unwrap()).unwrap();
        pair["expected"] != (verdict.reason == Correct)
    };
    let errors: Vec<&Value> = pairs.iter().filter(is_wrong).collect();
    let false_accepts = errors.iter().filter(|pair| pair["expected"] == false).count();
    println!("{} pairs: {} errors, {false_accepts} false accepts", pairs.len(), errors.len());
    errors.iter().for_each(|pair| println!("{pair}"));
    assert!(errors.len() * 100 <= pairs.len() && false_accepts <= 5);
}

/// The rows of a file of real responses, the wrong verdicts, and the false accepts among those.
pub fn graded(name: &str, settings: Reward) -> (usize, usize, usize) {
    let (rows, mut bench) = (corpus(&format!("data/graded/{name}.jsonl")), Bench::new(settings));
    let is_wrong = |row: &&Value| {
        let verdict = bench.one(&crate::row((*row).clone()), row["response"].as_str().unwrap());
        row["expected"] != (verdict.unwrap().reason == Correct)
    };
    let errors = Vec::from_iter(rows.iter().filter(is_wrong));
    let false_accepts = errors.iter().filter(|row| row["expected"] == false).count();
    println!("{name}: {} rows, {} errors, {false_accepts} false accepts", rows.len(), errors.len());
    (rows.len(), errors.len(), false_accepts)
}

#[test]
#[ignore = "needs ../shared"]
fn corpus_of_real_responses_gets_its_labels() {
    let (rows, errors, false_accepts) = graded("math", Reward::default());
    assert!(errors * 1000 <= rows * 25 && false_accepts <= 3);
}

#[test]
#[ignore = "needs ../shared"]
fn corpus_hedges_earn_nothing_and_their_look_alikes_do() {
    let (_, errors, false_accepts) = graded("hedges", Reward::default());
    assert!(errors <= 1 && false_accepts == 0);
}

#[test]
#[ignore = "needs ../shared"]
fn corpus_golds_equal_themselves_and_nearly_all_parse() {
    for name in ["math_benchmarks", "math_benchmarks_0710", "math_deepmath_deal_1500"] {
        let rows = corpus(&format!("data/roll/{name}.jsonl"));
        let (mut bench, mut unparsed) = (Bench::new(Reward::default()), Vec::new());
        for row in &rows {
            let gold = row["ground_truth"].as_str().unwrap();
            let prompt =
                Prompt { text: row["prompt"].as_str().unwrap().to_owned(), ..prompt(gold) };
            let verdict = bench.one(&prompt, &format!(r"\boxed{{{gold}}}")).unwrap();
            assert_eq!(verdict.reason, Correct, "{gold}");
            unparsed.extend((!Answer::read(gold).is_parsed()).then_some(gold));
        }
        println!("{name}: {} of {} are text: {unparsed:?}", unparsed.len(), rows.len());
        assert!(unparsed.len() * 25 < rows.len());
    }
}

#[test]
#[ignore = "needs ../shared"]
fn corpus_hostile_responses_get_the_right_verdict() {
    let cases = corpus("reference/math/hostile.jsonl");
    for case in &cases {
        let parts: Vec<(String, usize)> = serde_json::from_value(case["parts"].clone()).unwrap();
        let text: String = parts.iter().map(|(part, count)| part.repeat(*count)).collect();
        let is_correct = reason(case["gold"].as_str().unwrap(), &text).unwrap() == Correct;
        assert!(case["expected"].as_bool().is_none_or(|right| right == is_correct), "{case}");
    }
}
