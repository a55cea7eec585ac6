//! The decoding loop: preempt or admit, run the model, sample, retire.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use reroll_model::{Continuation, KvCache, Logits, Model, parallel_map};
use reroll_protocol::{Digest, Failure, Finish, Prompt, Response, Round, Split};
use reroll_text::Tokenizer;

use crate::sample::Sampler;
use crate::scheduler::{Limits, Scheduler, Slot, Turn};

/// One task's prompts, and how to answer them.
pub struct Generation<'a> {
    pub model: &'a Model,
    pub tokenizer: &'a Tokenizer,
    pub sampler: Sampler<'a>,
    pub prompts: &'a [Prompt],
    pub seed: u64,
    pub round: Round,
}

/// Tokens that have been run, and what follows them.
struct Prefilled {
    cache: KvCache,
    logits: Vec<f32>,
}

/// A response so far. It is all that is kept of a sequence that was preempted.
struct Sequence {
    slot: Slot,
    rng: ChaCha8Rng,
    ids: Vec<u32>,
    log_probs: Vec<f32>,
}

/// A sequence in the batch.
struct Running {
    sequence: Sequence,
    /// Its group's prompt or, if it was preempted, that with its tokens up to then.
    start: Arc<Prefilled>,
    cache: KvCache,
}

/// The prompts in use, by group.
type SharedPrompts = BTreeMap<usize, Arc<Prefilled>>;

