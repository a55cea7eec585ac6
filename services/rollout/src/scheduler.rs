//! Which sequences are in the batch. It depends only on lengths and on when sequences finish, so a
//! task always forms the same batches.

/// One response to one of the task's prompts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub group: usize,
    pub sample: usize,
}

/// Admits sequences in order while their caches fit in a budget of tokens. A prompt is charged
/// once, from its first sequence's admission until its last one finishes.
pub struct Scheduler {
    prompt_lens: Vec<usize>,
    group_size: usize,
    response_len_max: usize,
    budget: usize,
    admitted: usize,
    running: usize,
    tokens_held: usize,
    unfinished: Vec<usize>,
}

impl Scheduler {
    pub fn new(
        prompt_lens: Vec<usize>,
        group_size: usize,
        response_len_max: usize,
        budget: usize,
    ) -> Self {
        let unfinished = vec![group_size; prompt_lens.len()];
        Self {
            prompt_lens,
            group_size,
            response_len_max,
            budget,
            admitted: 0,
            running: 0,
            tokens_held: 0,
            unfinished,
        }
    }

    fn has_waiting(&self) -> bool {
        self.admitted < self.prompt_lens.len() * self.group_size
    }

    pub fn is_done(&self) -> bool {
        self.running == 0 && !self.has_waiting()
    }

    /// The sequences that join the batch now. One that exceeds the budget by itself runs alone.
    pub fn admit(&mut self) -> Vec<Slot> {
        let mut slots = Vec::new();
        while self.has_waiting() {
            let slot = Slot {
                group: self.admitted / self.group_size,
                sample: self.admitted % self.group_size,
            };
            let prompt_len = if slot.sample == 0 { self.prompt_lens[slot.group] } else { 0 };
            let tokens_held = self.tokens_held + prompt_len + self.response_len_max;
            if tokens_held > self.budget && self.running > 0 {
                break;
            }
            self.tokens_held = tokens_held;
            self.admitted += 1;
            self.running += 1;
            slots.push(slot);
        }
        slots
    }

    /// Takes a sequence out of the batch. Returns whether its prompt is no longer needed.
    pub fn finish(&mut self, slot: Slot) -> bool {
        self.running -= 1;
        self.unfinished[slot.group] -= 1;
        let was_last = self.unfinished[slot.group] == 0;
        self.tokens_held -=
            self.response_len_max + if was_last { self.prompt_lens[slot.group] } else { 0 };
        was_last
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_finished_sequence_makes_room_for_the_next() {
        let slot = |group, sample| Slot { group, sample };
        let mut scheduler = Scheduler::new(vec![5, 7], 2, 10, 35);
        assert_eq!(scheduler.admit(), [slot(0, 0), slot(0, 1)]);
        assert!(!scheduler.finish(slot(0, 1)));
        assert_eq!(scheduler.admit(), [slot(1, 0)]);
        assert!(scheduler.finish(slot(0, 0)));
        assert_eq!(scheduler.admit(), [slot(1, 1)]);
    }

    #[test]
    fn every_sequence_runs_once_in_order_and_within_the_budget() {
        for seed in 0..300 {
            let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
            let prompt_lens: Vec<_> =
                (0..rng.random_range(0..6)).map(|_| rng.random_range(1..30)).collect();
            let (group_size, budget) = (rng.random_range(1..5), rng.random_range(1..150));
            let mut scheduler = Scheduler::new(prompt_lens.clone(), group_size, 10, budget);
            let (mut order, mut running) = (Vec::new(), Vec::new());
            while !scheduler.is_done() {
                let admitted = scheduler.admit();
                order.extend(admitted.clone());
                running.extend(admitted);
                let groups = running.chunk_by(|a: &Slot, b| a.group == b.group);
                let held: usize =
                    groups.map(|slots| prompt_lens[slots[0].group] + 10 * slots.len()).sum();
                assert!(held <= budget || running.len() == 1, "seed {seed}");
                scheduler.finish(running.remove(rng.random_range(0..running.len())));
            }
            assert!(order.is_sorted_by(|a, b| a < b), "seed {seed}");
            assert_eq!((order.len(), scheduler.tokens_held), (prompt_lens.len() * group_size, 0));
        }
    }
}
