//! Paragraphs, Markdown and other marks of form.

use super::{Source, prose};
use crate::text::{pattern, splits_a_word};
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

pub fn bullets(text: &str) -> usize {
    text.lines().filter_map(bullet_mark).count()
}

/// A bullet has a space after its mark, and is more than a rule such as `* * *`.
fn bullet_mark(line: &str) -> Option<char> {
    let item = line.trim_start().strip_prefix(['*', '-'])?;
    let is_content = |c: char| !c.is_whitespace() && !matches!(c, '*' | '-');
    let is_bullet = item.starts_with(char::is_whitespace) && item.contains(is_content);
    line.trim_start().chars().next().filter(|_| is_bullet)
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
    serde_json::from_str::<IgnoredAny>(unfenced(text)).is_ok()
}

/// The inside of a code fence around the whole text, or else the text.
pub fn unfenced(text: &str) -> &str {
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    fenced.map_or(text, |inside| match inside.split_at_checked(4) {
        Some((language, json)) if language.eq_ignore_ascii_case("json") => json,
        _ => inside,
    })
}

/// How deep brackets of any kind nest. Only those that are closed in order count.
pub fn bracket_depth(text: &str) -> usize {
    let mut nest = Nest::default();
    for mark in text.chars() {
        match mark {
            '(' => nest.open(')'),
            '[' => nest.open(']'),
            '{' => nest.open('}'),
            ')' | ']' | '}' if !nest.close(mark) => nest.open.clear(),
            _ => {}
        }
    }
    nest.deepest
}

/// How deep double and single quotes nest by turns.
pub fn quote_depth(text: &str) -> usize {
    let (text, mut nest) = (straight_quotes(text), Nest::default());
    for (at, mark) in text.char_indices().filter(|(_, mark)| matches!(mark, '"' | '\'')) {
        let is_apostrophe = mark == '\'' && splits_a_word(&text[..at], &text[at + 1..]);
        if !is_apostrophe && !nest.close(mark) {
            nest.open(mark);
        }
    }
    nest.deepest
}

/// Whether words follow each phrase in double quotes, before the next one.
pub fn explains_quotes(text: &str) -> bool {
    let text = straight_quotes(text);
    text.split('"').step_by(2).skip(1).all(|after| after.contains(char::is_alphabetic))
}

fn straight_quotes(text: &str) -> String {
    text.replace(['“', '”'], "\"").replace(['‘', '’'], "'")
}

#[derive(Default)]
struct Nest {
    /// The mark that closes each open level, and the depth of what has been closed inside it.
    open: Vec<(char, usize)>,
    deepest: usize,
}

impl Nest {
    fn open(&mut self, closer: char) {
        self.open.push((closer, 0));
    }

    /// False if the mark does not close the innermost level.
    fn close(&mut self, mark: char) -> bool {
        let Some((_, inside)) = self.open.pop_if(|(closer, _)| *closer == mark) else {
            return false;
        };
        self.deepest = self.deepest.max(inside + 1);
        if let Some((_, outer)) = self.open.last_mut() {
            *outer = (inside + 1).max(*outer);
        }
        true
    }
}

/// Whether there is a `*` bullet, and each has a `-` bullet under it.
pub fn has_sub_bullets(text: &str) -> bool {
    let marks = String::from_iter(text.lines().filter_map(bullet_mark));
    marks.contains('*') && marks.split('*').skip(1).all(|below| !below.is_empty())
}

/// Two sentences that end in a period, then two `*` bullets, and nothing else after them.
pub fn has_sentences_then_bullets(text: &str) -> bool {
    let lines = Vec::from_iter(prose::lines(text));
    let is_bullet = |line: &&str| bullet_mark(line) == Some('*');
    let (lead, list) = lines.split_at(lines.iter().position(is_bullet).unwrap_or(lines.len()));
    let lead = lead.join("\n");
    let sentences = prose::sentences(&lead).into_iter();
    sentences.filter(|sentence| prose::final_stop(sentence) == Some('.')).count() >= 2
        && list.len() >= 2
        && list.iter().all(is_bullet)
}

/// How often `mark` opens an item: at the start of a line, or with spaces around it.
pub fn marked_items(text: &str, mark: &str) -> usize {
    // Anywhere else, a dash is punctuation.
    if mark == "-" {
        return text.lines().filter(|line| bullet_mark(line) == Some('-')).count();
    }
    let opens_item = |(at, _): &(usize, &str)| {
        let (before, after) = (&text[..*at], &text[at + mark.len()..]);
        let indented = before.trim_end_matches([' ', '\t']);
        let is_spaced = indented.len() < before.len() && after.starts_with(char::is_whitespace);
        indented.is_empty() || indented.ends_with('\n') || is_spaced
    };
    text.match_indices(mark).filter(opens_item).count()
}
