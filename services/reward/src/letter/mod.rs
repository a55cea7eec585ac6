//! The rewards for choosing one of several lettered options.

mod choice;

use crate::text::{after_reasoning, penalised, penalised_for_repetition, without_end_tokens};
use crate::{Grader, Grading, Outcome, RowCheck};
use choice::Choice;
use reroll_config::{LetterRewards, RewardWorker};
use reroll_protocol::{Failure, Prompt, Reason, Response, Verdict};
use std::collections::BTreeSet;

const REPETITION_WEIGHT: f64 = 0.5;
/// Later letters are options only where the ground truth is one of them.
const LAST_OPTION: char = 'J';

struct LetterGrader;

pub fn open(_: &Grading<'_>) -> Result<Box<dyn Grader>, Failure> {
    Ok(Box::new(LetterGrader))
}

pub fn check_row(prompt: &Prompt) -> RowCheck {
    gold_letter(&prompt.ground_truth).map(|_| None)
}

impl Grader for LetterGrader {
    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure> {
        group.each(|response| grade(group, response))
    }
}

fn grade(Grading { settings, prompt, .. }: &Grading<'_>, response: &Response) -> Outcome {
    let gold = gold_letter(&prompt.ground_truth)?;
    let text = without_end_tokens(&response.text);
    let Choice { letters, is_boxed } = after_reasoning(&prompt.text, text)
        .map(|answer| Choice::of(answer, &prompt.text, gold.max(LAST_OPTION)))
        .unwrap_or_default();
    let is_crossthinkqa = settings.worker_cls == RewardWorker::Crossthinkqa;
    let needs_box = settings.worker_cls == RewardWorker::MultipleChoice
        || is_crossthinkqa && settings.reward_type == LetterRewards::Strict;
    let is_right = letters == BTreeSet::from([gold]);
    let verdict = Verdict::binary(if letters.is_empty() || needs_box && !is_boxed {
        Reason::NoAnswer
    } else if is_right {
        Reason::Correct
    } else {
        Reason::Wrong
    });
    if !is_crossthinkqa {
        return Ok(verdict);
    }

    let base = match (settings.reward_type, is_right, is_boxed) {
        (_, true, true) | (LetterRewards::Loose, true, false) => 1.0,
        (LetterRewards::Soft, true, false) => 0.5,
        (LetterRewards::Soft, false, true) => -0.5,
        _ => -1.0,
    };
    let repetition_weight = settings.repetition_penalty_weight.unwrap_or(REPETITION_WEIGHT);
    let verdict = penalised_for_repetition(verdict.with_reward(base), repetition_weight, text);
    // Text that comes without its tokens has no length.
    if response.ids.is_empty() {
        return Ok(verdict);
    }
    Ok(penalised(verdict, "brevity_penalty", settings.response_length_penalty_coef, || {
        0.5 * ((400.0 - response.ids.len() as f64) / 300.0).clamp(0.0, 1.0)
    }))
}

/// Reads the option's letter from a ground truth such as `B`, `(B)`, `b` or `B. iron`.
fn gold_letter(ground_truth: &str) -> Result<char, String> {
    let text = ground_truth.trim().trim_start_matches('(');
    match text.as_bytes() {
        [letter] | [letter, b')' | b'.' | b':', ..] if letter.is_ascii_alphabetic() => {
            Ok(letter.to_ascii_uppercase().into())
        }
        _ => Err(format!("ground_truth is `{ground_truth:.60}`, not an option's letter such as B")),
    }
}
