//! Rewrites other ways to write something as the LaTeX that the lexer reads.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::pattern;

const ALIASES: [(&str, &str); 35] = [
    ("<=", "≤"),
    (">=", "≥"),
    ("⩽", "≤"),
    ("⩾", "≥"),
    (" !=", "≠"),
    (r"\not=", "≠"),
    ("≡", r"\equiv "),
    ("+/-", "±"),
    ("−", "-"),
    ("–", "-"),
    ("**", "^"),
    ("×", "*"),
    ("·", "*"),
    ("⋅", "*"),
    ("÷", "/"),
    ("，", ", "),
    ("。", "."),
    ("√", r"\sqrt "),
    ("∛", r"\sqrt[3]"),
    ("∜", r"\sqrt[4]"),
    ("½", r"\frac12"),
    ("¼", r"\frac14"),
    ("¾", r"\frac34"),
    ("⅓", r"\frac13"),
    ("⅔", r"\frac23"),
    ("ℝ", r"\mathbb R"),
    ("ℤ", r"\mathbb Z"),
    ("ℕ", r"\mathbb N"),
    ("ℚ", r"\mathbb Q"),
    ("ℂ", r"\mathbb C"),
    (r"\left.", " "),
    (r"\right.", " "),
    (r"\mathcal{O}(", "O("),
    ("log2(", r"\log_2("),
    ("log10(", r"\log_{10}("),
];

/// A clue, a pattern and its replacement. Text without the clue is not searched, so that most
/// patterns are never compiled.
type Rewrite = (&'static str, LazyLock<Regex>, &'static str);

macro_rules! rewrite {
    ($clue:literal, $source:literal, $replacement:literal) => {
        ($clue, LazyLock::new(|| pattern($source)), $replacement)
    };
}

static REWRITES: [Rewrite; 15] = [
    // Drops the words around a value that only say what it is.
    rewrite!(
        " is",
        r"^\\text *\{ *(?:[Tt]he )?(?:(?:final|only|min\w*|max\w*) )?(?:answer|solution|value|result|[Mm]in\w*|[Mm]ax\w*) is:? *",
        r"\text{"
    ),
    rewrite!("is the ", r"is the (?:only |unique |final )?(?:solution|answer)\.?( *\}?)$", "$1"),
    // Drops "for all x" and "where c is a constant", which are implied.
    rewrite!(
        "for ",
        r",?[ \\]*(?:quad *\\?)?(?:text *\{[ ,]*)?for (?:all|any|every) (?:real |integers? )?(?:numbers? )?\}? *\$?[a-z](?: *\\in *\\mathbb *\{?[RZNQ]\}?(?:\^\{?\+\}?)?)?\$?( *(?:$|[,.]|\\text))",
        " $1"
    ),
    rewrite!(
        "constant",
        r",?[ \\]*(?:quad *\\?)?(?:text *\{[ ,]*)?(?:where|with|for (?:some|any|a)) [^=<>0-9]*constant[ }$]*[a-zA-Z]?[ }$.]*$",
        ""
    ),
    // The spacing of a matrix's rows, and the alignment of its columns.
    rewrite!(r"\\[", r"\\\\\[[0-9.]+ *[a-z]{2}\]", r"\\"),
    rewrite!("{array}", r"\\begin\{array\} *\{[lcr| ]*\}", r"\begin{matrix}"),
    // Dots over the ends of a decimal's period.
    rewrite!(
        r"\dot",
        r"\\dot *\{?([0-9])\}?(?:([0-9]*)\\dot *\{?([0-9])\}?)?",
        r"\overline{$1$2$3}"
    ),
    rewrite!(
        "mod",
        r"\(? *(?:\\[pb]?mod|\\(?:text|mathrm) *\{ *mod *\}|mod)[ \\,;]*\{?([0-9]+)\}?\)?$",
        r" \pmod{$1}"
    ),
    // Drops a final `k \in \mathbb{Z}`, which is implied.
    rewrite!(
        r"\mathbb",
        r"(.*[kmn].*),(?:[ ~]|\\[ ,;]|\\q?quad)*[kmn] *\\in *\\mathbb *\{?Z\}?$",
        "$1"
    ),
    rewrite!("C_", r"^C_\{?([0-9]+)\}?\^\{?([0-9]+)\}?$", r"\binom{$1}{$2}"),
    rewrite!("C_", r"^(?:\{\})?[_^]\{?([0-9]+)\}?C_\{?([0-9]+)\}?$", r"\binom{$1}{$2}"),
    rewrite!("gamma(", r"(^|[^\\a-zA-Z])gamma\(", r"$1\Gamma("),
    rewrite!(">", r"^<([^<>]*,[^<>]*)>$", "⟨$1⟩"),
    // Ordinals, and times of day.
    rewrite!(
        "}",
        r"^([0-9]+)\^?\{?\\(?:text|mathrm)\{ *(?:st|nd|rd|th)(?:\}\}?|( [a-z]+)\})",
        r"$1\text{$2}"
    ),
    rewrite!(
        ":",
        r"^(?:\\text\{)?([0-9]{1,2}:[0-9]{2})[ \\,]*(?:text\{ *)?([apAP])\.?[mM]\.?\}?$",
        r"$1\text{ ${2}meridiem}"
    ),
];

