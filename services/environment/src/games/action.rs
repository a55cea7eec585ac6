//! Finds the action in a response.

use regex::{Regex, RegexBuilder};

#[derive(Clone)]
pub struct ActionReader {
    pattern: Regex,
    special_tokens: Vec<String>,
}

impl ActionReader {
    pub fn new(pattern: &str, special_tokens: Vec<String>) -> Result<Self, String> {
        let pattern = RegexBuilder::new(pattern).dot_matches_new_line(true).build();
        Ok(Self { pattern: pattern.map_err(|error| error.to_string())?, special_tokens })
    }

    /// The groups of the first match, trimmed. The last is the action, and one before it a thought.
    pub fn read(&self, response: &str) -> Vec<String> {
        let tokens = self.special_tokens.iter();
        let text = tokens.fold(response.to_owned(), |text, token| text.replace(token, ""));
        let Some(found) = self.pattern.captures(text.trim()) else { return Vec::new() };
        found.iter().skip(1).map(|group| group.map_or("", |it| it.as_str().trim()).into()).collect()
    }
}
