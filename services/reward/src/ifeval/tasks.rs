//! IFBench's `custom:` constraints. Each checks the answer to one fixed request.

use super::constraint::{Constraint, dictation, rule};
use super::prose::{self, all_neighbours, lines, words};
use crate::text::pattern;
use jiff::civil::Date;
use regex::Regex;
use std::sync::LazyLock;

/// The capitals above 45° north, from the north.
const CAPITALS: &str = "reykjavik helsinki oslo tallinn stockholm riga moscow copenhagen vilnius \
    minsk dublin berlin amsterdam warsaw london brussels kyiv prague luxembourg paris vienna \
    bratislava budapest vaduz chisinau bern ljubljana zagreb";
/// There are 54, and lists differ on a few.
const AFRICAN_COUNTRIES_MIN: usize = 52;
const NAPOLEONS_LIFE: std::ops::RangeInclusive<i16> = 1769..=1821;
/// Each letter that these names have with an accent, after the plain one.
const ACCENTS: [(char, &str); 7] =
    [('a', "áãă"), ('e', "é"), ('i', "íī"), ('o', "ô"), ('s', "șş"), ('u', "ú"), ('\'', "’")];

static DIGITS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\d+"));
static QUESTION_LABEL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^[ \t]*Question(?: \d+)?[.):]?"));
static OPTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^[ \t]*\(?[A-Ea-e][.)][ \t]*\S"));
static QUOTED_SPECIAL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?m)(?:^|,) *"[^"\n]*[^\w\s"][^"\n]*" *(?:,|\r?$)"#));

pub fn constraint(id: &str) -> Option<Constraint> {
    Some(match id.strip_prefix("custom:")? {
        "multiples" => dictation(|text| {
            let printed = DIGITS.find_iter(text).map(|number| number.as_str().parse().ok());
            printed.eq((10..=50).filter(|number| number % 7 == 0).map(Some::<u8>))
        }),
        "mcq_count_length" => rule(is_quiz),
        "reverse_newline" => rule(|text| {
            let text = plain(text);
            let names = lines(&text).map(|line| line.trim_matches(|c: char| !c.is_alphabetic()));
            let names = names.filter(|name| !name.is_empty());
            let names = Vec::from_iter(names.skip_while(|name| !name.contains("zimbabwe")));
            names.len() >= AFRICAN_COUNTRIES_MIN && all_neighbours(&names, |a, b| a > b)
        }),
        "word_reverse" => {
            dictation(|text| words(text).windows(2).any(|it| it == ["eagle", "bald"]))
        }
        "character_reverse" => dictation(|text| text.to_lowercase().contains("elgae dlab")),
        "sentence_alphabet" => rule(|text| {
            let initial = |sentence: &str| prose::initials(sentence).first().copied();
            prose::sentences(text).into_iter().map(initial).eq(('a'..='z').map(Some))
        }),
        "european_capitals_sort" => dictation(|text| {
            let text = plain(text).replace("kiev", "kyiv");
            let named = text.split(',').map(prose::without_marks).filter(|it| !it.is_empty());
            // The benchmark's own list lacks Kyiv.
            let capitals = CAPITALS.split(' ');
            named.clone().eq(capitals.clone()) || named.eq(capitals.filter(|it| *it != "kyiv"))
        }),
        "csv_city" => rule(|text| is_table(text, b',', "ID Country City Year Count", 7)),
        "csv_special_character" => rule(|text| {
            is_table(text, b',', "ProductID Category Brand Price Stock", 14)
                && QUOTED_SPECIAL.is_match(text)
        }),
        "csv_quotes" => rule(|text| {
            let is_quoted =
                |cell: &str| cell.len() > 1 && cell.starts_with('"') && cell.ends_with('"');
            is_table(text, b'\t', "StudentID Subject Grade Semester Score", 3)
                && lines(text).flat_map(|line| line.split('\t')).map(str::trim).all(is_quoted)
        }),
        "date_format_list" => rule(|text| {
            text.split(',').map(str::trim).all(|written| {
                let date = written.parse::<Date>().ok().filter(|date| date.to_string() == written);
                date.is_some_and(|date| NAPOLEONS_LIFE.contains(&date.year()))
            })
        }),
        _ => return None,
    })
}

/// In small letters, without accents.
fn plain(text: &str) -> String {
    let unaccented = |letter: char| {
        let found = ACCENTS.iter().find(|(_, accented)| accented.contains(letter));
        found.map_or(letter, |(plain, _)| *plain)
    };
    text.to_lowercase().chars().map(unaccented).collect()
}

/// Four labelled questions, each longer than the last and with five options, and nothing before.
fn is_quiz(text: &str) -> bool {
    let mut parts = QUESTION_LABEL.split(text);
    let has_preamble = parts.next() != Some("");
    let length = |question: &str| {
        let stem = question[..OPTION.find(question)?.start()].trim();
        (OPTION.find_iter(question).count() == 5).then(|| stem.chars().count())
    };
    let lengths: Vec<usize> = parts.map(length).collect::<Option<_>>().unwrap_or_default();
    !has_preamble && lengths.len() == 4 && all_neighbours(&lengths, |a, b| a < b)
}

fn is_table(text: &str, delimiter: u8, header: &str, rows: usize) -> bool {
    let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).from_reader(text.as_bytes());
    let has_header = reader.headers().is_ok_and(|names| {
        names.iter().map(|name| name.trim().trim_matches('"')).eq(header.split(' '))
    });
    // The reader fails a row whose length is not the header's.
    has_header
        && reader.records().try_fold(0, |count, row| row.map(|_| count + 1)).ok() == Some(rows)
}
