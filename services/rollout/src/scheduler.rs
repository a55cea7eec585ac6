//! Which sequences are in the batch. It depends only on lengths and on when sequences finish, so a
//! task always forms the same batches.

use std::collections::VecDeque;

/// A sequence joins only if the whole batch can then grow by this many tokens, or by a quarter of
/// the longest response if that is less. Otherwise it could be preempted right after joining.
const HEADROOM_TOKENS_MAX: usize = 128;

/// One response to one prompt. Groups are numbered in the order in which they were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub group: usize,
    pub sample: usize,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// What all caches may hold together, in whole pages.
    pub budget_tokens: usize,
    pub page_tokens: usize,
}

/// How the batch changes before a step.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Change {
    /// How many sequences leave the end of the batch. They lose their caches, not their tokens.
    pub preempted: usize,
    /// The sequences that join at the end. A preempted one prefills its prompt and tokens again, in
    /// a cache of its own. New ones share their group's prompt cache.
    pub admitted: Vec<Slot>,
}

struct Entry {
    slot: Slot,
    prompt_len: usize,
    response_len_max: usize,
    generated: usize,
    /// The tokens it had when it last joined.
    resumed_at: usize,
}

/// Runs as many of the earliest unfinished sequences as fit in a budget of pages, which they take
/// as they grow. The earliest always runs, even beyond the budget, so every task ends.
pub struct Scheduler {
    limits: Limits,
    /// In slot order. The first `running` entries are the batch.
    unfinished: VecDeque<Entry>,
    running: usize,
}

impl Scheduler {
    pub fn new(limits: Limits) -> Self {
        Self { limits, unfinished: VecDeque::new(), running: 0 }
    }

    /// Queues a group of `size` responses behind all others.
    pub fn add(&mut self, group: usize, size: usize, prompt_len: usize, response_len_max: usize) {
        let slots = (0..size).map(|sample| Slot { group, sample });
        let entry =
            |slot| Entry { slot, prompt_len, response_len_max, generated: 0, resumed_at: 0 };
        self.unfinished.extend(slots.map(entry));
    }

