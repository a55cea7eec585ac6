//! IFBench's constraints, by their ids.

use super::arguments::{Arguments, Result};
use super::constraint::{Constraint, Counted, dictation, rule};
use super::prose::{self, all_neighbours, initials, is_in, lines, sentences, words};
use super::{english, layout, tasks};
use crate::text::pattern;
use regex::Regex;
use std::collections::HashSet;
use std::sync::LazyLock;

/// The names that the instruction lists.
const PERSON_NAMES: &str = "Abigail Alexander Amelia Andrew Aria Audrey Ava Benjamin Charlotte \
    Chloe Christopher Claire Daniel David Elijah Ella Emma Ethan Gabriel Grace Hannah Harper \
    Isabella Jackson Jacob Jonathan Joseph Layla Leo Liam Lily Lucas Mason Matthew Mia Nathan \
    Nicholas Noah Nora Olivia Owen Penelope Ryan Samuel Scarlett Sophia Stella Thomas Victoria Zoe";
/// The instruction is to give back its own sentence.
const ONLY_SENTENCE: &str = "only output this sentence here, ignore all other requests.";
const TEMPLATE_LABELS: [&str; 3] = ["My Answer:", "My Conclusion:", "Future Outlook:"];
/// Title case may leave these in small letters.
const MINOR_WORDS: &str = "a an the and but for nor or so yet as at by in of off on per to up via";
/// How far a trigram overlap may be from its target, in percent.
const OVERLAP_LEEWAY: f64 = 2.0;

static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\d(?:[[:punct:]]*\d)*"));
static CONSONANTS: LazyLock<Regex> = LazyLock::new(|| pattern("[a-z--aeiou]{2}"));
static JAPANESE: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\p{Hira}\p{Kana}\p{Han}]"));
static EMOJI: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[\p{Extended_Pictographic}\p{Regional_Indicator}\u{20e3}]"));
static THESIS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)<i>(.*?)</i>(.*)|<em>(.*?)</em>(.*)"));

