//! The math reward: 1 if the final answer equals the ground truth, else 0.

use reroll_config::Reward;
use reroll_math::Outcome;
use reroll_protocol::{Finish, Prompt, Reason, Response, Verdict};

use crate::Grader;

const REASONING_START: &str = "<think>";
const REASONING_END: &str = "</think>";

/// Grades the text after the reasoning. Its work is bounded by size and steps, so it needs no clock.
pub struct MathGrader;

impl Grader for MathGrader {
    fn grade(
        &mut self,
        settings: &Reward,
        prompt: &Prompt,
        response: &Response,
    ) -> Result<Verdict, String> {
        let gold = &prompt.ground_truth;
        if gold.trim().is_empty() {
            return Err("the ground truth is empty".to_owned());
        }
        let outcome = after_reasoning(&prompt.text, &response.text)
            .filter(|_| response.finish != Finish::Length)
            .and_then(|text| reroll_math::grade(&prompt.text, text, gold, settings.require_box));
        let reason = match outcome {
            Some(Outcome::Equal) => Reason::Correct,
            Some(Outcome::Different) => Reason::Wrong,
            Some(Outcome::OverBudget) => Reason::OverBudget,
            None => Reason::NoAnswer,
        };
        Ok(Verdict { score: Some(f64::from(reason == Reason::Correct)), reason })
    }
}

/// `None` if reasoning that the prompt or the response opened is never closed.
fn after_reasoning<'a>(prompt: &str, response: &'a str) -> Option<&'a str> {
    let text = match response.rsplit_once(REASONING_END) {
        Some((_, text)) => text,
        None if prompt.trim_end().ends_with(REASONING_START) => return None,
        None => response,
    };
    (!text.contains(REASONING_START)).then_some(text)
}
