//! The math reward: 1 if the final answer equals the ground truth, else 0.

use crate::text::after_reasoning;
use crate::{Grader, Grading, Outcome, RowCheck};
use reroll_math::{Answer, Outcome as Comparison};
use reroll_protocol::{Failure, Finish, Prompt, Reason, Response, Verdict};

/// Grades the text after the reasoning. Its work is bounded by size and steps, so it needs no clock.
struct MathGrader;

pub fn open(_: &Grading<'_>) -> Result<Box<dyn Grader>, Failure> {
    Ok(Box::new(MathGrader))
}

pub fn check_row(prompt: &Prompt) -> RowCheck {
    let gold = Answer::read(&prompt.ground_truth);
    if gold.is_empty() {
        return Err("the ground truth is empty".to_owned());
    }
    Ok((!gold.is_parsed())
        .then_some("have a ground truth that cannot be parsed as math and is compared as text"))
}

impl Grader for MathGrader {
    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure> {
        group.each(|response| grade(group, response))
    }
}

fn grade(Grading { settings, prompt, .. }: &Grading<'_>, response: &Response) -> Outcome {
    let gold = &prompt.ground_truth;
    if gold.trim().is_empty() {
        return Err("the ground truth is empty".to_owned());
    }
    let comparison = after_reasoning(&prompt.text, &response.text)
        .filter(|_| response.finish != Finish::Length)
        .and_then(|text| reroll_math::grade(&prompt.text, text, gold, settings.require_box));
    Ok(Verdict::binary(match comparison {
        Some(Comparison::Equal) => Reason::Correct,
        Some(Comparison::Different) => Reason::Wrong,
        Some(Comparison::OverBudget) => Reason::OverBudget,
        None => Reason::NoAnswer,
    }))
}
