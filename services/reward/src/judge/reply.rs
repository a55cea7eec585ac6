//! From a judge's reply to a verdict. Where a reply could be read two ways it is not read at all,
//! since a wrong reward teaches the policy and a masked one does not.

use crate::Outcome;
use crate::text::{REASONING_START, after_reasoning, pattern};
use regex::Regex;
use reroll_config::JudgeParser;
use reroll_protocol::{ChatReply, Reason, Verdict};
use std::sync::LazyLock;

macro_rules! patterns {
    ($($(#[$doc:meta])* $name:ident = $source:expr;)*) => {$(
        $(#[$doc])*
        static $name: LazyLock<Regex> = LazyLock::new(|| pattern($source));
    )*};
}

patterns! {
    WORD = r"(?i)\b(?:yes|no)\b";
    /// "Yes or no" and the like, which repeat the question or hedge, and are no verdict.
    BOTH = r"(?i)\b(?:yes|no)\W*\s(?:or|and)\s\W*(?:yes|no)\b|\b(?:yes|no)\s*/\s*(?:yes|no)\b";
    /// "No, it differs" opens with a verdict, and "No doubt" does not.
    OPENING = r#"^\W*(?:(?i:(?:final )?(?:verdict|answer|judge?ment))\W+)?(?:((?i:yes)|NO)\b|((?i:no))["'`)\]}]*\s*(?:$|\n|[.,!:;(—–。，]|- ))"#;
    /// The last sentence, line or labelled value is the bare word.
    CLOSING = r"(?i)(?:[.!?:：。\n]|\\boxed)\W*\b(yes|no)\W*$";
    /// A verdict within a sentence, as in "so the answer is YES".
    STATED = r"\b(?i:is|say|so|therefore)\W+(?:(YES|NO)\b|((?i:yes|no))\W*$)";

    LABELLED_MARK = r#"(?i)\bscore["']?\s*(?:[:：=]|is\b)[\s"'\[]*(-?[0-9]+(?:\.[0-9]+)?)"#;
    /// A line that is only a mark.
    LONE_MARK = r"(?im)^[\s#\[]*(?:final )?score\s*[:：=][\s\[]*(-?[0-9]+(?:\.[0-9]+)?)[\s\]]*(?:/\s*10)?[.\s]*$";
    BARE_MARK = r"^[\s\[]*([0-9]+(?:\.[0-9]+)?)[\s\]]*(?:/\s*10)?[.\s]*$";
    /// After a number: its scale, or what makes it no single mark.
    MARK_SEQUEL = r"(?i)^(?:\s*(?:/|out of)\s*([0-9]+)|[ \t]*(?:[-–]|to|or)[ \t]*[0-9]|[,e][0-9]|%)";
}

pub fn verdict(parser: JudgeParser, reply: &ChatReply) -> Outcome {
    let opened = if reply.starts_in_reasoning { REASONING_START } else { "" };
    let text = after_reasoning(opened, &reply.text).unwrap_or_default().replace(['*', '_'], " ");
    let (verdict, wanted) = match parser {
        JudgeParser::YesNo => (yes_or_no(&text, reply.is_cut_off).map(f64::from), "YES or NO"),
        JudgeParser::Score => (mark(&text, reply.is_cut_off), "mark from 0 to 10"),
    };
    let Some(score) = verdict else {
        let advice =
            if reply.is_cut_off { "; it was cut off, so raise max_new_tokens" } else { "" };
        return Err(format!(
            "the judge's reply has no clear {wanted}{advice}: `{:.200}`",
            reply.text
        ));
    };
    Ok(Verdict::new(score, if score == 1.0 { Reason::Correct } else { Reason::Wrong }))
}

fn yes_or_no(text: &str, is_cut_off: bool) -> Option<bool> {
    let text = BOTH.replace_all(text, "either");
    let is_yes = |word: regex::Match| word.len() == "yes".len();
    let found =
        |pattern: &Regex| pattern.captures(&text)?.iter().skip(1).flatten().next().map(is_yes);
    let opening = found(&OPENING);
    // What a judge writes before it has come to its end is only deliberation.
    if is_cut_off {
        return opening;
    }
    match (opening, found(&CLOSING)) {
        (Some(first), Some(last)) => (first == last).then_some(first),
        (None, None) => found(&STATED)
            .filter(|&stated| WORD.find_iter(&text).all(|word| is_yes(word) == stated)),
        (Some(first), None) => found(&STATED).is_none_or(|last| last == first).then_some(first),
        (None, last) => last,
    }
}

/// Reads a mark out of 10, and scales it to between 0 and 1.
fn mark(text: &str, is_cut_off: bool) -> Option<f64> {
    // A judge may quote a mark from the response, but hardly on a line of its own.
    let numbers = [&BARE_MARK, &LONE_MARK, &LABELLED_MARK]
        .into_iter()
        .map(|pattern| Vec::from_iter(pattern.captures_iter(text).filter_map(|mark| mark.get(1))))
        .find(|numbers| !numbers.is_empty())?;
    let value = |number: &regex::Match| {
        let rest = &text[number.end()..];
        let is_out_of_ten = MARK_SEQUEL
            .captures(rest)
            .is_none_or(|sequel| sequel.get(1).is_some_and(|scale| scale.as_str() == "10"));
        // A reply that is cut off after "1" may have been on its way to "10".
        let is_whole = !(is_cut_off && rest.is_empty() && number.as_str() == "1");
        let value: f64 = number.as_str().parse().ok()?;
        (is_out_of_ten && is_whole && (0.0..=10.0).contains(&value)).then_some(value / 10.0)
    };
    let first = value(&numbers[0])?;
    numbers.iter().all(|number| value(number) == Some(first)).then_some(first)
}