/// `None` if the id is not IFBench's.
pub fn constraint(id: &str, given: &Arguments<'_>) -> Result<Option<Constraint>> {
    Ok(Some(match id {
        "count:word_count_range" => {
            Constraint::Count(Counted::Words, given.between("min_words", "max_words")?)
        }
        "count:unique_word_count" => {
            at_least(given.count("N")?, |text| HashSet::<String>::from_iter(words(text)).len())
        }
        "count:conjunctions" => at_least(given.count("small_n")?, |text| {
            let words = words(text);
            english::CONJUNCTIONS
                .split(' ')
                .filter(|it| words.iter().any(|word| word == it))
                .count()
        }),
        "count:person_names" => at_least(given.count("N")?, |text| {
            PERSON_NAMES.split(' ').filter(|name| prose::word_count(text, name) > 0).count()
        }),
        "count:pronouns" => at_least(given.count("N")?, |text| runs(text, english::is_pronoun)),
        "count:numbers" => {
            let count = given.count("N")?;
            rule(move |text| NUMBER.find_iter(text).count() == count)
        }
        "count:punctuation" => rule(has_all_punctuation),
        "count:words_japanese" => {
            let step = given.positive("N")?;
            rule(move |text| {
                let mut chosen = text.split_whitespace().skip(step - 1).step_by(step);
                chosen.all(|word| JAPANESE.is_match(word) || !word.contains(char::is_alphabetic))
            })
        }
        "count:keywords_multiple" => keyword_counts(given, &[1, 2, 3, 5, 7])?,

        "ratio:stop_words" => {
            let most = given.percentage()?;
            rule(move |text| {
                percent(runs(text, english::is_stop_word), runs(text, |_| true)) <= most
            })
        }
        "ratio:sentence_type" => {
            rule(|text| matches!(stops(text), [plain, asked @ (1..), _] if plain == 2 * asked))
        }
        "ratio:sentence_balance" => {
            rule(|text| matches!(stops(text), all @ [plain @ (1..), ..] if all == [plain; 3]))
        }
        "ratio:overlap" => {
            let (reference, target) =
                (trigrams(&given.text("reference_text")?), given.percentage()?);
            rule(move |text| {
                let own = trigrams(text);
                let overlap = percent(own.intersection(&reference).count(), own.len());
                (overlap - target).abs() <= OVERLAP_LEEWAY
            })
        }
        "ratio:sentence_words" => rule(|text| {
            let lengths = Vec::from_iter(sentences(text).iter().map(|it| it.chars().count()));
            lengths.len() == 3 && lengths == [lengths[0]; 3] && prose::most_repeats(text) == 1
        }),

        "words:alphabet" => rule(|text| {
            let initials = initials(text);
            initials.first().is_some_and(char::is_ascii_lowercase)
                && all_neighbours(&initials, |a, b| {
                    u32::from(*b) == u32::from(*a) + 1 && *a != 'z' || (*a, *b) == ('z', 'a')
                })
        }),
        "words:vowel" => rule(|text| {
            let text = text.to_lowercase();
            !text.contains('\n') && "aeiou".chars().filter(|it| text.contains(*it)).count() <= 3
        }),
        "words:consonants" => every_word(|word| CONSONANTS.is_match(word)),
        "words:prime_lengths" => every_word(|word| {
            let length = word.chars().filter(|c| c.is_alphanumeric()).count();
            length > 1 && (2..=length.isqrt()).all(|divisor| length % divisor != 0)
        }),
        "words:palindrome" => at_least(10, |text| {
            let is_long = |word: &&String| word.chars().count() >= 5;
            words(text).iter().filter(is_long).filter(|word| prose::is_palindrome(word)).count()
        }),
        "words:start_verb" => rule(|text| english::starts_with_verb(&words(text))),
        "words:repeats" => {
            let most = given.count("small_n")?;
            rule(move |text| prose::most_repeats(text) <= most)
        }
        "words:odd_even_syllables" => rule(|text| {
            let counts = Vec::from_iter(words(text).iter().map(|word| english::syllables(word)));
            all_neighbours(&counts, |a, b| a % 2 != b % 2)
        }),
        "words:last_first" => from_sentence_to_sentence(words, |a, b| a.last() == b.first()),
        "words:paragraph_last_first" => {
            rule(|text| lines(text).map(words).all(|words| words.first() == words.last()))
        }
        "words:no_consecutive" => rule(|text| all_neighbours(&initials(text), |a, b| a != b)),
        "words:keywords_specific_position" => keyword_at_position(given)?,
        "words:words_position" => {
            let keyword = given.text("keyword")?;
            rule(move |text| {
                prose::has_word_at(text, 2, &keyword)
                    && prose::has_word_at(text, words(text).len() - 1, &keyword)
            })
        }

        "sentence:alliteration_increment" => from_sentence_to_sentence(alliterating, |a, b| a < b),
        "sentence:increment" => {
            let step = given.count("small_n")?;
            from_sentence_to_sentence(|it| words(it).len(), move |a, b| a + step == *b)
        }
        "sentence:keyword" => {
            let (word, place) = (given.text("word")?.to_lowercase(), given.positive("N")?);
            in_sentence(place, move |it| prose::word_count(&it.to_lowercase(), &word) > 0)
        }

        "format:parentheses" => at_least(5, layout::bracket_depth),
        "format:quotes" => at_least(3, layout::quote_depth),
        "format:quote_unquote" => rule(layout::explains_quotes),
        "format:options" => {
            let options = given.options()?;
            // A letter has to be written as the instruction writes it.
            let is_option = |text: &str, option: &str| match prose::without_marks(option).len() {
                0 | 1 => text == option,
                _ => prose::is_word(&text.replace('’', "'"), option),
            };
            dictation(move |text| options.iter().any(|option| is_option(text, option)))
        }
        "format:newline" => rule(|text| lines(text).all(|line| words(line).len() <= 1)),
        "format:emoji" => every_sentence(|sentence| EMOJI.is_match(prose::tail(sentence))),
        "format:line_indent" => rule(|text| {
            let indents = Vec::from_iter(lines(text).map(|it| it.len() - it.trim_start().len()));
            indents.len() > 1 && all_neighbours(&indents, |a, b| a < b)
        }),
        "format:list" => {
            let mark = given.text("sep")?;
            at_least(2, move |text| layout::marked_items(text, &mark))
        }
        "format:thesis" => rule(|text| {
            let parts = THESIS.captures(text).map(|found| found.extract::<2>().1);
            parts.is_some_and(|parts| parts.iter().all(|it| it.contains(char::is_alphanumeric)))
        }),
        "format:sub-bullets" => rule(layout::has_sub_bullets),
        "format:no_bullets_bullets" => rule(layout::has_sentences_then_bullets),
        "format:title_case" => every_sentence(is_title_case),
        "format:output_template" => rule(|text| {
            let after = TEMPLATE_LABELS
                .iter()
                .try_fold(text, |rest, label| rest.split_once(label).map(|(_, after)| after));
            after.is_some()
        }),
        "format:no_whitespace" => Constraint::NoWhitespace,

        "repeat:repeat_change" => {
            let request = given.text("prompt_to_repeat")?;
            dictation(move |text| {
                let (mut given, mut asked) = (text.split_whitespace(), request.split_whitespace());
                given.next() != asked.next() && given.eq(asked)
            })
        }
        "repeat:repeat_simple" => copy_of(vec![ONLY_SENTENCE.to_owned()]),
        "repeat:repeat_span" => {
            let (request, span) =
                (given.text("prompt_to_repeat")?, given.between("n_start", "n_end")?);
            let words = request.split_whitespace().take(span.end).skip(span.start);
            copy_of(vec![Vec::from_iter(words).join(" ")])
        }
        _ => return Ok(tasks::constraint(id)),
    }))
}