const SUPERSCRIPTS: &str = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ";
const SUBSCRIPTS: &str = "₀₁₂₃₄₅₆₇₈₉₊₋ₙ";
const SCRIPT_MEANINGS: &str = "0123456789+-n";
static SCRIPTS: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!("([{SUPERSCRIPTS}]+)|[{SUBSCRIPTS}]+")));

/// Whole answers in words, in lower case and without spaces.
const PHRASES: [(&str, &str); 10] = [
    ("allrealnumbers", r"\mathbb R"),
    ("allreals", r"\mathbb R"),
    ("emptyset", "∅"),
    ("theemptyset", "∅"),
    ("nosolution", "∅"),
    ("nosolutions", "∅"),
    ("positiveinfinity", "∞"),
    ("negativeinfinity", "-∞"),
    ("minusinfinity", "-∞"),
    ("dne", r"\text{does not exist}"),
];

pub(super) fn respelled(text: &str) -> Cow<'_, str> {
    let text = text.trim();
    let text = text.strip_prefix('$').and_then(|text| text.strip_suffix('$')).unwrap_or(text);
    let bold = text.strip_prefix("**").and_then(|text| text.strip_suffix("**"));
    let mut text = Cow::from(bold.unwrap_or(text));
    if let Some(latex) = phrase(&text) {
        return latex.into();
    }
    if is_grouped_by_spaces(&text) {
        return text.replace(' ', "").into();
    }
    if text.contains(is_circled) {
        text = with_plain_numbers(&text).into();
    }
    for (alias, latex) in ALIASES {
        if text.contains(alias) {
            text = text.replace(alias, latex).into();
        }
    }
    for (clue, pattern, replacement) in &REWRITES {
        if text.contains(clue) {
            text = pattern.replace_all(&text, *replacement).into_owned().into();
        }
    }
    if text.is_ascii() { text } else { SCRIPTS.replace_all(&text, script).into_owned().into() }
}

fn phrase(text: &str) -> Option<&'static str> {
    let words = text.strip_prefix(r"\text{").and_then(|rest| rest.strip_suffix('}'));
    let words = words.unwrap_or(text).trim_end_matches('.').replace(' ', "");
    PHRASES.iter().find(|(phrase, _)| words.eq_ignore_ascii_case(phrase)).map(|found| found.1)
}

fn is_circled(c: char) -> bool {
    ('①'..='⑨').contains(&c)
}

/// `②③` lists 2 and 3.
fn with_plain_numbers(text: &str) -> String {
    let mut plain = String::new();
    for (index, c) in text.char_indices() {
        if is_circled(c) {
            plain += if text[..index].trim_end().ends_with(is_circled) { ", " } else { "" };
            plain += &(u32::from(c) - u32::from('①') + 1).to_string();
        } else {
            plain.push(c);
        }
    }
    plain
}

/// `1 234 567`.
fn is_grouped_by_spaces(text: &str) -> bool {
    text.split(' ').enumerate().all(|(index, group)| {
        group.bytes().all(|digit| digit.is_ascii_digit())
            && (group.len() == 3 || index == 0 && group.len() < 3)
    })
}

/// `x⁻¹` is `x^{-1}`.
fn script(found: &Captures<'_>) -> String {
    let (mark, forms) =
        if found.get(1).is_some() { ('^', SUPERSCRIPTS) } else { ('_', SUBSCRIPTS) };
    let plain = |c| forms.chars().zip(SCRIPT_MEANINGS.chars()).find(|pair| pair.0 == c);
    let content: String = found[0].chars().filter_map(plain).map(|pair| pair.1).collect();
    format!("{mark}{{{content}}}")
}
