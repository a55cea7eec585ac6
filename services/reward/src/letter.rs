//! The rewards for choosing one of several lettered options.

use crate::text::{
    after_reasoning, pattern, penalised, penalised_for_repetition, splits_a_word,
    without_end_tokens,
};
use crate::{Grader, Grading, Outcome, RowCheck};
use regex::Regex;
use reroll_config::{LetterRewards, RewardWorker};
use reroll_math::LastBox;
use reroll_protocol::{Failure, Prompt, Reason, Response, Verdict};
use std::collections::BTreeSet;
use std::sync::LazyLock;

const REPETITION_WEIGHT: f64 = 0.5;
/// Later letters are options only where the ground truth is one of them.
const LAST_OPTION: char = 'J';
/// Only the last few "answer is" phrases are read. Each may run to the end of the text, so reading
/// all would take quadratic time.
const ANNOUNCEMENTS_READ: usize = 8;

static ANNOUNCEMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i:answer(?: is\b|\**:)|<answer>)[:*\s]*"));
static DENIAL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?i:(?:\w+ly )?(?:not|never|neither|anything but))\b"));
static SENTENCE_END: LazyLock<Regex> = LazyLock::new(|| pattern(r"[.!?]\s|。|\w[^\w\n]*\n"));
/// What follows "A" or "I" where they are English words.
static PROSE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?: +|['’])([a-z]+)"));
const AFTER_AN_OPTION: [&str; 8] = ["or", "and", "is", "because", "since", "as", "but", "seems"];

struct LetterGrader;

/// The options that a response gives as its answer.
#[derive(Default)]
struct Choice {
    letters: BTreeSet<char>,
    is_boxed: bool,
}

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
        .map(|answer| choice(answer, gold.max(LAST_OPTION)))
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

/// Reads the last box, or else the last sentence with a letter after "answer is", or else all the
/// text.
fn choice(text: &str, last_option: char) -> Choice {
    match LastBox::of(text) {
        LastBox::Unclosed => return Choice::default(),
        LastBox::Closed(content) if !content.trim().is_empty() => {
            let bare = content.trim().trim_start_matches(r"\text");
            let bare = bare.trim_matches(['{', '}', '(', ')', ' ']).to_ascii_uppercase();
            let content = if bare.len() == 1 { bare.as_str() } else { content };
            return Choice { letters: options_in(content, last_option), is_boxed: true };
        }
        LastBox::Closed(_) | LastBox::Absent => {}
    }
    let announcements = Vec::from_iter(ANNOUNCEMENT.find_iter(text).map(|found| found.end()));
    if announcements.is_empty() {
        return Choice { letters: options_in(text, last_option), is_boxed: false };
    }
    let announced = |&start: &usize| {
        let rest = &text[start..];
        let sentence = &rest[..SENTENCE_END.find(rest).map_or(rest.len(), |end| end.end())];
        let mut letters = options_in(sentence, last_option);
        // In mid-sentence, the article would have no capital.
        letters.extend(sentence.starts_with("A ").then_some('A'));
        let is_denial = DENIAL.is_match(sentence);
        (!letters.is_empty()).then(|| if is_denial { BTreeSet::new() } else { letters })
    };
    let latest = announcements.iter().rev().take(ANNOUNCEMENTS_READ).find_map(announced);
    Choice { letters: latest.unwrap_or_default(), is_boxed: false }
}

/// The option letters that stand alone.
fn options_in(text: &str, last_option: char) -> BTreeSet<char> {
    let stands_alone = |&(start, letter): &(usize, &str)| {
        let (before, after) = (&text[..start], &text[start + 1..]);
        let is_word = || {
            matches!(letter, "A" | "I")
                && !before.ends_with("ption ")
                && PROSE.captures(after).is_some_and(|next| !AFTER_AN_OPTION.contains(&&next[1]))
        };
        !splits_a_word(before, letter) && !splits_a_word(letter, after) && !is_word()
    };
    let found = text.match_indices(|c: char| ('A'..=last_option).contains(&c)).filter(stands_alone);
    found.flat_map(|(_, letter)| letter.chars()).collect()
}
