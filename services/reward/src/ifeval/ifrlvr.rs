//! The constraints that IF-RLVR trains on beside IFEval's, by their ids in open-instruct.

use super::arguments::{Arguments, Result};
use super::constraint::{Constraint, Counted, dictation, rule};
use super::ifbench::{copy_of, every_sentence, is_copy, keyword_at_position, keyword_counts};
use super::prose::{self, all_neighbours, has_word_at, is_word, sentences, words};
use super::{Source, layout};
use crate::text::pattern;
use regex::Regex;
use std::sync::LazyLock;

/// A word of one letter reads the same both ways, and is no feat.
const PALINDROME_LETTERS_MIN: usize = 2;

static BRACKETED_WORDS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:\[[^\s\[\]]+\][^\w\[\]]*)+$"));
/// An odd word may be left over at the end.
static BIGRAMS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&r"^(?:<<@ @>>[^\w<>]*)+(?:<<@>>[^\w<>]*|@)?$".replace('@', r"[^\s<>]+"))
});
/// A hyphen after a sentence's stop, or in place of it and before a capital.
static SENTENCE_JOINT: LazyLock<Regex> = LazyLock::new(|| pattern(r#"[.!?]["')]*-\S|\w-\p{Lu}"#));

/// `None` if the id is not IF-RLVR's. `letters:letter_counting2` is one of Google's by another name.
pub fn constraint(id: &str, given: &Arguments<'_>) -> Result<Option<Constraint>> {
    let request = || given.text("prompt_to_repeat");
    let keyword = || given.text("keyword");
    Ok(Some(match id {
        "copy:copy" | "copy:copying_simple" => copy_of(vec![request()?]),
        "copy:copying_multiple" => {
            let (request, times) = (request()?, given.positive("N")?);
            dictation(move |text| {
                text.split("******").count() == times
                    && text.split("******").all(|part| is_copy(part, &request))
            })
        }
        "new:copy_span_idx" => {
            let span = request().and_then(|_| given.between("n_start", "n_end"))?;
            // The indices count any spaces before the request.
            let request = given.0["prompt_to_repeat"].as_str().unwrap_or_default();
            let up_to = |end: usize| String::from_iter(request.chars().take(end).skip(span.start));
            // The instruction includes the last index, and open-instruct's checker does not.
            copy_of(vec![up_to(span.end), up_to(span.end - 1)])
        }
        "copy:repeat_phrase" => {
            let (phrase, times) = (words(&given.text("phrase")?), given.positive("small_n")?);
            if phrase.len() < 3 {
                return Err(given.refusal("phrase", "three words or more"));
            }
            rule(move |text| variations(&words(text), &phrase) == Some(times))
        }

        "keywords:word_once" => Constraint::Count(Counted::Keyword(keyword()?), 1..2),
        "keywords:word_count_different_numbers" => {
            let allowed = match given.0["relation"].is_null() {
                true => given.exactly("frequency")?,
                false => given.related("relation", "frequency")?,
            };
            Constraint::Count(Counted::Keyword(keyword()?), allowed)
        }
        "keywords:exclude_word_harder" => Constraint::ForbiddenWords(vec![keyword()?]),
        "keywords:keyword_specific_position" => keyword_at_position(given)?,
        "keywords:no_adjacent_consecutive" => rule(|text| {
            all_neighbours(&prose::initials(text), |a, b| {
                !a.is_alphabetic() || u32::from(*b) != u32::from(*a) + 1
            })
        }),
        "keywords:palindrome" => rule(|text| {
            let is_long = |word: &&String| word.chars().count() >= PALINDROME_LETTERS_MIN;
            words(text).iter().filter(is_long).any(|word| prose::is_palindrome(word))
        }),
        "keywords:start_end" => rule(|text| {
            let words = words(text);
            words.len() > 1 && words.first() == words.last() && prose::tail(text).is_empty()
        }),

        "first_word:first_word_answer" => rule(starting(given.text("first_word")?)),
        "first_word:first_word_sent" => every_sentence(starting(given.text("first_word")?)),
        "last_word:last_word_answer" => rule(ending(given.text("last_word")?)),
        "last_word:last_word_sent" => every_sentence(ending(given.text("last_word")?)),

        "detectable_format:sentence_hyphens" => {
            rule(|text| sentences(text).len() == 1 && SENTENCE_JOINT.is_match(text))
        }
        "detectable_format:square_brackets" => rule(|text| BRACKETED_WORDS.is_match(text)),
        "detectable_format:bigram_wrapping" => rule(|text| BIGRAMS.is_match(text)),
        "paragraphs:paragraphs" => Constraint::Count(Counted::Paragraphs, 2..3),
        "paragraphs:paragraphs2" => rule(|text| layout::paragraphs(text).len() == 2),
        "punctuation:punctuation_dot" => rule(|text| !text.contains('.')),
        "punctuation:punctuation_exclamation" => rule(|text| !text.contains('!')),

        "letters:letter_counting" => {
            Constraint::Count(Counted::Letters, given.related("relation", "N")?)
        }
        "count:lowercase_counting" => {
            let most = given.count("N")?;
            rule(move |text| {
                let runs = prose::LETTER_RUN.find_iter(text);
                runs.filter(|run| run.as_str().chars().all(char::is_lowercase)).count() <= most
            })
        }
        "count:count_unique" => rule(|text| prose::most_repeats(text) <= 1),
        "count:count_increment_word" => keyword_counts(given, &[1, 2])?,
        "count:counting_composition" => {
            let (count, length) = (given.positive("n_sent")?, given.positive("n_words")?);
            let fits = move |paragraph: &&str| {
                let sentences = sentences(paragraph);
                sentences.len() == count && sentences.iter().all(|it| words(it).len() == length)
            };
            rule(move |text| {
                // The instruction shows the first divider, and open-instruct has split at the other.
                let parts = |divider| layout::parts_between(text, divider, Source::Google);
                let mut ways = ["* * *", "***"].into_iter().filter_map(parts);
                ways.any(|paragraphs| paragraphs.len() == 3 && paragraphs.iter().all(fits))
            })
        }
        _ => return Ok(None),
    }))
}

fn starting(word: String) -> impl Fn(&str) -> bool {
    move |text| has_word_at(text, 1, &word)
}

fn ending(word: String) -> impl Fn(&str) -> bool {
    move |text| words(text).last().is_some_and(|last| is_word(last, &word))
}

/// How often the phrase occurs with one inner word replaced. `None` if it also occurs unchanged.
fn variations(words: &[String], phrase: &[String]) -> Option<usize> {
    let has_its_ends = |it: &&[String]| (it.first(), it.last()) == (phrase.first(), phrase.last());
    let changes = |it: &[String]| it.iter().zip(phrase).filter(|(a, b)| a != b).count();
    let changes = Vec::from_iter(words.windows(phrase.len()).filter(has_its_ends).map(changes));
    (!changes.contains(&0)).then(|| changes.iter().filter(|count| **count == 1).count())
}
