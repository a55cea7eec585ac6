//! Which options a response chooses.

use crate::text::{pattern, splits_a_word};
use regex::Regex;
use reroll_math::{Boxed, Link};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

/// Only the last few boxes and "answer is" phrases are read, which bounds the work.
const STATEMENTS_READ: usize = 8;
/// The same for the text around a letter, and for the text without a box that is read at all.
const NEAR_BYTES: usize = 200;
const TAIL_BYTES: usize = 8192;

static ANNOUNCEMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?i-u:answer(?:s are\b| is\b|["*]*:)|<answer>|(?:correct|best|closest) (?:option|choice) is\b)[:*"\s]*"#,
    )
});
static SENTENCE_END: LazyLock<Regex> = LazyLock::new(|| pattern(r"[.!?]\s|。|\w[^\w\n]*\n"));
static DENIAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)\b(?:not|never|neither|nor|anything but|rather than|instead of)(?: option| choice)?[ (*$]*$",
    )
});
/// What makes a choice of the letter after it, where nothing announces an answer.
static LEAD_IN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:(?i-u:\b(?:is|be|it's|option|choice|choose|select|pick|go with))|[是选])[:*\s]*$")
});
/// The same, if no word follows the letter.
static OPENING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|\n|(?i-u:\b(?:so|thus|therefore|hence)))[:,* ]*$"));
/// An operator, a number or a unit's sign before a letter makes it a symbol.
static SYMBOL_BEFORE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:[_^=+/×·°'’\\]|[^*]\*|[0-9]|\\(?:circ\}?|cdot|times|Delta)|\w\(|\w-|[A-Z]\.$)(?:[ ~{]|\\[ ,;]|\\(?:text|mathrm)\{)*$",
    )
});
static SYMBOL_AFTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:[_^(]|[-/][a-z0-9]|\.[A-Z]\.|\}? *(?:[=+×·^]|\*[^*]*[0-9]|\\(?:cdot|times|approx|left|leq?\b|geq?\b|cap|cup)))",
    )
});
/// What follows "A" or "I" where they are English words.
static PROSE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?: +|['’])([a-z]+)"));
const AFTER_AN_OPTION: [&str; 8] = ["or", "and", "is", "because", "since", "as", "but", "seems"];

/// The options that a response gives as its answer.
#[derive(Default)]
pub struct Choice {
    pub letters: BTreeSet<char>,
    pub is_boxed: bool,
}

/// A box or a sentence that names options.
struct Statement {
    span: Range<usize>,
    letters: BTreeSet<char>,
}

/// A capital that stands alone and is no symbol of a formula.
#[derive(Clone, Copy)]
struct Letter<'a> {
    name: char,
    before: &'a str,
    after: &'a str,
    position: usize,
}

impl Choice {
    /// Reads the last box with a letter, or else the last sentence with one after "answer is", or
    /// else all the text. Whatever is offered beside that counts too.
    pub fn of(text: &str, question: &str, last_option: char) -> Self {
        let last_box = Boxed::last_in(text);
        if last_box.as_ref().is_some_and(|it| it.content.is_none()) {
            return Self::default();
        }
        let (boxes, sentences) = (boxes(text, last_option), sentences(text, last_option));
        let is_boxed = boxes.first().map(|it| &it.span) == last_box.as_ref().map(|it| &it.span)
            && !boxes.is_empty();
        let statements = if is_boxed || sentences.is_empty() { &boxes } else { &sentences };
        let Some(last) = statements.first() else {
            let tail = &text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..];
            return Self { letters: unannounced(tail, question, last_option), is_boxed };
        };

        let mut letters = last.letters.clone();
        let stands_beside = |pair: &&[Statement]| {
            text.get(pair[1].span.end..pair[0].span.start).is_some_and(|gap| {
                !matches!(Link::of(gap), Link::Correction | Link::Conclusion)
                    || Link::is_alternative(gap, &text[pair[0].span.end..])
            })
        };
        let earlier = statements.windows(2).take_while(stands_beside).map(|pair| &pair[1]);
        let later = sentences.first().filter(|it| is_boxed && it.span.start >= last.span.end);
        letters.extend(earlier.chain(later).flat_map(|statement| &statement.letters));
        letters.extend(alternatives(text, &last.span, last_option));
        Self { letters, is_boxed }
    }
}

