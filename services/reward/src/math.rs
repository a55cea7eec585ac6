//! The math reward: 1 if the final answer equals the ground truth, else 0, less any penalties.
//! A judge may decide what the rules cannot.

use crate::text::{
    REASONING_END, REASONING_START, after_reasoning, opens_reasoning, penalised,
    penalised_for_repetition, without_end_tokens,
};
use crate::{Grader, Grading, Outcome, RowCheck, judge};
use regex::{Regex, RegexBuilder};
use reroll_config::Reward;
use reroll_math::{Answer, Outcome as Comparison};
use reroll_protocol::{Failure, Finish, Prompt, Reason, Response, Verdict};

const DEFAULT_FORMAT: &str = "^<think>.*?</think>.*?<answer>.*?</answer>$";
/// A component that is 1 where the judge decided, and 0 where the rules did. `view` knows its name.
const JUDGED: &str = "judged";
const MAX_BLOCK_CHARACTERS: usize = 100;
const CHARACTERS_PER_PENALTY: f64 = 20_000.0;

/// Grades the text after the reasoning. Its work is bounded by size and steps, so it needs no clock.
struct MathGrader {
    format: Regex,
    judge: Option<Box<dyn Grader>>,
}

pub fn open(grading: &Grading<'_>) -> Result<Box<dyn Grader>, Failure> {
    let source = grading.settings.format_pattern.as_deref().unwrap_or(DEFAULT_FORMAT);
    let format = RegexBuilder::new(source).dot_matches_new_line(true).multi_line(true).build();
    let format = format.map_err(|cause| grading.invalid("format_pattern", cause))?;
    let judge = grading.settings.asks_judge().then(|| judge::open(grading)).transpose()?;
    Ok(Box::new(MathGrader { format, judge }))
}

pub fn check_row(settings: &Reward, prompt: &Prompt) -> RowCheck {
    let gold = Answer::of_ground_truth(&prompt.ground_truth);
    if gold.is_empty() {
        return Err("the ground truth is empty".to_owned());
    }
    if settings.asks_judge() {
        return judge::check_row(settings, prompt);
    }
    Ok((!gold.is_parsed())
        .then_some("have a ground truth that cannot be parsed as math and is compared as text"))
}

impl Grader for MathGrader {
    fn try_out(&mut self, example: &Grading<'_>) -> Result<(), Failure> {
        self.judge.as_mut().map_or(Ok(()), |judge| judge.try_out(example))
    }

    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure> {
        if group.prompt.ground_truth.trim().is_empty() {
            return Ok(group.fail_all("the ground truth is empty".to_owned()));
        }
        let mut is_open = Vec::new();
        let mut outcomes = group.each(|response| {
            let (reason, is_decided) = by_rules(group, response);
            is_open.push(!is_decided);
            Ok(Verdict::binary(reason))
        })?;
        if let Some(judge) = &mut self.judge {
            let open = group.responses.iter().zip(&is_open).filter(|(_, is_open)| **is_open);
            let responses = Vec::from_iter(open.map(|(response, _)| response.clone()));
            let mut judged = judge.grade(&Grading { responses: &responses, ..*group })?.into_iter();
            for (outcome, is_open) in outcomes.iter_mut().zip(is_open) {
                let judged = is_open.then(|| judged.next()).flatten();
                let decided = judged.unwrap_or_else(|| outcome.clone());
                *outcome = decided.map(|it| it.with_component(JUDGED, f64::from(is_open), 0.0));
            }
        }
        let penalised = |(outcome, response): (Outcome, &Response)| {
            Ok(self.with_penalties(outcome?, group, without_end_tokens(&response.text)))
        };
        Ok(outcomes.into_iter().zip(group.responses).map(penalised).collect())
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

/// The rules' verdict, and whether it is one that a judge could not improve on.
fn by_rules(Grading { settings, prompt, .. }: &Grading<'_>, response: &Response) -> (Reason, bool) {
    let text = without_end_tokens(&response.text);
    let Some(text) = after_reasoning(&prompt.text, text)
        .filter(|_| response.finish != Finish::Length)
        .filter(|_| !(settings.strict_think_tags && has_stray_tags(&prompt.text, text)))
    else {
        return (Reason::NoAnswer, true);
    };
    match reroll_math::grade(&prompt.text, text, &prompt.ground_truth, settings.require_box) {
        Some(Comparison::Equal) => (Reason::Correct, true),
        Some(Comparison::Different) => (Reason::Wrong, true),
        Some(Comparison::OverBudget) => (Reason::OverBudget, true),
        Some(Comparison::Undecided) => (Reason::Wrong, false),
        None => (Reason::NoAnswer, settings.require_box || text.trim().is_empty()),
    }
}

/// Reasoning may open once, in the prompt or at the start of the response, and close once.
fn has_stray_tags(prompt: &str, text: &str) -> bool {
    let opened = text.trim_start().strip_prefix(REASONING_START);
    let rest = opened.filter(|_| !opens_reasoning(prompt)).unwrap_or(text);
    rest.contains(REASONING_START) || rest.matches(REASONING_END).count() > 1
}
