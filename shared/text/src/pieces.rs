//! A text's tokens one by one, each with what it adds to the text.

use crate::{Result, Tokenizer};

/// A longer stretch of bytes that make no character is noise, and is shown as such.
const UNFINISHED_TOKENS_MAX: usize = 32;

#[derive(Clone, Default)]
pub struct Pieces {
    /// Decoders drop the space before a text's first word, so the previous piece is decoded too.
    previous: Vec<u32>,
    unfinished: Vec<u32>,
}

impl Pieces {
    /// For what follows `ids`.
    pub fn after(ids: &[u32]) -> Self {
        Self { previous: Vec::from_iter(ids.last().copied()), unfinished: Vec::new() }
    }

    /// None if the token ends within a character. A later token's piece then has that character.
    pub fn push(
        &mut self,
        tokenizer: &Tokenizer,
        id: u32,
        is_last: bool,
    ) -> Result<Option<String>> {
        self.unfinished.push(id);
        let both = tokenizer.decode(&[&self.previous[..], &self.unfinished].concat())?;
        let may_wait = !is_last && self.unfinished.len() < UNFINISHED_TOKENS_MAX;
        if may_wait && both.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(None);
        }
        let piece = match both.strip_prefix(&tokenizer.decode(&self.previous)?) {
            Some(added) => added.to_owned(),
            None => tokenizer.decode(&self.unfinished)?,
        };
        self.previous = std::mem::take(&mut self.unfinished);
        Ok(Some(piece))
    }

    /// [`Pieces::push`] for all the ids that are left.
    pub fn of(mut self, tokenizer: &Tokenizer, ids: &[u32]) -> Result<Vec<Option<String>>> {
        (1..).zip(ids).map(|(count, &id)| self.push(tokenizer, id, count == ids.len())).collect()
    }
}