/// The letters next to `span` that are offered as alternatives to what it holds.
fn alternatives(text: &str, span: &Range<usize>, last_option: char) -> Vec<char> {
    let before = &text[text.ceil_char_boundary(span.start.saturating_sub(NEAR_BYTES))..span.start];
    let after = &text[span.end..text.floor_char_boundary(span.end + NEAR_BYTES)];
    let previous = standing_alone(before, last_option).pop();
    let previous = previous.filter(|it| Link::is_alternative(it.after, after));
    let next = standing_alone(after, last_option).into_iter().next();
    let next = next.filter(|it| Link::is_alternative(it.before, it.after));
    previous.into_iter().chain(next).filter(|it| !it.is_denied()).map(|it| it.name).collect()
}

/// The boxes that name an option, from the last backwards. Others hold working.
fn boxes(text: &str, last_option: char) -> Vec<Statement> {
    let earlier = |later: &Boxed<'_>| Boxed::last_in(&text[..later.span.start]);
    let all = std::iter::successors(Boxed::last_in(text), earlier).take(STATEMENTS_READ);
    let read = |Boxed { span, content }: Boxed<'_>| {
        let content = content.filter(|it| it.len() <= TAIL_BYTES)?;
        let bare = content.trim().trim_start_matches(r"\text");
        let bare = bare.trim_matches(['{', '}', '(', ')', ' ']).to_ascii_uppercase();
        let letters = stated(if bare.len() == 1 { &bare } else { content }, last_option)?;
        Some(Statement { span, letters })
    };
    all.filter_map(read).collect()
}

/// The sentences that announce an option, from the last backwards.
fn sentences(text: &str, last_option: char) -> Vec<Statement> {
    let announcements = Vec::from_iter(ANNOUNCEMENT.find_iter(text));
    let read = |phrase: &regex::Match<'_>| {
        let rest = &text[phrase.end()..text.floor_char_boundary(phrase.end() + TAIL_BYTES)];
        let sentence = &rest[..SENTENCE_END.find(rest).map_or(rest.len(), |end| end.end())];
        let sentence = sentence.split_inclusive("</answer>").next()?;
        // In mid-sentence, the article would have no capital.
        let opens_with_a = sentence.starts_with("A ").then(|| BTreeSet::from(['A']));
        let letters = [stated(sentence, last_option), opens_with_a].into_iter().flatten();
        let in_lower_case = || match sentence.as_bytes() {
            [b'(', letter, b')', ..] if sentence.matches('(').count() == 1 => {
                let letter = char::from(letter.to_ascii_uppercase());
                ('A'..=last_option).contains(&letter).then(|| BTreeSet::from([letter]))
            }
            _ => None,
        };
        let letters = letters.reduce(|a, b| &a | &b).or_else(in_lower_case)?;
        Some(Statement { span: phrase.start()..phrase.end() + sentence.len(), letters })
    };
    announcements.iter().rev().take(STATEMENTS_READ).filter_map(read).collect()
}

/// The options in a box or after "answer is". `None` if it names none, not even to deny it.
fn stated(text: &str, last_option: char) -> Option<BTreeSet<char>> {
    let all = standing_alone(text, last_option);
    let first = all.first()?;
    // In `(B) vitamin C`, the second letter belongs to the option's text.
    let is_in_text = |letter: &Letter<'_>| {
        let gap = text.get(first.position + 1..letter.position).unwrap_or_default();
        first.is_in_brackets()
            && !letter.is_in_brackets()
            && Link::of(gap) == Link::Unstated
            && !Link::is_alternative(gap, letter.after)
    };
    let denies_all = first.is_denied() && !text.contains("but");
    let chosen = all.iter().filter(|it| !denies_all && !it.is_denied() && !is_in_text(it));
    Some(chosen.map(|letter| letter.name).collect())
}