    pub fn is_done(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// Makes room for the next step, or fills the room that there is.
    pub fn next_change(&mut self) -> Change {
        let before = self.running;
        let staying = self.fitting(0).min(before);
        for entry in self.unfinished.range_mut(staying..before) {
            entry.resumed_at = entry.generated;
        }
        self.running =
            if staying < before { staying } else { self.fitting(HEADROOM_TOKENS_MAX).max(before) };
        let admitted = self.unfinished.range(staying..self.running).map(|entry| entry.slot);
        Change { preempted: before - staying, admitted: admitted.collect() }
    }

    /// Gives each sequence of the batch a token, and takes out those that `ended` with it.
    pub fn advance(&mut self, ended: &[bool]) {
        assert_eq!(ended.len(), self.running, "one answer for each sequence of the batch");
        for (index, &ended) in ended.iter().enumerate().rev() {
            self.unfinished[index].generated += 1;
            if ended {
                self.unfinished.remove(index);
                self.running -= 1;
            }
        }
    }

    /// Whether a sequence of the batch reads the shared cache of this group's prompt.
    pub fn shares_prompt(&self, group: usize) -> bool {
        let mut batch = self.unfinished.range(..self.running);
        batch.any(|entry| entry.slot.group == group && entry.resumed_at == 0)
    }

    /// How many of the earliest sequences fit, with headroom of up to so many steps after the next.
    fn fitting(&self, headroom_max: usize) -> usize {
        let Limits { budget_tokens, page_tokens } = self.limits;
        let (mut pages, mut charged_group) = (0, None);
        let fits = |entry: &&Entry| {
            let (group, response_len_max) = (entry.slot.group, entry.response_len_max);
            let headroom = headroom_max.min(response_len_max.div_ceil(4));
            if entry.resumed_at > 0 || charged_group.replace(group) != Some(group) {
                pages += (entry.prompt_len + entry.resumed_at).div_ceil(page_tokens);
            }
            // A response's last token is never run.
            let cached = (entry.generated + headroom).min(response_len_max.saturating_sub(1));
            pages += (cached - entry.resumed_at).div_ceil(page_tokens);
            pages <= budget_tokens / page_tokens
        };
        self.unfinished.iter().take_while(fits).count().max(1).min(self.unfinished.len())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use rand::{RngExt, SeedableRng};

    use super::*;

    fn scheduler(
        prompt_lens: &[usize],
        size: usize,
        response_len_max: usize,
        limits: Limits,
    ) -> Scheduler {
        let mut scheduler = Scheduler::new(limits);
        for (group, &prompt_len) in prompt_lens.iter().enumerate() {
            scheduler.add(group, size, prompt_len, response_len_max);
        }
        scheduler
    }

    #[test]
    fn a_high_length_limit_does_not_shrink_the_batch() {
        let limits = Limits { budget_tokens: 32_768, page_tokens: 16 };
        assert_eq!(scheduler(&[200; 8], 8, 16_384, limits).next_change().admitted.len(), 64);
    }

    #[test]
    fn the_latest_sequence_gives_way_and_comes_back() {
        let slot = |sample| Slot { group: 0, sample };
        let limits = Limits { budget_tokens: 7, page_tokens: 1 };
        let mut scheduler = scheduler(&[4], 2, 4, limits);
        assert_eq!(scheduler.next_change().admitted, [slot(0), slot(1)]);
        scheduler.advance(&[false, false]);
        assert_eq!(scheduler.next_change(), Change::default());
        scheduler.advance(&[false, false]);
        assert_eq!(scheduler.next_change(), Change { preempted: 1, admitted: vec![] });
        scheduler.advance(&[true]);
        assert_eq!(scheduler.next_change().admitted, [slot(1)]);
        assert!(!scheduler.shares_prompt(0));
    }

    #[test]
    fn every_sequence_ends_and_the_pages_stay_within_the_budget() {
        let mut preemptions = 0;
        for seed in 0..500 {
            let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
            let prompt_lens: Vec<usize> =
                (0..rng.random_range(0..6)).map(|_| rng.random_range(1..30)).collect();
            let (group_size, budget_tokens) = (rng.random_range(1..5), rng.random_range(1..250));
            let limits = Limits { budget_tokens, page_tokens: 4 };
            let mut scheduler = scheduler(&prompt_lens, group_size, 40, limits);
            // The batch, with each one's tokens when it joined; and everyone's tokens now.
            let (mut batch, mut lens) = (Vec::new(), BTreeMap::<Slot, usize>::new());
            let mut finished = BTreeSet::new();
            while !scheduler.is_done() {
                let Change { preempted, admitted } = scheduler.next_change();
                preemptions += preempted;
                batch.truncate(batch.len() - preempted);
                batch.extend(admitted.iter().map(|&slot| (slot, *lens.entry(slot).or_default())));
                assert!(!batch.is_empty() && batch.is_sorted(), "seed {seed}");

                let (mut caches, mut shared) = (Vec::new(), BTreeSet::new());
                for &(slot, joined_at) in &batch {
                    if joined_at > 0 || shared.insert(slot.group) {
                        caches.push(prompt_lens[slot.group] + joined_at);
                    }
                    caches.push(lens[&slot] - joined_at);
                }
                let held: usize = caches.iter().map(|len| len.next_multiple_of(4)).sum();
                assert!(held <= budget_tokens || batch.len() == 1, "seed {seed}");
                for group in 0..prompt_lens.len() {
                    assert_eq!(scheduler.shares_prompt(group), shared.contains(&group));
                }

                let mut ended = Vec::new();
                batch.retain(|(slot, _)| {
                    let len = *lens.entry(*slot).and_modify(|len| *len += 1).or_default();
                    let ends = len == 40 || rng.random_bool(0.03);
                    assert!(!ends || finished.insert(*slot), "seed {seed}");
                    ended.push(ends);
                    !ends
                });
                scheduler.advance(&ended);
            }
            assert_eq!(finished.len(), prompt_lens.len() * group_size, "seed {seed}");
        }
        assert!(preemptions > 100);
    }
}
