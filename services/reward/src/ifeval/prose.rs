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

/// Options that are also the first word of many a phrase: "A cat", "I think", "no idea".
const EVERYDAY_OPTIONS: &str = "a i no";
/// Words that begin no such phrase.
const AFTER_AN_OPTION: &str = "is seems looks or and but because since as the it this that they \
    there i we you he she not thanks maybe perhaps then nor vs versus if";

pub fn is_in(table: &str, word: &str) -> bool {
    table.split(' ').any(|entry| entry == word)
}

pub fn without_marks(text: &str) -> &str {
    text.trim_matches(|c: char| !c.is_alphanumeric())
}

/// The pieces between spaces, in small letters and without the marks around them.
pub fn words(text: &str) -> Vec<String> {
    let pieces = text.split_whitespace().map(without_marks).filter(|word| !word.is_empty());
    pieces.map(str::to_lowercase).collect()
}

/// Whether the word at this place, counted from 1, is `word`.
pub fn has_word_at(text: &str, place: usize, word: &str) -> bool {
    words(text).get(place - 1).is_some_and(|found| is_word(found, word))
}

pub fn is_word(found: &str, word: &str) -> bool {
    without_marks(found).to_lowercase() == without_marks(word).to_lowercase()
}

/// How often the commonest word occurs.
pub fn most_repeats(text: &str) -> usize {
    let mut words = words(text);
    words.sort_unstable();
    words.chunk_by(|a, b| a == b).map(<[String]>::len).max().unwrap_or(0)
}

pub fn initials(text: &str) -> Vec<char> {
    words(text).iter().filter_map(|word| word.chars().next()).collect()
}

pub fn is_palindrome(word: &str) -> bool {
    word.chars().eq(word.chars().rev())
}

/// Whether each item and the next are in this relation.
pub fn all_neighbours<T>(items: &[T], holds: impl Fn(&T, &T) -> bool) -> bool {
    items.windows(2).all(|pair| holds(&pair[0], &pair[1]))
}

/// The lines that are not blank.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim().is_empty())
}

/// What follows the last letter or digit.
pub fn tail(text: &str) -> &str {
    &text[text.trim_end_matches(|c: char| !c.is_alphanumeric()).len()..]
}

/// The `.`, `?` or `!` that a sentence ends in.
pub fn final_stop(sentence: &str) -> Option<char> {
    tail(sentence).chars().rfind(|c| ".?!".contains(*c))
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
        let is_chosen =
            |at: &usize| stands_alone(&rest[..*at], option, &rest[at + option.len()..], &options);
        let places = Vec::from_iter(rest.match_indices(option).map(|(at, _)| at).filter(is_chosen));
        given += usize::from(!places.is_empty());
        for at in places {
            rest.replace_range(at..at + option.len(), &"\n".repeat(option.len()));
        }
    }
    given
}

/// Whether an option is given as such, and is not a part of a word or of an everyday phrase.
fn stands_alone(before: &str, option: &str, after: &str, options: &[String]) -> bool {
    let joiners = ['\'', '-', '.'];
    let is_joined = option.chars().count() == 1
        && (splits_a_word(before.strip_suffix(joiners).unwrap_or_default(), option)
            || splits_a_word(option, after.strip_prefix(joiners).unwrap_or_default()));
    let next = after.strip_prefix(' ').map(|rest| rest.trim_start_matches([' ', '"', '“', '*']));
    let next = next.and_then(|rest| rest.split(|c: char| !c.is_alphanumeric()).next());
    let continues = |next: &str| {
        let is_option = options.iter().any(|option| option == next);
        !next.is_empty() && !is_option && !is_in(AFTER_AN_OPTION, &next.to_lowercase())
    };
    let begins_phrase =
        is_in(EVERYDAY_OPTIONS, &option.to_lowercase()) && next.is_some_and(continues);
    !(splits_a_word(before, option) || splits_a_word(option, after) || is_joined || begins_phrase)
}

pub fn is_uppercase(text: &str) -> bool {
    text.contains(char::is_uppercase) && text.to_uppercase() == text
}

pub fn capital_words(text: &str) -> usize {
    COMPOUND.captures_iter(text).filter(|word| is_uppercase(&word[1])).count()
}

/// A sentence has a letter or a digit, and reaches to the next one. The last needs no full stop.
pub fn sentences(text: &str) -> Vec<&str> {
    let mut pieces = PIECE.find_iter(text).map(|piece| (piece.start(), piece.as_str())).peekable();
    let (mut starts, mut is_open, mut starts_line) = (Vec::new(), false, true);
    while let Some((start, piece)) = pieces.next() {
        let next = pieces.peek().map_or("\n", |(_, next)| next);
        let is_list_number = starts_line
            && piece.strip_suffix('.').is_some_and(|digits| digits.parse::<u8>().is_ok())
            && next != "\n";
        starts_line = piece == "\n";
        if !is_open && piece.contains(char::is_alphanumeric) {
            starts.push(start);
            is_open = true;
        }
        is_open &= is_list_number || !ends_sentence(piece, next);
    }
    starts.push(text.len());
    starts.windows(2).map(|pair| text[pair[0]..pair[1]].trim_end()).collect()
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
