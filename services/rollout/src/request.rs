//! What is asked of a sampler for one prompt, and when a response to it ends.

use reroll_config::Sampling;
use reroll_protocol::{Assignment, Digest, Failure, Finish, Prompt, Split};
use reroll_text::Tokenizer;

#[derive(Clone)]
pub struct Request {
    pub ids: Vec<u32>,
    /// For messages.
    pub name: String,
    /// Its `num_return_sequences` is the number of responses.
    pub settings: Sampling,
    /// Never more than that of the `settings`.
    pub max_new_tokens: usize,
    /// Seeds the first response. For later ones, the last number counts up.
    pub seed: [u64; 5],
    /// How many of the likeliest tokens to report at each step.
    pub alternatives: usize,
}

impl Request {
    pub fn new(ids: Vec<u32>, name: String, settings: Sampling, seed: [u64; 5]) -> Self {
        let max_new_tokens = settings.max_new_tokens;
        Self { ids, name, settings, max_new_tokens, seed, alternatives: 0 }
    }

    pub fn of_prompt(assignment: &Assignment, prompt: &Prompt, settings: &Sampling) -> Self {
        let name = format!("row {} in {}", prompt.row_id, assignment.task.round());
        Self::new(prompt.ids.clone(), name, settings.clone(), seed(assignment, prompt.index, 0))
    }

    /// The source of one response's randomness.
    pub fn seed_of(&self, sample: usize) -> Digest {
        let mut key = self.seed;
        key[4] = key[4].wrapping_add(sample as u64);
        Digest::of(key.map(u64::to_le_bytes).as_flattened())
    }

    /// Why a response ends with these `ids`, if it does.
    pub fn finish(&self, ids: &[u32], tokenizer: &Tokenizer) -> Result<Option<Finish>, Failure> {
        Ok(if ids.last().is_some_and(|id| tokenizer.eos_ids().contains(id)) {
            Some(Finish::EndToken)
        } else if self.has_stop_string(ids, tokenizer)? {
            Some(Finish::StopString)
        } else {
            (ids.len() >= self.max_new_tokens).then_some(Finish::Length)
        })
    }

    fn has_stop_string(&self, ids: &[u32], tokenizer: &Tokenizer) -> Result<bool, Failure> {
        let stops = self.settings.stop_strings.iter().filter(|stop| !stop.is_empty());
        let Some(longest) = stops.clone().map(String::len).max() else { return Ok(false) };
        // A token has at least one byte, so only the last few can hold a new match. The margin
        // keeps the first of them from losing its leading space or being half a character.
        let text = tokenizer.decode(&ids[ids.len().saturating_sub(longest + 4)..])?;
        Ok(stops.into_iter().any(|stop| text.contains(stop)))
    }
}

/// The [`Request::seed`] of a `sample` of the round's prompt at `index`.
pub fn seed(assignment: &Assignment, index: u32, sample: u64) -> [u64; 5] {
    let round = assignment.task.round();
    let is_validation = round.split == Split::Validation;
    [assignment.config().seed, round.step.0, is_validation.into(), index.into(), sample]
}
