//! The words after a number: which ones are units, and which ones change the answer.

use std::sync::LazyLock;

use num_rational::BigRational;
use regex::Regex;

use crate::pattern;

pub(crate) const PERCENT: &str = "%";
const DOLLAR: &str = "dollar";
pub(crate) const DEGREE: &str = "°";
const MAX_WORDS: usize = 5;

const SCALES: [(&str, u32); 5] =
    [("hundred", 2), ("thousand", 3), ("million", 6), ("billion", 9), ("trillion", 12)];

/// Spellings of one unit, the canonical one first. A word of one or two letters that is not
/// here is taken for a variable.
const SPELLINGS: [&[&str]; 33] = [
    &[PERCENT, "percent", "percentage", "pct"],
    &[DEGREE, "degree", "deg"],
    &[DOLLAR, "usd"],
    &["mm", "millimeter", "millimetre"],
    &["cm", "centimeter", "centimetre"],
    &["m", "meter", "metre"],
    &["km", "kilometer", "kilometre"],
    &["in", "inch", "inches"],
    &["ft", "foot", "feet"],
    &["yd", "yard"],
    &["mi", "mile"],
    &["mg", "milligram"],
    &["g", "gram"],
    &["kg", "kilogram"],
    &["lb", "pound"],
    &["oz", "ounce"],
    &["ml", "milliliter", "millilitre"],
    &["l", "liter", "litre"],
    &["ms", "millisecond"],
    &["s", "sec", "second"],
    &["min", "minute"],
    &["h", "hr", "hour"],
    &["yr", "year"],
    &["sq", "square"],
    &["mph"],
    &["rad", "radian"],
    &["cu", "cubic"],
    &["hz", "hertz"],
    &["kw", "kilowatt"],
    &["mb", "megabyte"],
    &["gb", "gigabyte"],
    &["/", "per"],
    &["€", "euro"],
];

/// Whole units, as `parse` spells them, that have a shorter name.
const SYNONYMS: [(&str, &str); 6] = [
    ("mi / h", "mph"),
    ("kph", "km / h"),
    ("° celsius", "° c"),
    ("celsius", "° c"),
    ("° fahrenheit", "° f"),
    ("fahrenheit", "° f"),
];

/// Words that hedge, or that make the value something other than the number before them.
const NOT_UNITS: [&str; 37] = [
    "and",
    "not",
    "nor",
    "maybe",
    "than",
    "least",
    "most",
    "plus",
    "minus",
    "over",
    "squared",
    "cubed",
    "factorial",
    "root",
    "sqrt",
    "log",
    "sin",
    "cos",
    "tan",
    "exp",
    "dozen",
    "half",
    "halves",
    "third",
    "fourth",
    "fifth",
    "tenth",
    "hundredth",
    "thousandth",
    "hundred",
    "thousand",
    "million",
    "billion",
    "trillion",
    "abc",
    "xyz",
    "otherwise",
];

static WORD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^ *(?:(\p{L}+)\.?|([%°/€]))(?: *\^\{?([23])\}?)?"));

/// Applies a word such as `million` at the start of `text`.
pub(crate) fn scale(value: BigRational, text: &str) -> (BigRational, &str) {
    let found = leading_word(text).and_then(|(word, rest)| {
        SCALES.iter().find(|(name, _)| *name == word).map(|(_, zeros)| (10_i64.pow(*zeros), rest))
    });
    match found {
        Some((factor, rest)) => (value * integer(factor), rest),
        None => (value, text),
    }
}

/// The unit that all of `text` spells: `Some(None)` if it is blank, `None` if it is not a unit.
pub(crate) fn parse(mut text: &str) -> Option<Option<String>> {
    if is_variable(text) {
        return None;
    }
    let mut words: Vec<String> = Vec::new();
    while !text.trim().is_empty() {
        let (word, rest) = leading_word(text)?;
        let stem = word.split('^').next()?;
        // `5 cups of tea` and `5°C`, but not `5 or so`.
        let continues = !words.is_empty() && ["of", "a", "an", "c", "f"].contains(&stem);
        let plausible = is_known(stem) || continues || stem.len() > 2 && !NOT_UNITS.contains(&stem);
        if !plausible
            || words.len() == MAX_WORDS
            || words.is_empty() && word == "/" && is_variable(rest)
        {
            return None;
        }
        words.push(word);
        text = rest;
    }
    // `square feet` is `ft^2`.
    if let [power, length] = &words[..]
        && let Some(power) = [("sq", 2), ("cu", 3)].iter().find(|(word, _)| word == power)
    {
        return Some(Some(format!("{length}^{}", power.1)));
    }
    let unit = words.join(" ");
    let synonym = SYNONYMS.iter().find(|(written, _)| *written == unit);
    Some((!words.is_empty()).then(|| synonym.map_or(unit, |found| found.1.to_owned())))
}

/// The scale and the unit at the start of running text, as they are written. Only known units can
/// be told from the next word there.
pub(crate) fn leading(text: &str) -> &str {
    let known = |text| {
        leading_word(text).filter(|(word, _)| {
            let stem = word.split('^').next().unwrap_or_default();
            !["in", "sq", "cu", "/"].contains(&word.as_str()) && (is_known(stem) || stem == "cent")
        })
    };
    let mut rest = scale(integer(1), text).1;
    if let Some((_, after)) = known(rest).filter(|_| !is_variable(rest)) {
        let per = leading_word(after).filter(|(word, _)| word == "/");
        rest = per.and_then(|(_, after)| known(after)).map_or(after, |(_, after)| after);
    }
    text[..text.len() - rest.len()].trim_end_matches('.')
}

/// Whether `text` starts with letters that multiply the number before them, as in `3x` or `2π`.
fn is_variable(text: &str) -> bool {
    let letters = text.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
    let is_unit = letters.len() == 2 && is_known(&letters.to_lowercase());
    let is_ordinal = ["st", "nd", "rd", "th"].contains(&letters);
    text.trim_start().starts_with(|c| matches!(c, 'α'..='ω' | '√'))
        || (1..=2).contains(&letters.len()) && !is_unit && !is_ordinal
}

/// Whether `word` is a known unit, in any of its spellings.
pub(crate) fn is_spelling(word: &str) -> bool {
    word.bytes().all(|letter| letter.is_ascii_lowercase())
        && leading_word(word).is_some_and(|(word, _)| is_known(&word))
}

pub(crate) fn currency(sign: char) -> String {
    if sign == '$' { DOLLAR.to_owned() } else { sign.into() }
}

pub(crate) fn integer(value: i64) -> BigRational {
    BigRational::from_integer(value.into())
}

fn is_known(word: &str) -> bool {
    SPELLINGS.iter().any(|spellings| spellings[0] == word)
}

/// The first word in its canonical spelling, and the text after it.
fn leading_word(text: &str) -> Option<(String, &str)> {
    let parts = WORD.captures(text)?;
    let written = parts.get(1).or(parts.get(2))?.as_str().to_lowercase();
    let canonical = |word: &str| {
        SPELLINGS.iter().find(|spellings| spellings.contains(&word)).map(|found| found[0])
    };
    let keeps_its_s =
        written.len() <= 2 || written == "celsius" || NOT_UNITS.contains(&written.as_str());
    let singular = written.strip_suffix('s').filter(|_| !keeps_its_s).unwrap_or(&written);
    let word = canonical(&written).or_else(|| canonical(singular)).unwrap_or(singular);
    let power = parts.get(3).map(|power| format!("^{}", power.as_str())).unwrap_or_default();
    Some((format!("{word}{power}"), &text[parts[0].len()..]))
}
