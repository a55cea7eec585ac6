//! Paragraphs, Markdown and other marks of form.

use super::{Source, prose};
use crate::text::pattern;
use regex::Regex;
use serde::de::IgnoredAny;
use std::sync::LazyLock;

static BLANK_LINES: LazyLock<Regex> = LazyLock::new(|| pattern(r"\n\s*\n"));
pub static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\[[^\[\]\n]*[^\[\]\s][^\[\]\n]*\]"));
pub static TITLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"<<[^<>\n]*[^<>\s][^\n]*>>"));
/// As in Markdown, no space may follow the opening stars or precede the closing ones.
pub static HIGHLIGHT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&r"\*{3}@\*{3}|\*{2}@\*{2}|\*@\*".replace('@', r"[^*\s](?:[^*\n]*[^*\s])?"))
});
/// Up to the start of a line or a sentence, and in the group, the markup that opens it.
static OPENING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?:^|\n|[.!?]["'”)*]*\s|[。！？])\s*([-*_#>("“ \t]*)"#));

/// Splits the text at blank lines.
pub fn paragraphs(text: &str) -> Vec<&str> {
    BLANK_LINES.split(text).map(str::trim).filter(|part| !part.is_empty()).collect()
}

/// Splits the text at `divider`. `None` if a part is blank. In Google's rows a divider may also
/// come first or last.
pub fn parts_between<'a>(mut text: &'a str, divider: &str, source: Source) -> Option<Vec<&'a str>> {
    if source == Source::Google {
        text = text.strip_prefix(divider).unwrap_or(text);
        text = text.strip_suffix(divider).unwrap_or(text);
    }
    let content = |part: &'a str| part.trim_matches(|c: char| c == '*' || c.is_whitespace());
    text.split(divider).map(|part| Some(content(part)).filter(|part| !part.is_empty())).collect()
}

/// A bullet has a space after its mark, and is more than a rule such as `* * *`.
pub fn bullets(text: &str) -> usize {
    let items = text.lines().filter_map(|line| line.trim_start().strip_prefix(['*', '-']));
    let is_content = |c: char| !c.is_whitespace() && !matches!(c, '*' | '-');
    items.filter(|item| item.starts_with(char::is_whitespace) && item.contains(is_content)).count()
}

/// Where `marker` opens a line or a sentence: the text before it and the text after it.
fn openings<'a>(text: &'a str, marker: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    OPENING.captures_iter(text).filter_map(move |found| {
        let markup = found.get(1)?;
        let after = [markup.start(), markup.end()]
            .into_iter()
            .find_map(|start| text[start..].strip_prefix(marker))?;
        let goes_on = marker.ends_with(char::is_alphabetic)
            && after.starts_with(|c: char| c.is_lowercase() || c.is_uppercase());
        (!goes_on).then_some((&text[..markup.start()], after))
    })
}

/// A mention of another section inside a sentence is not a heading, unless all is on one line.
pub fn headed_sections(text: &str, word: &str) -> usize {
    let headings = openings(text, word).count();
    if text.contains('\n') { headings } else { headings.max(prose::word_count(text, word)) }
}

pub fn numbered_sections(text: &str, word: &str) -> usize {
    let is_numbered = |after: &&str| {
        after.strip_prefix(char::is_whitespace).unwrap_or(after).starts_with(char::is_numeric)
    };
    prose::after_word_starts(text, word).filter(is_numbered).count()
}

/// A postscript says something, and does not head a longer text. `P. S.` is also `P.S.`.
pub fn has_postscript(text: &str, marker: &str) -> bool {
    let spaced = marker.replace('.', ". ");
    [marker, spaced.trim_end()].iter().any(|marker| {
        openings(text, marker).last().is_some_and(|(before, after)| {
            let content = after.trim_matches(|c: char| c.is_whitespace() || ".:*_\"".contains(c));
            !(content.is_empty() || before.is_empty() && content.contains('\n'))
        })
    })
}

/// One JSON value, which may be in a code fence.
pub fn is_json(text: &str) -> bool {
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let json = fenced.map_or(text, |inside| match inside.split_at_checked(4) {
        Some((language, json)) if language.eq_ignore_ascii_case("json") => json,
        _ => inside,
    });
    serde_json::from_str::<IgnoredAny>(json).is_ok()
}