impl Generation<'_> {
    /// Each prompt's responses. `check_cancelled` is asked before every step.
    pub fn run(
        &self,
        budget_tokens: usize,
        check_cancelled: impl Fn() -> Result<(), Failure>,
    ) -> Result<Vec<Vec<Response>>, Failure> {
        let settings = self.sampler.settings;
        let limits = Limits {
            response_len_max: settings.max_new_tokens,
            budget_tokens,
            page_tokens: KvCache::PAGE_TOKENS,
        };
        let prompt_lens = self.prompts.iter().map(|prompt| prompt.ids.len()).collect();
        let mut scheduler = Scheduler::new(prompt_lens, settings.num_return_sequences, limits);
        let (mut batch, mut shared) = (Vec::<Running>::new(), SharedPrompts::new());
        let (mut paused, mut finished) = (BTreeMap::new(), BTreeMap::new());
        while !scheduler.is_done() {
            check_cancelled()?;
            let Turn { preempted, admitted } = scheduler.next_turn();
            let leaving = batch.drain(batch.len() - preempted..);
            paused.extend(leaving.map(|Running { sequence, .. }| (sequence.slot, sequence)));
            shared.retain(|&group, _| scheduler.shares_prompt(group));

            let (decoded, logits) = (batch.len(), self.decode(&mut batch)?);
            let resume = |slot| paused.remove(&slot).unwrap_or_else(|| self.start(slot));
            batch.extend(self.prefill(admitted.into_iter().map(resume).collect(), &mut shared)?);
            let endings = parallel_map(batch.iter_mut().enumerate(), |(row, running)| {
                let logits = logits.as_ref().filter(|_| row < decoded);
                let logits = logits.map_or(&running.start.logits[..], |logits| logits.row(row));
                self.extend(&mut running.sequence, logits)
            });
            let endings: Vec<_> = endings.into_iter().collect::<Result<_, _>>()?;

            scheduler.advance(&endings.iter().map(Option::is_some).collect::<Vec<_>>());
            for (running, ending) in std::mem::take(&mut batch).into_iter().zip(endings) {
                let Some(finish) = ending else {
                    batch.push(running);
                    continue;
                };
                let Sequence { slot, ids, log_probs, .. } = running.sequence;
                let text = self.tokenizer.decode_response(&ids)?;
                finished.insert(slot, Response { ids, log_probs, text, finish });
            }
        }
        let mut groups = vec![Vec::new(); self.prompts.len()];
        finished.into_iter().for_each(|(slot, response)| groups[slot.group].push(response));
        Ok(groups)
    }

    fn decode(&self, batch: &mut [Running]) -> Result<Option<Logits>, Failure> {
        if batch.is_empty() {
            return Ok(None);
        }
        let batch = batch.iter_mut().map(|Running { sequence, start, cache }| Continuation {
            prompt: &start.cache,
            response: cache,
            token: sequence.ids[sequence.ids.len() - 1],
        });
        Ok(Some(self.model.decode(&mut batch.collect::<Vec<_>>())?))
    }

    /// Runs, in one pass, whatever these sequences start from that is not in `shared` yet.
    fn prefill(
        &self,
        joining: Vec<Sequence>,
        shared: &mut SharedPrompts,
    ) -> Result<Vec<Running>, Failure> {
        let (mut texts, mut groups) = (Vec::new(), BTreeSet::from_iter(shared.keys().copied()));
        for Sequence { slot, ids, .. } in &joining {
            if !ids.is_empty() || groups.insert(slot.group) {
                texts.push([&self.prompts[slot.group].ids[..], ids].concat());
            }
        }
        let mut starts = Vec::new();
        if !texts.is_empty() {
            let texts: Vec<_> = texts.iter().map(Vec::as_slice).collect();
            let (caches, logits) = self.model.prefill(&texts)?;
            let prefilled = |(row, cache)| Prefilled { cache, logits: logits.row(row).to_vec() };
            starts.extend(caches.into_iter().enumerate().map(prefilled).map(Arc::new));
        }
        let mut starts = starts.into_iter();
        let mut next_start = || starts.next().expect("one for each text");
        let join = |sequence: Sequence| {
            let start = match sequence.ids[..] {
                [] => Arc::clone(shared.entry(sequence.slot.group).or_insert_with(&mut next_start)),
                _ => next_start(),
            };
            let cache = KvCache::new(self.model.weights.architecture(), 0)?;
            Ok(Running { sequence, start, cache })
        };
        joining.into_iter().map(join).collect()
    }

    fn start(&self, slot: Slot) -> Sequence {
        let key = [
            self.seed,
            self.round.step.0,
            u64::from(self.round.split == Split::Validation),
            u64::from(self.prompts[slot.group].index),
            slot.sample as u64,
        ];
        let rng = ChaCha8Rng::from_seed(Digest::of(key.map(u64::to_le_bytes).as_flattened()).0);
        Sequence { slot, rng, ids: Vec::new(), log_probs: Vec::new() }
    }

    /// Adds a token, and says why the sequence ends with it, if it does.
    fn extend(&self, sequence: &mut Sequence, logits: &[f32]) -> Result<Option<Finish>, Failure> {
        let prompt = &self.prompts[sequence.slot.group];
        // Spelled out, so that a new version of `rand` cannot change a run.
        let uniform = (sequence.rng.next_u64() >> 11) as f64 / (1u64 << 53) as f64;
        let drawn = self.sampler.draw(logits, [&prompt.ids, &sequence.ids], uniform);
        let (token, log_prob) = drawn.ok_or_else(|| {
            Failure::fatal(format!(
                "the model's logits for row {} in {} are not finite; if training diverged, \
                 fork an earlier step with a lower learning rate",
                prompt.row_id, self.round
            ))
        })?;
        sequence.ids.push(token);
        sequence.log_probs.push(log_prob);
        Ok(if self.tokenizer.eos_ids().contains(&token) {
            Some(Finish::EndToken)
        } else if self.has_stop_string(&sequence.ids)? {
            Some(Finish::StopString)
        } else {
            (sequence.ids.len() >= self.sampler.settings.max_new_tokens).then_some(Finish::Length)
        })
    }

    fn has_stop_string(&self, ids: &[u32]) -> Result<bool, Failure> {
        let stops = self.sampler.settings.stop_strings.iter().filter(|stop| !stop.is_empty());
        let Some(longest) = stops.clone().map(String::len).max() else { return Ok(false) };
        // A token has at least one byte, so only the last few can hold a new match. The margin
        // keeps the first of them from losing its leading space or being half a character.
        let text = self.tokenizer.decode(&ids[ids.len().saturating_sub(longest + 4)..])?;
        Ok(stops.into_iter().any(|stop| text.contains(stop)))
    }
}
