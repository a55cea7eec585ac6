//! The decoding loop: preempt or admit, run the model, sample, retire.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use reroll_model::{Backend, Draw, Generator, PagedCache, Role, Work, parallel_map};
use reroll_protocol::{Digest, Failure, Finish, Prompt, Response, Round, Split};
use reroll_text::Tokenizer;

use crate::sample::Sampler;
use crate::scheduler::{Change, Limits, Scheduler, Slot};
use crate::stepper::{Drawn, Kernels, Memory, Stepper};

/// One task's prompts, and how to answer them.
pub struct Generation<'a> {
    pub tokenizer: &'a Tokenizer,
    pub sampler: Sampler<'a>,
    pub prompts: &'a [Request<'a>],
    pub seed: u64,
    pub round: Round,
}

/// A prompt's tokens, and the numbers that seed its responses.
pub struct Request<'a> {
    pub ids: &'a [u32],
    pub row_id: &'a str,
    pub index: u32,
    /// The sample number that seeds the first response. Later ones count up from it.
    pub first_sample: u64,
    /// Never more than the sampler's `max_new_tokens`.
    pub max_new_tokens: usize,
}

impl<'a> Request<'a> {
    pub fn all(prompts: &'a [Prompt], max_new_tokens: usize) -> Vec<Self> {
        let request = |Prompt { ids, row_id, index, .. }: &'a Prompt| Self {
            ids,
            row_id,
            index: *index,
            first_sample: 0,
            max_new_tokens,
        };
        prompts.iter().map(request).collect()
    }
}

/// A response so far. It is all that is kept of a sequence that was preempted.
struct Sequence {
    slot: Slot,
    rng: ChaCha8Rng,
    ids: Vec<u32>,
    log_probs: Vec<f32>,
    routes: Vec<u32>,
}

/// A sequence in the batch.
struct Running<B: Stepper> {
    sequence: Sequence,
    /// The prefilled prompt, which its group shares. After a preemption it is the sequence's own,
    /// and includes the tokens generated before.
    start: Rc<B::Start>,
    cache: B::Cache,
    has_just_joined: bool,
}

/// The prefilled prompts that the batch reads, by group.
type SharedPrompts<B> = BTreeMap<usize, Rc<<B as Stepper>::Start>>;

