//! Whether a reply says anything. Constraints are about form, and a title alone, a closing phrase
//! or an echo of the prompt meets most of them.

use super::constraint::{Constraint, Counted};
use super::row::Row;
use super::{english, layout};
use crate::text::pattern;
use regex::Regex;
use serde_json::Value;
use std::collections::HashSet;
use std::sync::LazyLock;

/// How many different words of its own a reply needs, unless one word can answer.
const OWN_WORDS: usize = 2;
/// A longer reply needs one for every so many words, so that padding does not pay.
const WORDS_PER_OWN_WORD: usize = 10;
const OWN_WORDS_MAX: usize = 10;
/// A limit of this many words, or letters, asks for a short answer.
const SHORT_WORDS: usize = 10;
const SHORT_LETTERS: usize = 50;
/// So few letters hold no word.
const TOO_FEW_LETTERS: usize = 3;

/// In scripts without spaces, each character stands for a word.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let unspaced = r"\p{Han}\p{Hira}\p{Kana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}";
    pattern(&format!(r"[{unspaced}]|[\w--[_{unspaced}]]+"))
});
static ONE_WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(?:one|single)[ -]word\b"));
/// The start of a sentence that asks for a fact, such as a name, a number or a yes.
static FACTUAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) (?:^|[.!?:\n])\s*
        (?:what|which|who|when|where|how\ (?:many|much|old|far|long)|is|are|was|were|does|did
          |name|translate|calculate|compute|solve) \b",
    )
});
/// Signs that a prompt wants more than a fact, although it may ask for one.
static OPEN_ENDED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) \b (?:why|explain|describe|discuss|compare|list|write\ (?:an?|about)|story|essay|article
          |what\ (?:are|happened|can|could|might|should|would)|differences?|history) \b",
    )
});
/// Signs that a number may be the whole answer.
static NUMERIC: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) \d | \b (?:how\ \w+|when|year|age|number|average|sum|product|total|plus|minus|times
          |calculate|compute|solve|count|value|point|speed|size|length|height|population) \b",
    )
});
static LIST_NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^[ \t*#]*\d{1,2}[.)][ \t]"));
static LEADING_NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s?\d+"));

pub struct Content<'a> {
    row: &'a Row,
    /// The constraints' arguments that are texts of several words, in small letters.
    phrases: Vec<String>,
    /// The words of the prompt and of the arguments.
    given: HashSet<String>,
    may_be_short: bool,
    may_be_a_number: bool,
}

impl<'a> Content<'a> {
    /// `prompt` is all that the model saw, and `question` the user's last message in it.
    pub fn expected_by(row: &'a Row, prompt: &str, question: &str) -> Self {
        let mut texts = Vec::from_iter(leaves(&row.arguments).map(|text| text.to_lowercase()));
        let seen = format!("{prompt} {question} {}", texts.join(" ")).to_lowercase();
        let given = words(&seen).map(String::from).collect();
        texts.retain(|text| text.trim().contains(' '));
        let limits_length = row.constraints.iter().any(|constraint| match constraint {
            Constraint::Count(Counted::Words, allowed) => allowed.end <= SHORT_WORDS + 1,
            Constraint::Count(Counted::Letters, allowed) => allowed.end <= SHORT_LETTERS + 1,
            other => matches!(other, Constraint::NoWhitespace),
        });
        // A closing phrase is often a question itself.
        let endings = row.constraints.iter().filter_map(|constraint| match constraint {
            Constraint::Ending(phrase) => Some(phrase.to_lowercase()),
            _ => None,
        });
        let question = without(question.to_lowercase(), &Vec::from_iter(endings));
        let may_be_short = limits_length
            || question.is_empty()
            || ONE_WORD.is_match(&question)
            || FACTUAL.is_match(&question) && !OPEN_ENDED.is_match(&question);
        let may_be_a_number = limits_length || question.is_empty() || NUMERIC.is_match(&question);
        Self { row, phrases: texts, given, may_be_short, may_be_a_number }
    }

    /// `answer` meets the row's constraints.
    pub fn is_in(&self, answer: &str) -> bool {
        if answer.is_empty() || self.row.constraints.iter().any(dictates) {
            return !answer.is_empty();
        }
        let json = self.has(|it| matches!(it, Constraint::Json)).then(|| layout::unfenced(answer));
        let json = json.and_then(|json| serde_json::from_str::<Value>(json).ok());
        // A word in quotes is JSON only by the letter.
        let is_bare = json.as_ref().is_some_and(|json| !json.is_object() && !json.is_array());
        let text = json.map_or(answer.to_owned(), |json| Vec::from_iter(leaves(&json)).join("\n"));
        let body = self.body(text.to_lowercase());

        let is_own = |word: &&str| {
            let is_letter = word.len() == 1 && !word.starts_with(|c: char| c.is_ascii_digit());
            !is_letter && !self.given.contains(*word) && !english::is_empty_word(word)
        };
        let is_out_of_place = !self.may_be_a_number && !body.contains(char::is_alphabetic);
        let least = if self.may_be_short && !is_bare && !is_out_of_place { 1 } else { OWN_WORDS };
        let needed = (words(&body).count() / WORDS_PER_OWN_WORD).clamp(least, OWN_WORDS_MAX);
        HashSet::<&str>::from_iter(words(&body).filter(is_own)).len() >= needed
    }

    fn has(&self, is_it: impl Fn(&Constraint) -> bool) -> bool {
        self.row.constraints.iter().any(is_it)
    }

    /// What is left without the parts that the constraints ask for.
    fn body(&self, mut text: String) -> String {
        for constraint in &self.row.constraints {
            text = match constraint {
                Constraint::Title => layout::TITLE.replace(&text, " ").into_owned(),
                Constraint::Count(Counted::Placeholders, allowed) if allowed.start > 0 => {
                    layout::PLACEHOLDER.replacen(&text, allowed.start, " ").into_owned()
                }
                Constraint::Count(Counted::Sections(word), _) => {
                    let word = word.to_lowercase();
                    let parts = text.split(&word).map(|part| LEADING_NUMBER.replace(part, ""));
                    Vec::from_iter(parts).join(" ")
                }
                Constraint::Postscript(marker) => {
                    let before = text.rsplit_once(&marker.to_lowercase());
                    before.map_or(&*text, |(before, _)| before).to_owned()
                }
                _ => continue,
            };
        }
        LIST_NUMBER.replace_all(&without(text, &self.phrases), " ").into_owned()
    }
}

fn dictates(constraint: &Constraint) -> bool {
    match constraint {
        Constraint::Count(Counted::Letters, allowed) => allowed.end <= TOO_FEW_LETTERS + 1,
        other => matches!(other, Constraint::Choice { .. } | Constraint::Dictation(_)),
    }
}

fn without(text: String, phrases: &[String]) -> String {
    phrases.iter().fold(text, |text, phrase| text.replace(phrase.trim(), " "))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    WORD.find_iter(text).map(|word| word.as_str())
}

/// The texts and numbers in a value, at any depth. Keys are not among them.
fn leaves(value: &Value) -> Box<dyn Iterator<Item = String> + '_> {
    match value {
        Value::Array(items) => Box::new(items.iter().flat_map(leaves)),
        Value::Object(fields) => Box::new(fields.values().flat_map(leaves)),
        Value::String(text) => Box::new([text.clone()].into_iter()),
        Value::Number(number) => Box::new([number.to_string()].into_iter()),
        Value::Bool(_) | Value::Null => Box::new([].into_iter()),
    }
}