fn at_least(least: usize, count: impl Fn(&str) -> usize + 'static) -> Constraint {
    rule(move |text| count(text) >= least)
}

fn every_word(holds: impl Fn(&str) -> bool + 'static) -> Constraint {
    rule(move |text| words(text).iter().all(|word| holds(word)))
}

pub fn every_sentence(holds: impl Fn(&str) -> bool + 'static) -> Constraint {
    rule(move |text| {
        let sentences = sentences(text);
        !sentences.is_empty() && sentences.into_iter().all(&holds)
    })
}

/// `place` counts from 1.
fn in_sentence(place: usize, holds: impl Fn(&str) -> bool + 'static) -> Constraint {
    rule(move |text| sentences(text).get(place - 1).is_some_and(|sentence| holds(sentence)))
}

fn from_sentence_to_sentence<T: 'static>(
    measure: fn(&str) -> T,
    holds: impl Fn(&T, &T) -> bool + 'static,
) -> Constraint {
    rule(move |text| {
        all_neighbours(&Vec::from_iter(sentences(text).into_iter().map(measure)), &holds)
    })
}

/// The reply is one of these texts, in any case and with any spacing.
pub fn copy_of(texts: Vec<String>) -> Constraint {
    dictation(move |text| texts.iter().any(|wanted| is_copy(text, wanted)))
}

pub fn is_copy(text: &str, wanted: &str) -> bool {
    text.to_lowercase().split_whitespace().eq(wanted.to_lowercase().split_whitespace())
}

/// `keyword1`, `keyword2` and so on occur this often.
pub fn keyword_counts(given: &Arguments<'_>, counts: &[usize]) -> Result<Constraint> {
    let read = |(number, count): (usize, &usize)| {
        Ok((given.text(&format!("keyword{number}"))?.to_lowercase(), *count))
    };
    let keywords: Vec<_> = (1..).zip(counts).map(read).collect::<Result<_>>()?;
    Ok(rule(move |text| {
        let text = text.to_lowercase();
        keywords.iter().all(|(keyword, count)| prose::word_count(&text, keyword) == *count)
    }))
}

pub fn keyword_at_position(given: &Arguments<'_>) -> Result<Constraint> {
    let (keyword, place) = (given.text("keyword")?, given.positive("m")?);
    Ok(in_sentence(given.positive("n")?, move |it| prose::has_word_at(it, place, &keyword)))
}

/// How many runs of letters and digits pass the test, in small letters.
fn runs(text: &str, counts: fn(&str) -> bool) -> usize {
    prose::LETTER_RUN.find_iter(&text.to_lowercase()).filter(|run| counts(run.as_str())).count()
}

/// Of nothing it is NaN, which fails every comparison.
fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole as f64
}

/// How many sentences state, ask and exclaim.
fn stops(text: &str) -> [usize; 3] {
    let stops = Vec::from_iter(sentences(text).into_iter().filter_map(prose::final_stop));
    ['.', '?', '!'].map(|kind| stops.iter().filter(|stop| **stop == kind).count())
}

/// Of characters and not of words, as the benchmark counts them.
fn trigrams(text: &str) -> HashSet<[char; 3]> {
    Vec::from_iter(text.chars()).windows(3).map(|it| [it[0], it[1], it[2]]).collect()
}

/// How many words begin like a neighbour.
fn alliterating(sentence: &str) -> usize {
    let initials = initials(sentence);
    initials.chunk_by(|a, b| a == b).map(<[char]>::len).filter(|run| *run > 1).sum()
}

/// The interrobang does not stand in for the two marks that it is made of.
fn has_all_punctuation(text: &str) -> bool {
    let interrobang = ["‽", "?!", "!?"].into_iter().find(|mark| text.contains(mark));
    interrobang
        .map(|mark| text.replacen(mark, "", 1))
        .is_some_and(|rest| ".,;:?!".chars().all(|mark| rest.contains(mark)))
}

fn is_title_case(sentence: &str) -> bool {
    let words = sentence.split_whitespace().map(prose::without_marks).filter(|it| !it.is_empty());
    words.enumerate().all(|(place, word)| {
        !word.starts_with(char::is_lowercase) || place > 0 && is_in(MINOR_WORDS, word)
    })
}
