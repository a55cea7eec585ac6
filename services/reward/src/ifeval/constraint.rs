//! What an instruction demands, and whether a text meets it. Every check takes linear time.

use super::language::Language;
use super::{Source, layout, prose};
use crate::text::splits_a_word;
use std::ops::Range;

pub enum Constraint {
    /// How often something occurs.
    Count(Counted, Range<usize>),
    Keywords(Vec<String>),
    ForbiddenWords(Vec<String>),
    Language(Language),
    /// `count` paragraphs, of which the one at `index` starts with `word`.
    FirstWord {
        count: usize,
        index: usize,
        word: String,
    },
    Postscript(String),
    Title,
    Choice {
        options: Vec<String>,
        ignores_case: bool,
    },
    Json,
    RepeatedPrompt(String),
    TwoResponses,
    Uppercase,
    Lowercase,
    Ending(String),
    Quotation,
    NoCommas,
    NoWhitespace,
    /// No text meets it.
    Impossible,
    /// A check of the text. The other variants are those that two formats share, or that the
    /// search for content has to know.
    Rule(Check),
    /// A rule that says what the reply is, so that the reply needs no words of its own.
    Dictation(Check),
}

type Check = Box<dyn Fn(&str) -> bool>;

pub fn rule(check: impl Fn(&str) -> bool + 'static) -> Constraint {
    Constraint::Rule(Box::new(check))
}

pub fn dictation(check: impl Fn(&str) -> bool + 'static) -> Constraint {
    Constraint::Dictation(Box::new(check))
}

pub enum Counted {
    Keyword(String),
    Letter(char),
    Letters,
    Words,
    CapitalWords,
    Sentences,
    /// Paragraphs between dividers such as `***`.
    Paragraphs,
    Placeholders,
    Bullets,
    Highlights,
    /// Sections that start with this word.
    Sections(String),
}

/// The ASCII comma, and those of Chinese, Japanese and Arabic.
const COMMAS: [char; 4] = [',', '，', '、', '،'];

impl Constraint {
    /// `text` is trimmed.
    pub fn is_met_by(&self, text: &str, source: Source) -> bool {
        let is_google = source == Source::Google;
        let folded = |text: &str| if is_google { text.to_lowercase() } else { text.to_owned() };
        let is_english = || !is_google || Language::may_be_english(text);
        match self {
            Self::Count(counted, allowed) => {
                counted.count_in(text, source).is_some_and(|count| allowed.contains(&count))
            }
            Self::Keywords(words) => words.iter().all(|word| keyword_count(text, word, source) > 0),
            Self::ForbiddenWords(words) => {
                let text = text.to_lowercase();
                words.iter().all(|word| prose::word_count(&text, &word.to_lowercase()) == 0)
            }
            Self::Language(language) => Language::of(text) == Some(*language),
            Self::FirstWord { count, index, word } => {
                let paragraphs = layout::paragraphs(text);
                paragraphs.len() == *count
                    && prose::starts_with_word(&folded(paragraphs[*index]), &folded(word))
            }
            Self::Postscript(marker) => layout::has_postscript(&folded(text), &folded(marker)),
            Self::Title => layout::TITLE.is_match(text),
            Self::Choice { options, ignores_case } => {
                prose::options_given(text, options, *ignores_case) == 1
            }
            Self::Json => layout::is_json(text),
            Self::RepeatedPrompt(prompt) => {
                folded(text).strip_prefix(&folded(prompt)).is_some_and(|answer| !answer.is_empty())
            }
            Self::TwoResponses => {
                let parts = layout::parts_between(text, "******", source);
                matches!(parts.as_deref(), Some([first, second]) if first != second)
            }
            Self::Uppercase => prose::is_uppercase(text) && is_english(),
            Self::Lowercase => {
                text.contains(char::is_lowercase) && text.to_lowercase() == text && is_english()
            }
            Self::Ending(phrase) => {
                let (text, phrase) = (folded(text), folded(phrase));
                let unquoted = if is_google { text.trim_end_matches('"') } else { &text };
                let before = text.strip_suffix(&phrase).or(unquoted.strip_suffix(&phrase));
                before.is_some_and(|before| !splits_a_word(before, &phrase))
            }
            Self::Quotation => {
                let inside = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
                inside.is_some_and(|inside| !inside.trim().is_empty())
            }
            Self::NoCommas => !text.contains(COMMAS),
            Self::NoWhitespace => !text.contains(char::is_whitespace),
            Self::Impossible => false,
            Self::Rule(check) | Self::Dictation(check) => check(text),
        }
    }
}

impl Counted {
    /// `None` if the text is malformed.
    fn count_in(&self, text: &str, source: Source) -> Option<usize> {
        Some(match (self, source) {
            (Self::Keyword(word), _) => keyword_count(text, word, source),
            (Self::Letter(letter), _) => {
                text.chars().filter(|c| c.to_lowercase().eq(letter.to_lowercase())).count()
            }
            (Self::Letters, _) => text.chars().filter(|c| c.is_alphabetic()).count(),
            (Self::Words, Source::Roll) => text.split_whitespace().count(),
            (Self::Words, Source::Google) => prose::LETTER_RUN.find_iter(text).count(),
            (Self::CapitalWords, Source::Roll) => prose::capital_words(&text.replace('-', " ")),
            (Self::CapitalWords, Source::Google) => prose::capital_words(text),
            (Self::Sentences, _) => prose::sentences(text).len(),
            (Self::Paragraphs, Source::Roll) => layout::parts_between(text, "* * *", source)?.len(),
            (Self::Paragraphs, Source::Google) => layout::parts_between(text, "***", source)?.len(),
            (Self::Placeholders, _) => layout::PLACEHOLDER.find_iter(text).count(),
            (Self::Bullets, _) => layout::bullets(text),
            (Self::Highlights, _) => layout::HIGHLIGHT.find_iter(text).count(),
            (Self::Sections(word), Source::Roll) => layout::headed_sections(text, word),
            (Self::Sections(word), Source::Google) => layout::numbered_sections(text, word),
        })
    }
}

/// Counts a keyword, ignoring case. Google's rows also take "rivers" for "river".
fn keyword_count(text: &str, word: &str, source: Source) -> usize {
    let (text, word) = (text.to_lowercase(), word.to_lowercase());
    match source {
        Source::Roll => prose::word_count(&text, &word),
        Source::Google => prose::after_word_starts(&text, &word).count(),
    }
}
