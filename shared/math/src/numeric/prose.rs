//! Finds the number that running text ends on.

use std::sync::LazyLock;

use regex::Regex;

use super::{MAX_ANSWER_BYTES, Number, markup, value};
use crate::{pattern, unit};

/// How much text is read before the last digit. A number that begins earlier is too long anyway.
const BEFORE_BYTES: usize = 2 * MAX_ANSWER_BYTES;
const AFTER_BYTES: usize = 100;

static START: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\frac|\.?[0-9]+"));
/// With a space after it a dash is a sign only where it can be neither a bullet nor a pause.
static MINUS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:-[$€£]?|(?:[=(≈]|\bis) *- +[$€£]?|(?i:\bnegative) )$"));
/// A dash after an operand: `7-3`, `7 -3`, `x-3`, `(2+5)-3`.
static SUBTRACTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:[a-zA-Z0-9)\]}%°]|(?:[0-9]|\b[b-z]) +)-[$€£]?$"));
/// Matches text that makes the number after it part of a larger term, or one of two alternatives.
static JOINED_BEFORE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:[\^/√±] *[-(]*|[\w}]_|[a-zA-Z]|(?:sqrt|log|ln|sin|cos|tan|exp|\\pm)[ (]*-?",
        r"|(?:\\[a-z]+|[\^_}\]])\{(?:[^{}\n]|\{[^{}]*\})*|[0-9}%] +or +-?|[0-9]\.)$"
    ))
});
static JOINED_AFTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?: *(?:\\(?:pi|sqrt|frac|ln|log|sin|cos|tan|overline)|pi\b|sqrt|\^)|_[{0-9]|\.?\\[a-z]|\*[a-z\\])",
    )
});

pub(super) fn last_number(text: &str) -> Option<Number> {
    let last_digit = text.rfind(|c: char| c.is_ascii_digit() || "½¼¾⅓⅔".contains(c))?;
    let window = text.ceil_char_boundary(last_digit.saturating_sub(BEFORE_BYTES))
        ..text.floor_char_boundary(last_digit + AFTER_BYTES);
    let text = markup::strip(&text[window]);

    let (mut position, mut last) = (0, None);
    while let Some(found) = START.find_at(&text, position) {
        // The dot of `so...5` or `No.5` is punctuation.
        let is_stop = found.as_str().starts_with('.')
            && text[..found.start()].ends_with(|c: char| c.is_alphanumeric() || c == '.');
        let start = found.start() + usize::from(is_stop);
        last = value::read(&text[start..]).map(|(value, rest)| {
            let written = text[start..text.len() - rest.len()].to_owned();
            let (value, rest) = unit::scale(value, rest);
            let (unit, rest) =
                unit::leading(rest).map_or((None, rest), |(unit, rest)| (Some(unit), rest));
            (Number { value, unit, name: None, written }, &text[..start], rest)
        });
        position = last.as_ref().map_or(found.end(), |(_, _, rest)| text.len() - rest.len());
    }

    let (mut number, before, after) = last?;
    if JOINED_BEFORE.is_match(before) || JOINED_AFTER.is_match(after) || unit::is_variable(after) {
        return None;
    }
    if MINUS.is_match(before) && !SUBTRACTION.is_match(before) {
        number.value = -number.value;
    }
    Some(number)
}