/// The letters that are written as options, with any that are offered beside them. If there are
/// several, a last sentence such as "The best fit is (B)." settles it.
fn unannounced(text: &str, question: &str, last_option: char) -> BTreeSet<char> {
    let mut all = standing_alone(text, last_option);
    all.retain(|letter| !letter.is_denied());
    let is_beside = |a: &Letter<'_>, b: &Letter<'_>| {
        let gap = &text[a.position + 1..b.position];
        Link::of(gap) == Link::List || Link::is_alternative(gap, b.after)
    };
    let offers = Vec::from_iter(all.chunk_by(is_beside));
    let offers = offers.iter().filter(|it| it.iter().any(|it| it.is_written_as_option(question)));
    let concludes = |offer: &&&[Letter<'_>]| {
        let is_last = |letter: &Letter<'_>| !letter.after.contains(char::is_alphanumeric);
        offer[0].before.ends_with(" is (") && offer.last().is_some_and(is_last)
    };
    match offers.clone().next_back().filter(concludes) {
        Some(offer) => offer.iter().map(|letter| letter.name).collect(),
        None => offers.flat_map(|offer| offer.iter().map(|letter| letter.name)).collect(),
    }
}

fn standing_alone(text: &str, last_option: char) -> Vec<Letter<'_>> {
    let capitals = text.char_indices().filter(|(_, c)| ('A'..=last_option).contains(c));
    let letters = capitals.map(|(position, name)| Letter {
        name,
        before: &text[text.ceil_char_boundary(position.saturating_sub(NEAR_BYTES))..position],
        after: &text[position + 1..text.floor_char_boundary(position + NEAR_BYTES)],
        position,
    });
    letters.filter(Letter::stands_alone).collect()
}

impl Letter<'_> {
    fn stands_alone(&self) -> bool {
        let Self { name, before, after, .. } = *self;
        let is_word = || {
            matches!(name, 'A' | 'I')
                && !before.ends_with("ption ")
                && PROSE.captures(after).is_some_and(|next| !AFTER_AN_OPTION.contains(&&next[1]))
        };
        // `(C)` is an option even after a number, but `P(C)` is not.
        let is_labelled =
            self.is_in_brackets() && !splits_a_word(before.trim_end_matches('('), "A");
        let is_symbol = || SYMBOL_BEFORE.is_match(before) || SYMBOL_AFTER.is_match(after);
        !splits_a_word(before, "A")
            && !splits_a_word("A", after)
            && !is_word()
            && (is_labelled || !is_symbol())
    }

    fn is_in_brackets(&self) -> bool {
        self.before.ends_with('(') && self.after.starts_with(')')
    }

    fn is_denied(&self) -> bool {
        DENIAL.is_match(self.before)
    }

    /// "Vitamin C" and "the constant $F$" choose nothing.
    fn is_written_as_option(&self, question: &str) -> bool {
        let Self { name, before, after, .. } = *self;
        let is_called_right =
            [" is right", " is correct", " is the ans", " is the corr", " is the best"];
        // `B. iron` counts where the question's option B is iron.
        let quotes_its_text = after.strip_prefix([')', '.', ':']).is_some_and(|rest| {
            let word =
                rest.split_whitespace().next().unwrap_or_default().trim_end_matches(['.', ',']);
            let is_listed = |mark| question.contains(&format!("{name}{mark} {word}"));
            !word.is_empty() && [')', '.', ':'].into_iter().any(is_listed)
        });
        let is_led_to = LEAD_IN.is_match(before)
            || OPENING.is_match(before)
                && !after.trim_start_matches(' ').starts_with(char::is_alphanumeric);
        self.is_in_brackets()
            || before.ends_with("**")
            || is_called_right.iter().any(|it| after.starts_with(it))
            || quotes_its_text
            || is_led_to
    }
}
