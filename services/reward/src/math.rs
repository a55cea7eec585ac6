//! The math reward: 1 if the final answer equals the ground truth, else 0, less any penalties.

use crate::text::{
    REASONING_END, REASONING_START, after_reasoning, opens_reasoning, penalised,
    penalised_for_repetition, without_end_tokens,
};
use crate::{Grader, Grading, Outcome, RowCheck};
use regex::{Regex, RegexBuilder};
use reroll_math::{Answer, Outcome as Comparison};
use reroll_protocol::{Failure, Finish, Prompt, Reason, Response, Verdict};

const DEFAULT_FORMAT: &str = "^<think>.*?</think>.*?<answer>.*?</answer>$";
const MAX_BLOCK_CHARACTERS: usize = 100;
const CHARACTERS_PER_PENALTY: f64 = 20_000.0;

/// Grades the text after the reasoning. Its work is bounded by size and steps, so it needs no clock.
struct MathGrader {
    format: Regex,
}

pub fn open(grading: &Grading<'_>) -> Result<Box<dyn Grader>, Failure> {
    let source = grading.settings.format_pattern.as_deref().unwrap_or(DEFAULT_FORMAT);
    let format = RegexBuilder::new(source).dot_matches_new_line(true).multi_line(true).build();
    let format = format.map_err(|cause| grading.invalid("format_pattern", cause))?;
    Ok(Box::new(MathGrader { format }))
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
        group.each(|response| {
            let text = without_end_tokens(&response.text);
            Ok(self.with_penalties(Verdict::binary(reason(group, response, text)?), group, text))
        })
    }
}

impl MathGrader {
    fn with_penalties(&self, verdict: Verdict, group: &Grading<'_>, text: &str) -> Verdict {
        let Grading { settings, prompt, .. } = group;
        let repetition_weight = settings.repetition_penalty_weight.unwrap_or_default();
        let verdict = penalised_for_repetition(verdict, repetition_weight, text);
        let verdict = penalised(verdict, "format_penalty", settings.format_penalty_weight, || {
            // No response could meet the default if the template has written its first tag.
            let lacks_tag = settings.format_pattern.is_none() && opens_reasoning(&prompt.text);
            let whole = [if lacks_tag { REASONING_START } else { "" }, text].concat();
            f64::from(self.format.find(&whole).is_none_or(|found| found.start() > 0))
        });
        let verdict =
            penalised(verdict, "long_block_penalty", settings.long_block_penalty_weight, || {
                f64::from(text.split(' ').any(|block| block.chars().count() > MAX_BLOCK_CHARACTERS))
            });
        penalised(verdict, "length_penalty", settings.length_penalty_weight, || {
            text.chars().count() as f64 / CHARACTERS_PER_PENALTY
        })
    }
}

fn reason(group: &Grading<'_>, response: &Response, text: &str) -> Result<Reason, String> {
    let Grading { settings, prompt, .. } = group;
    let gold = &prompt.ground_truth;
    if gold.trim().is_empty() {
        return Err("the ground truth is empty".to_owned());
    }
    let comparison = after_reasoning(&prompt.text, text)
        .filter(|_| response.finish != Finish::Length)
        .filter(|_| !(settings.strict_think_tags && has_stray_tags(&prompt.text, text)))
        .and_then(|text| reroll_math::grade(&prompt.text, text, gold, settings.require_box));
    Ok(match comparison {
        Some(Comparison::Equal) => Reason::Correct,
        Some(Comparison::Different) => Reason::Wrong,
        Some(Comparison::OverBudget) => Reason::OverBudget,
        None => Reason::NoAnswer,
    })
}

/// Reasoning may open once, in the prompt or at the start of the response, and close once.
fn has_stray_tags(prompt: &str, text: &str) -> bool {
    let opened = text.trim_start().strip_prefix(REASONING_START);
    let rest = opened.filter(|_| !opens_reasoning(prompt)).unwrap_or(text);
    rest.contains(REASONING_START) || rest.matches(REASONING_END).count() > 1
}