impl Generation<'_> {
    /// Each prompt's responses. The CPU's kernels read `memory` and add to it. `check_cancelled` is
    /// asked before every step.
    pub fn run(
        &self,
        memory: &mut Memory<'_>,
        policy: &mut Role,
        backend: Backend,
        budget_tokens: usize,
        check_cancelled: impl Fn() -> Result<(), Failure>,
    ) -> Result<Vec<Vec<Response>>, Failure> {
        let settings = self.sampler.settings;
        let paged = |tokens: usize| tokens.next_multiple_of(PagedCache::PAGE_TOKENS);
        let prompt_lens = self.prompts.iter().map(|prompt| paged(prompt.ids.len()));
        let sequences = self.prompts.len() * settings.num_return_sequences;
        let response = paged(settings.max_new_tokens);
        let length = prompt_lens.clone().max().unwrap_or(0) + response;
        let tokens = (prompt_lens.sum::<usize>() + sequences * response).min(budget_tokens);
        let active = policy.activate(
            backend,
            Work::Generation { tokens: tokens.max(length), sequences, length },
            0,
        )?;
        match active.generator(tokens)? {
            Generator::Kernels(model) => {
                self.run_on(Kernels { model, memory }, budget_tokens, check_cancelled)
            }
            Generator::Device(decoder) => self.run_on(decoder, budget_tokens, check_cancelled),
        }
    }

    fn run_on<B: Stepper>(
        &self,
        mut stepper: B,
        budget_tokens: usize,
        check_cancelled: impl Fn() -> Result<(), Failure>,
    ) -> Result<Vec<Vec<Response>>, Failure> {
        let settings = self.sampler.settings;
        let limits = Limits {
            response_len_max: settings.max_new_tokens,
            budget_tokens,
            page_tokens: B::PAGE_TOKENS,
        };
        let prompt_lens = self.prompts.iter().map(|prompt| prompt.ids.len()).collect();
        let mut scheduler = Scheduler::new(prompt_lens, settings.num_return_sequences, limits);
        let (mut batch, mut shared) = (Vec::<Running<B>>::new(), BTreeMap::new());
        let (mut paused, mut finished) = (BTreeMap::new(), BTreeMap::new());
        while !scheduler.is_done() {
            check_cancelled()?;
            let Change { preempted, admitted } = scheduler.next_change();
            let leaving = batch.drain(batch.len() - preempted..);
            paused.extend(leaving.map(|Running { sequence, .. }| (sequence.slot, sequence)));
            shared.retain(|&group, _| scheduler.shares_prompt(group));

            let resume = |slot| paused.remove(&slot).unwrap_or_else(|| self.start(slot));
            let joining = admitted.into_iter().map(resume).collect();
            batch.extend(self.prefill(&mut stepper, joining, &mut shared)?);
            let drawn = self.draw(&mut stepper, &mut batch)?;
            batch
                .iter_mut()
                .zip(stepper.routes())
                .for_each(|(it, &route)| it.sequence.routes.push(route));
            let sequences: Vec<_> = batch.iter_mut().map(|running| &mut running.sequence).collect();
            let endings = parallel_map(sequences.into_iter().zip(drawn), |(sequence, drawn)| {
                self.extend(sequence, drawn)
            });
            let endings: Vec<_> = endings.into_iter().collect::<Result<_, _>>()?;

            scheduler.advance(&endings.iter().map(Option::is_some).collect::<Vec<_>>());
            for (running, ending) in std::mem::take(&mut batch).into_iter().zip(endings) {
                let Some(finish) = ending else {
                    batch.push(running);
                    continue;
                };
                let Sequence { slot, ids, log_probs, routes, .. } = running.sequence;
                stepper.retire(slot.group, &running.start, &running.cache)?;
                let text = self.tokenizer.decode_response(&ids)?;
                finished.insert(slot, Response { ids, log_probs, text, finish, routes });
            }
        }
        let mut groups = vec![Vec::new(); self.prompts.len()];
        finished.into_iter().for_each(|(slot, response)| groups[slot.group].push(response));
        Ok(groups)
    }

    fn draw<B: Stepper>(
        &self,
        stepper: &mut B,
        batch: &mut [Running<B>],
    ) -> Result<Vec<Drawn>, Failure> {
        let draws = batch.iter_mut().map(|Running { sequence, start, cache, has_just_joined }| {
            let Sequence { slot, rng, ids, .. } = sequence;
            let is_new = std::mem::take(has_just_joined);
            Draw {
                start: &**start,
                cache,
                token: ids.last().copied().filter(|_| !is_new),
                history: [self.prompts[slot.group].ids, ids],
                // Spelled out, so that a new version of `rand` cannot change a run.
                uniform: (rng.next_u64() >> 11) as f64 / (1u64 << 53) as f64,
            }
        });
        Ok(stepper.step(&mut draws.collect::<Vec<_>>(), &self.sampler)?)
    }

    /// Prefills the joining sequences in one pass, except for prompts that `shared` already has.
    fn prefill<B: Stepper>(
        &self,
        stepper: &mut B,
        joining: Vec<Sequence>,
        shared: &mut SharedPrompts<B>,
    ) -> Result<Vec<Running<B>>, Failure> {
        let (mut texts, mut groups) = (Vec::new(), BTreeSet::from_iter(shared.keys().copied()));
        for Sequence { slot, ids, .. } in &joining {
            if !ids.is_empty() || groups.insert(slot.group) {
                texts.push([self.prompts[slot.group].ids, ids].concat());
            }
        }
        let mut starts = Vec::new();
        if !texts.is_empty() {
            let texts: Vec<_> = texts.iter().map(Vec::as_slice).collect();
            starts.extend(stepper.prefill(&texts)?.into_iter().map(Rc::new));
        }
        let mut starts = starts.into_iter();
        let mut next_start = || starts.next().expect("one for each text");
        let join = |sequence: Sequence| {
            let start = match sequence.ids[..] {
                [] => Rc::clone(shared.entry(sequence.slot.group).or_insert_with(&mut next_start)),
                _ => next_start(),
            };
            Ok(Running { sequence, start, cache: stepper.empty_cache()?, has_just_joined: true })
        };
        joining.into_iter().map(join).collect()
    }

    /// The source of one response's randomness.
    pub fn seed_of(&self, prompt: &Request<'_>, sample: usize) -> Digest {
        let key = [
            self.seed,
            self.round.step.0,
            u64::from(self.round.split == Split::Validation),
            u64::from(prompt.index),
            prompt.first_sample + sample as u64,
        ];
        Digest::of(key.map(u64::to_le_bytes).as_flattened())
    }

    fn start(&self, slot: Slot) -> Sequence {
        let rng = ChaCha8Rng::from_seed(self.seed_of(&self.prompts[slot.group], slot.sample).0);
        Sequence { slot, rng, ids: Vec::new(), log_probs: Vec::new(), routes: Vec::new() }
    }

    /// Adds a token, and says why the sequence ends with it, if it does.
    fn extend(&self, sequence: &mut Sequence, drawn: Drawn) -> Result<Option<Finish>, Failure> {
        let prompt = &self.prompts[sequence.slot.group];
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
            (sequence.ids.len() >= prompt.max_new_tokens).then_some(Finish::Length)
        })
    }

    pub fn has_stop_string(&self, ids: &[u32]) -> Result<bool, Failure> {
        let stops = self.sampler.settings.stop_strings.iter().filter(|stop| !stop.is_empty());
        let Some(longest) = stops.clone().map(String::len).max() else { return Ok(false) };
        // A token has at least one byte, so only the last few can hold a new match. The margin
        // keeps the first of them from losing its leading space or being half a character.
        let text = self.tokenizer.decode(&ids[ids.len().saturating_sub(longest + 4)..])?;
        Ok(stops.into_iter().any(|stop| text.contains(stop)))
    }
}
