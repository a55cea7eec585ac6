//! Finds the final answer of a response.

use std::sync::LazyLock;

use regex::Regex;

use crate::{Answer, Number, Outcome, pattern, question};

const BOX_COMMANDS: [&str; 2] = [r"\boxed", r"\fbox"];
/// An unboxed answer is looked for this far from the end.
const TAIL_BYTES: usize = 8192;

static ANNOUNCEMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i-u:answer(?:s are| is|\**:)[:*\s]*|<answer>\s*|####\s*)"));
static FORMULAS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)\$\$.+?\$\$|\$(?:\\.|[^$\\])+\$|\\\(.+?\\\)|\\\[.+?\\\]"));
/// After a formula, these show that it was not the whole answer.
static MORE: LazyLock<Regex> = LazyLock::new(|| pattern(r"[0-9$\\]|^\W*or "));

/// The last `\boxed` or `\fbox` of a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastBox<'a> {
    Absent,
    Unclosed,
    Closed(&'a str),
}

impl<'a> LastBox<'a> {
    pub fn of(text: &'a str) -> Self {
        let ends = BOX_COMMANDS.iter().filter_map(|name| Some(text.rfind(name)? + name.len()));
        match ends.max() {
            Some(end) => box_content(&text[end..]).map_or(Self::Unclosed, Self::Closed),
            None => Self::Absent,
        }
    }
}

/// Compares the final answer in `text` with `gold`. `None` if `text` gives no answer.
///
/// The answer is the last box. Without one, and unless `require_box` is set, it is the formula
/// after "the answer is"; failing that the last number if `gold` is a number, or else what the
/// text ends on. An answer that only repeats the arithmetic of `question` is `Different`.
pub fn grade(question: &str, text: &str, gold: &str, require_box: bool) -> Option<Outcome> {
    let last_box = LastBox::of(text);
    let tail = &text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..];
    let written = if let LastBox::Closed(content) = last_box {
        content
    } else if require_box || last_box == LastBox::Unclosed {
        return None;
    } else if let Some(formula) = announced(tail).and_then(sole_formula) {
        formula
    } else if let Some(gold_number) = Number::parse(gold) {
        let number = Number::last_in(text)?;
        let is_right = number.matches(&gold_number)
            && !question::is_repeated(
                question,
                &Answer::read(number.written()),
                &Answer::read(gold),
            );
        return Some(if is_right { Outcome::Equal } else { Outcome::Different });
    } else {
        announced(tail).and_then(first_line).or_else(|| ending(tail))?
    };

    let (answer, gold) = (Answer::read(written), Answer::read(gold));
    (!answer.is_empty()).then(|| match answer.compare(&gold) {
        Outcome::Equal if question::is_repeated(question, &answer, &gold) => Outcome::Different,
        outcome => outcome,
    })
}

/// The argument of a box command, unless it is unclosed.
fn box_content(text: &str) -> Option<&str> {
    let Some(inside) = text.trim_start().strip_prefix('{') else {
        // `$\boxed 5$` needs no braces.
        return text.split_once('$').map(|(content, _)| content);
    };
    let (mut depth, mut is_escaped) = (1_usize, false);
    let end = inside.find(|c| {
        if !is_escaped {
            depth = depth + usize::from(c == '{') - usize::from(c == '}');
        }
        is_escaped = !is_escaped && c == '\\';
        depth == 0
    })?;
    Some(&inside[..end])
}

/// What follows the last "answer is".
fn announced(text: &str) -> Option<&str> {
    let rest = &text[ANNOUNCEMENT.find_iter(text).last()?.end()..];
    rest.split("</answer>").next()
}

/// The formula that `text` starts with, if it offers nothing else.
fn sole_formula(text: &str) -> Option<&str> {
    let formula = FORMULAS.find(text).filter(|formula| formula.start() == 0)?;
    (!MORE.is_match(&text[formula.end()..])).then_some(formula.as_str())
}

fn first_line(text: &str) -> Option<&str> {
    Some(text.lines().next()?.split(". ").next()?.trim_end_matches(['.', '*', ' ']))
}

/// The formula that ends the text, or else the text itself if it is one line without formulas.
fn ending(text: &str) -> Option<&str> {
    let text = text.trim().trim_end_matches('.');
    match FORMULAS.find_iter(text).last() {
        Some(formula) => {
            let is_one_of_two = text[..formula.start()].trim_end().ends_with(" or");
            (formula.end() == text.len() && !is_one_of_two).then_some(formula.as_str())
        }
        None => (!text.contains('\n')).then_some(text),
    }
}
