//! The decoding loop: admit, run the model, sample, retire.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use reroll_model::{Continuation, KvCache, Logits, Model, parallel_map};
use reroll_protocol::{Digest, Failure, Finish, Prompt, Response, Round, Split};
use reroll_text::Tokenizer;

use crate::sample::Sampler;
use crate::scheduler::{Scheduler, Slot};

/// One task's prompts, and how to answer them.
pub struct Generation<'a> {
    pub model: &'a Model,
    pub tokenizer: &'a Tokenizer,
    pub sampler: Sampler<'a>,
    pub prompts: &'a [Prompt],
    pub seed: u64,
    pub round: Round,
}

/// A prompt that has been run, for all of its responses.
struct Prefilled {
    cache: KvCache,
    logits: Vec<f32>,
}

struct Sequence {
    slot: Slot,
    cache: KvCache,
    rng: ChaCha8Rng,
    ids: Vec<u32>,
    log_probs: Vec<f32>,
}

impl Generation<'_> {
    /// Each prompt's responses. `check_cancelled` is asked before every step.
    pub fn run(
        &self,
        token_budget: usize,
        check_cancelled: impl Fn() -> Result<(), Failure>,
    ) -> Result<Vec<Vec<Response>>, Failure> {
        let settings = self.sampler.settings;
        let prompt_lens = self.prompts.iter().map(|prompt| prompt.ids.len()).collect();
        let mut scheduler = Scheduler::new(
            prompt_lens,
            settings.num_return_sequences,
            settings.max_new_tokens,
            token_budget,
        );
        let (mut prefilled, mut finished) = (BTreeMap::new(), BTreeMap::new());
        let mut running = Vec::new();
        while !scheduler.is_done() {
            check_cancelled()?;
            let logits = self.decode(&prefilled, &mut running)?;
            let admitted = scheduler.admit();
            prefilled.extend(self.prefill(&admitted)?);
            for slot in admitted {
                running.push(self.start(slot)?);
            }
            // Those that have just joined come last, and take their first token from the prompt.
            let endings =
                parallel_map(running.iter_mut().enumerate(), |(row, sequence)| match &logits {
                    Some(logits) if !sequence.ids.is_empty() => {
                        self.extend(sequence, logits.row(row))
                    }
                    _ => self.extend(sequence, &prefilled[&sequence.slot.group].logits),
                });
            for (sequence, ending) in std::mem::take(&mut running).into_iter().zip(endings) {
                let Some(finish) = ending? else {
                    running.push(sequence);
                    continue;
                };
                let Sequence { slot, ids, log_probs, .. } = sequence;
                if scheduler.finish(slot) {
                    prefilled.remove(&slot.group);
                }
                let text = self.tokenizer.decode_response(&ids)?;
                finished.insert(slot, Response { ids, log_probs, text, finish });
            }
        }
        let mut groups = vec![Vec::new(); self.prompts.len()];
        finished.into_iter().for_each(|(slot, response)| groups[slot.group].push(response));
        Ok(groups)
    }

    fn decode(
        &self,
        prefilled: &BTreeMap<usize, Prefilled>,
        running: &mut [Sequence],
    ) -> Result<Option<Logits>, Failure> {
        if running.is_empty() {
            return Ok(None);
        }
        let batch = running.iter_mut().map(|Sequence { slot, cache, ids, .. }| Continuation {
            prompt: &prefilled[&slot.group].cache,
            response: cache,
            token: ids[ids.len() - 1],
        });
        Ok(Some(self.model.decode(&mut batch.collect::<Vec<_>>())?))
    }

    /// Runs the prompts whose first sequence is among `admitted`.
    fn prefill(&self, admitted: &[Slot]) -> Result<Vec<(usize, Prefilled)>, Failure> {
        let groups = admitted.iter().filter(|slot| slot.sample == 0).map(|slot| slot.group);
        let prompts: Vec<_> = groups.clone().map(|group| &self.prompts[group].ids[..]).collect();
        if prompts.is_empty() {
            return Ok(Vec::new());
        }
        let (caches, logits) = self.model.prefill(&prompts)?;
        let prefilled = |(row, cache)| Prefilled { cache, logits: logits.row(row).to_vec() };
        Ok(groups.zip(caches.into_iter().enumerate().map(prefilled)).collect())
    }

    fn start(&self, slot: Slot) -> Result<Sequence, Failure> {
        let capacity = self.sampler.settings.max_new_tokens;
        let key = [
            self.seed,
            self.round.step.0,
            u64::from(self.round.split == Split::Validation),
            u64::from(self.prompts[slot.group].index),
            slot.sample as u64,
        ];
        Ok(Sequence {
            slot,
            cache: KvCache::new(self.model.weights.architecture(), capacity)?,
            rng: ChaCha8Rng::from_seed(Digest::of(key.map(u64::to_le_bytes).as_flattened()).0),
            ids: Vec::with_capacity(capacity),
            log_probs: Vec::with_capacity(capacity),
        })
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
