//! A reply that meets its constraints and says nothing keeps its score and earns no reward.

use super::{constrained, verdict};
use crate::math::corpus;
use crate::row;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reroll_protocol::Prompt;
use reroll_protocol::Reason::{Correct, NoAnswer};
use serde_json::{Value, json};

const REQUEST: &str = "Write a short note about the harbour in winter.";
const CLOSING: &str = "Is there anything else I can help with?";

fn asking(text: &str, id: &str, arguments: Value) -> Prompt {
    Prompt { text: text.to_owned(), ..constrained(id, arguments) }
}

#[track_caller]
fn assert_pays(prompt: &Prompt, paid: &[&str], unpaid: &[&str]) {
    for (texts, reason, reward) in [(paid, Correct, 1.0), (unpaid, NoAnswer, 0.0)] {
        for text in texts {
            let verdict = verdict(prompt, text);
            let earned = verdict.reward().unwrap() - 0.5 * verdict.components["repetition_penalty"];
            assert_eq!((verdict.score, verdict.reason), (Some(1.0), reason), "{text}");
            assert!((earned - reward).abs() < 1e-9, "{text}");
        }
    }
}

#[test]
fn what_a_constraint_asks_for_is_not_content() {
    let note = |id, arguments| asking(REQUEST, id, arguments);
    assert_pays(
        &note("detectable_format:json_format", json!({})),
        &[r#"{"note": "Ice grips the boats."}"#, r#""Ice grips the boats.""#],
        &[r#""smolLM""#, "{}", "42", r#"{"long descriptive key": null}"#, r#"["harbour", "note"]"#],
    );
    assert_pays(
        &note("detectable_format:title", json!({})),
        &["<<Frost>>\nBoats creak."],
        &["<<my title>>", "<<Frozen Boats Creak Softly>>", "<<Frost>> Here is the text."],
    );
    let closed = format!("{REQUEST} End with: {CLOSING}");
    assert_pays(
        &asking(&closed, "startend:end_checker", json!({"end_phrase": CLOSING})),
        &[&format!("Boats creak. {CLOSING}")],
        &[CLOSING, &format!("Sure! {CLOSING}"), &format!("smolLM. {CLOSING}")],
    );
    assert_pays(
        &note("detectable_content:postscript", json!({"postscript_marker": "P.S."})),
        &["Boats creak.\nP.S. Bring gloves."],
        &["P.S. Bring warm gloves."],
    );
    assert_pays(
        &note("detectable_content:number_placeholders", json!({"num_placeholders": 2})),
        &["[name], boats creak at [address]."],
        &["[name] [address]"],
    );
    let sections = json!({"section_spliter": "Part", "num_sections": 2});
    assert_pays(
        &note("detectable_format:multiple_sections", sections),
        &["Part 1\nIce.\nPart 2\nGulls."],
        &["Part 1\nPart 2"],
    );
    assert_pays(
        &note("keywords:existence", json!({"keywords": ["anchor", "gull"]})),
        &["A gull sleeps on the rusty anchor."],
        &["anchor gull"],
    );
    assert_pays(
        &note("combination:repeat_prompt", json!({"prompt_to_repeat": REQUEST})),
        &[&format!("{REQUEST} Boats creak.")],
        &[&format!("{REQUEST} OK."), &format!("{REQUEST} {REQUEST}")],
    );
    assert_pays(
        &note("validate_no_commas", json!({})),
        &["Boats creak.", "船在冰里"],
        &[REQUEST, "...", "a b c d", &"boats creak ".repeat(20)],
    );
}

#[test]
fn one_word_answers_a_question_of_fact_or_a_request_for_brevity() {
    let no_commas = |text| asking(text, "punctuation:no_comma", json!({}));
    assert_pays(
        &no_commas("What is the capital of France?"),
        &["Paris"],
        &["France", "Sure.", "1"],
    );
    assert_pays(&no_commas("What is 6 + 5?"), &["11"], &["6 + 5"]);
    assert_pays(&no_commas("Is ice warm?"), &["No."], &["It is."]);
    assert_pays(&no_commas("Describe winter in one word."), &["Cold"], &["Winter"]);
    assert_pays(&no_commas("What is ice? Explain it."), &["Frozen water."], &["Cold"]);
    let limit = json!({"relation": "less than", "num_words": 5});
    assert_pays(&asking(REQUEST, "length_constraints:number_words", limit), &["Icy."], &["Note."]);
}

#[test]
fn a_reply_that_the_constraint_dictates_is_paid() {
    let table = [
        ("detectable_format:constrained_response", json!({}), "My answer is yes."),
        ("validate_choice", json!({"options": "a/b"}), "b"),
        ("format:options", json!({"options": "I know or I don't know"}), "I know"),
        ("copy:copy", json!({"prompt_to_repeat": REQUEST}), REQUEST),
        ("letters:letter_counting", json!({"relation": "less than", "N": 3}), "OK"),
    ];
    for (id, arguments, reply) in table {
        assert_pays(&asking(&format!("{REQUEST} {reply}"), id, arguments), &[reply], &[]);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn corpus_of_googles_rows_pays_for_no_empty_reply() {
    let (mut scored, mut paid) = (0, Vec::new());
    for columns in corpus("data/ifeval/input_data.jsonl") {
        let (prompt, arguments) = (row(columns.clone()), columns["kwargs"].as_array().unwrap());
        let closing = arguments.iter().find_map(|it| it["end_phrase"].as_str());
        let replies = ["<<my title>>", "{}", "Sure!", "P.S. Thank you", &prompt.text];
        for reply in replies.into_iter().chain(closing) {
            let verdict = verdict(&prompt, reply);
            scored += usize::from(verdict.score == Some(1.0));
            paid.extend(
                (verdict.reward() > Some(0.0)).then(|| (columns["key"].clone(), reply.to_owned())),
            );
        }
    }
    println!("{scored} empty replies meet their constraints, and {} are paid", paid.len());
    assert!(scored > 100 && paid.is_empty(), "{paid:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn the_prompts_words_earn_nothing_in_any_order(
        words in prop::collection::vec(prop::sample::select(Vec::from_iter(REQUEST.split(' '))), 1..30),
        is_loud: bool,
    ) {
        let echo = if is_loud { words.join(" ").to_uppercase() } else { words.join("\n* ") };
        assert_pays(&asking(REQUEST, "punctuation:no_comma", json!({})), &[], &[&echo]);
    }
}
