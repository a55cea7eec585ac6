//! What several graders read from a response's text.

use regex::Regex;
use reroll_protocol::Verdict;
use std::collections::HashSet;
use std::sync::LazyLock;

pub const REASONING_START: &str = "<think>";
pub const REASONING_END: &str = "</think>";

/// A run removes the end token by its id. Text from elsewhere may still spell one out.
const END_TOKENS: [&str; 10] = [
    "<|endoftext|>",
    "<|im_end|>",
    "<pad>",
    "<|eot_id|>",
    "<|end_of_text|>",
    "<|end|>",
    "</s>",
    "<eos>",
    "<end_of_turn>",
    "<｜end▁of▁sentence｜>",
];

/// Leaves out scripts that put no space after a word, since any of their letters may end one.
static WORD_CHARACTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"[\w--[_ー\p{Han}\p{Hira}\p{Kana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]")
});

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

pub fn without_end_tokens(mut text: &str) -> &str {
    while let Some(rest) = END_TOKENS.iter().find_map(|token| text.trim_end().strip_suffix(token)) {
        text = rest;
    }
    text
}

pub fn opens_reasoning(prompt: &str) -> bool {
    prompt.trim_end().ends_with(REASONING_START)
}

/// `None` if reasoning that the prompt or the response opened is never closed.
pub fn after_reasoning<'a>(prompt: &str, response: &'a str) -> Option<&'a str> {
    let text = match response.rsplit_once(REASONING_END) {
        Some((_, text)) => text,
        None if opens_reasoning(prompt) => return None,
        None => response,
    };
    (!text.contains(REASONING_START)).then_some(text)
}

/// Whether the place between two texts lies inside a word.
pub fn splits_a_word(before: &str, after: &str) -> bool {
    let is_in_word = |c: char| {
        c.is_ascii_alphanumeric()
            || !c.is_ascii() && WORD_CHARACTER.is_match(c.encode_utf8(&mut [0; 4]))
    };
    before.ends_with(is_in_word) && after.starts_with(is_in_word)
}

/// Records `-size` as a component, unless its weight is 0.
pub fn penalised(verdict: Verdict, name: &str, weight: f64, size: impl FnOnce() -> f64) -> Verdict {
    // Subtracting keeps a penalty of nothing from being written as -0.
    if weight == 0.0 { verdict } else { verdict.with_component(name, 0.0 - size(), weight) }
}

/// Penalises the share of word trigrams that repeat an earlier one, in any case.
pub fn penalised_for_repetition(verdict: Verdict, weight: f64, text: &str) -> Verdict {
    penalised(verdict, "repetition_penalty", weight, || {
        let text = text.to_lowercase();
        let words: Vec<&str> = text.split_whitespace().collect();
        let distinct: HashSet<&[&str]> = words.windows(3).collect();
        match words.windows(3).len() {
            0 => 0.0,
            total => 1.0 - distinct.len() as f64 / total as f64,
        }
    })
}
