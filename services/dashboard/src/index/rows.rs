//! When each row of the data was drawn. Only prompt blobs tell, so this lags behind the log.

use reroll_protocol::{Digest, Prompts, Round, Split, Step};
use std::collections::{HashMap, VecDeque};

#[derive(Default)]
pub struct Rows {
    unread: VecDeque<(Round, Digest)>,
    read: usize,
    /// Blobs that are missing or damaged.
    pub unreadable: usize,
    /// The step and group index of each draw, by row id.
    draws: HashMap<(Split, String), Vec<(Step, u32)>>,
}

impl Rows {
    pub fn expect(&mut self, round: Round, shards: &[Digest]) {
        self.unread.extend(shards.iter().map(|shard| (round, *shard)));
    }

    pub fn next_unread(&self) -> Option<Digest> {
        self.unread.front().map(|(_, digest)| *digest)
    }

    /// Takes the content of [`Rows::next_unread`], if it could be read.
    pub fn mark_read(&mut self, prompts: Option<Prompts>) {
        let Some((round, _)) = self.unread.pop_front() else { return };
        self.read += 1;
        self.unreadable += usize::from(prompts.is_none());
        for prompt in prompts.into_iter().flat_map(|prompts| prompts.0) {
            let draws = self.draws.entry((round.split, prompt.row_id)).or_default();
            draws.push((round.step, prompt.index));
        }
    }

    /// The share of the blobs that have been read.
    pub fn progress(&self) -> f64 {
        1.0 - self.unread.len() as f64 / (self.read + self.unread.len()).max(1) as f64
    }

    /// Each row's id and draws, in no order.
    pub fn all(&self, split: Split) -> impl Iterator<Item = (&str, &[(Step, u32)])> {
        let own = self.draws.iter().filter(move |((of, _), _)| *of == split);
        own.map(|((_, row), draws)| (row.as_str(), draws.as_slice()))
    }

    pub fn draws(&self, split: Split, row: &str) -> &[(Step, u32)] {
        self.draws.get(&(split, row.to_owned())).map_or(&[], Vec::as_slice)
    }
}
