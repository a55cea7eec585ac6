//! Words and sentences.

use crate::text::{pattern, splits_a_word};
use regex::Regex;
use std::cmp::Reverse;
use std::sync::LazyLock;

pub static LETTER_RUN: LazyLock<Regex> = LazyLock::new(|| pattern(r"\w+"));
/// What follows an apostrophe is left out of the group, so that "NASA's" is in capitals.
static COMPOUND: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\w+(?:[-.]\w+)*)(?:['’]\w+)*"));
/// A piece between spaces, or up to the full stop of a script that needs no space after one.
static PIECE: LazyLock<Regex> = LazyLock::new(|| pattern(r"[^\s。！？]+[。！？]*|[。！？]+|\n"));
/// An initial, or letters with dots between them, before its last dot.
static INITIALS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[\p{Lu}--I]|\p{L}{1,2}(?:\.\p{L})+)$"));

const STOPS: [char; 12] = ['.', '!', '?', '…', '。', '！', '？', '।', '॥', '؟', '۔', '։'];
const CLOSERS: [char; 10] = ['"', '\'', '”', '’', '»', '」', ')', ']', '*', '_'];
/// Abbreviations that never end a sentence.
const TITLES: &str = "mr mrs ms dr prof rev capt lt sgt mt vs e.g i.e cf p.s p.p.s";
/// Abbreviations that end one only before one of `OPENERS`.
const ABBREVIATIONS: &str =
    "etc st jr sr inc ltd co corp dept ave approx al jan feb aug sept oct nov dec";
const OPENERS: &str = "I It He She We You They The This That These Those There Then But And So \
    However Now In My Our His Her Their If When What Why How";

fn is_in(table: &str, word: &str) -> bool {
    table.split(' ').any(|entry| entry == word)
}

/// The text after each place where a word starts with `start`.
pub fn after_word_starts<'a>(text: &'a str, start: &'a str) -> impl Iterator<Item = &'a str> {
    let found =
        text.match_indices(start).filter(move |(at, _)| !splits_a_word(&text[..*at], start));
    found.map(move |(at, _)| &text[at + start.len()..])
}

/// How often a word or a phrase occurs, but not inside another word.
pub fn word_count(text: &str, word: &str) -> usize {
    after_word_starts(text, word).filter(|after| !splits_a_word(word, after)).count()
}

/// Whether `word` is the first word, ignoring any quotation marks and Markdown before it.
pub fn starts_with_word(text: &str, word: &str) -> bool {
    let bare = text.trim_start_matches(|c: char| !c.is_alphanumeric());
    [text, bare]
        .iter()
        .any(|text| text.strip_prefix(word).is_some_and(|after| !splits_a_word(word, after)))
}

/// How many of the options occur. One that occurs only inside a longer one does not.
pub fn options_given(text: &str, options: &[String], ignores_case: bool) -> usize {
    let spelled = |text: &str| {
        if ignores_case { text.to_lowercase() } else { text.to_owned() }.replace('’', "'")
    };
    let mut options: Vec<String> = options.iter().map(|option| spelled(option)).collect();
    options.sort_by_key(|option| Reverse(option.len()));
    let (mut rest, mut given) = (spelled(text), 0);
    for option in &options {
        if word_count(&rest, option) > 0 {
            rest = rest.replace(option, "\n");
            given += 1;
        }
    }
    given
}

pub fn is_uppercase(text: &str) -> bool {
    text.contains(char::is_uppercase) && text.to_uppercase() == text
}

pub fn capital_words(text: &str) -> usize {
    COMPOUND.captures_iter(text).filter(|word| is_uppercase(&word[1])).count()
}

/// A sentence has a letter or a digit. The last one needs no full stop.
pub fn sentences(text: &str) -> usize {
    let mut pieces = PIECE.find_iter(text).map(|piece| piece.as_str()).peekable();
    let (mut count, mut is_open, mut starts_line) = (0, false, true);
    while let Some(piece) = pieces.next() {
        let is_list_number = starts_line
            && piece.strip_suffix('.').is_some_and(|digits| digits.parse::<u8>().is_ok())
            && pieces.peek().is_some_and(|next| *next != "\n");
        starts_line = piece == "\n";
        if !is_open && piece.contains(char::is_alphanumeric) {
            (count, is_open) = (count + 1, true);
        }
        is_open &= is_list_number || !ends_sentence(piece, pieces.peek().unwrap_or(&"\n"));
    }
    count
}

fn ends_sentence(piece: &str, next: &str) -> bool {
    let unclosed = piece.trim_end_matches(CLOSERS);
    let word = unclosed.trim_end_matches(STOPS);
    let stop = &unclosed[word.len()..];
    let word = word.trim_start_matches(|c: char| !c.is_alphanumeric());
    let lower = word.to_lowercase();
    match stop {
        "" => false,
        "." if is_in(TITLES, &lower) => false,
        "." if is_in(ABBREVIATIONS, &lower) || INITIALS.is_match(word) => {
            next == "\n" || is_in(OPENERS, next.trim_end_matches(','))
        }
        "." => true,
        // A pause, or speech that the sentence goes on after: `"Run!" she said.`
        _ if stop.ends_with(['.', '…']) || unclosed.len() < piece.len() => {
            !next.starts_with(char::is_lowercase)
        }
        _ => true,
    }
}
