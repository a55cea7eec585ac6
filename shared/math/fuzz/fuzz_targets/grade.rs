//! Reads two answers with a `~` between them, and compares them in both orders.
#![no_main]

use reroll_math::{Answer, Outcome, grade};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let (gold, response) = text.split_once('~').unwrap_or(("12", &text));
    let (a, b) = (Answer::read(gold), Answer::read(response));
    let outcomes = [a.compare(&b), b.compare(&a)];
    assert!(a.is_empty() || a.compare(&a) == Outcome::Equal);
    // The budget may run out in one order just before the other finds the verdict.
    assert!(outcomes[0] == outcomes[1] || outcomes.contains(&Outcome::OverBudget));
    grade(&text, response, gold, false);
});
