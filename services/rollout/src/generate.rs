//! The decoding loop: preempt or admit, run the model, sample, retire.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use reroll_model::{
    ActiveRole, Backend, Draw, Drawn, Generator, PagedCache, Role, Work, parallel_map,
};
use reroll_protocol::{Failure, Finish, Job, Response};
use reroll_text::Tokenizer;

use crate::request::Request;
use crate::scheduler::{Change, Limits, Scheduler, Slot};
use crate::stepper::{Kernels, Memory, Stepper};

/// Brings requests to the loop, and takes their tokens. Requests are numbered as they come.
pub trait Feed {
    /// Asked before every step. None ends the loop.
    fn requests(&mut self, is_idle: bool) -> Result<Option<Vec<Request>>, Failure>;

    /// False ends the response here.
    fn token(&mut self, _: Slot, _: &Drawn, _: Option<Finish>) -> Result<bool, Failure> {
        Ok(true)
    }

    fn response(&mut self, slot: Slot, response: Response);
}

/// What all requests of one loop share.
#[derive(Clone, Copy)]
pub struct Generation<'a> {
    pub tokenizer: &'a Tokenizer,
    pub log_prob_temperature: f32,
    pub budget_tokens: usize,
}

/// A response so far. It is all that is kept of a sequence that was preempted.
struct Sequence {
    slot: Slot,
    rng: ChaCha8Rng,
    response: Response,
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

/// The requests that still have a response to finish, by group, each with how many.
type Open = BTreeMap<usize, (Request, usize)>;
/// The prefilled prompts that the batch reads, by group.
type SharedPrompts<B> = BTreeMap<usize, Rc<<B as Stepper>::Start>>;

/// A task's requests, which are all there from the start.
struct AtOnce<'a> {
    job: &'a Job<'a>,
    waiting: &'a [Request],
    finished: BTreeMap<Slot, Response>,
}

impl Feed for AtOnce<'_> {
    fn requests(&mut self, is_idle: bool) -> Result<Option<Vec<Request>>, Failure> {
        self.job.check_cancelled()?;
        Ok(Some(std::mem::take(&mut self.waiting).to_vec()).filter(|it| !is_idle || !it.is_empty()))
    }

    fn response(&mut self, slot: Slot, response: Response) {
        self.finished.insert(slot, response);
    }
}

impl Generation<'_> {
    /// Each request's responses. The CPU's kernels read `memory` and add to it.
    pub fn answer(
        &self,
        job: &Job<'_>,
        (policy, backend): (&mut Role, Backend),
        requests: &[Request],
        memory: &mut Memory<'_>,
    ) -> Result<Vec<Vec<Response>>, Failure> {
        let paged = |tokens: usize| tokens.next_multiple_of(PagedCache::PAGE_TOKENS);
        let (mut tokens, mut sequences, mut length) = (0, 0, 0);
        for Request { ids, settings, .. } in requests {
            let (prompt, response) = (paged(ids.len()), paged(settings.max_new_tokens));
            tokens += prompt + settings.num_return_sequences * response;
            sequences += settings.num_return_sequences;
            length = length.max(prompt + response);
        }
        let tokens = tokens.min(self.budget_tokens);
        let work = Work::Generation { tokens: tokens.max(length), sequences, length };
        let mut feed = AtOnce { job, waiting: requests, finished: BTreeMap::new() };
        self.run((&policy.activate(backend, work, 0)?, tokens), memory, &mut feed)?;
        let mut groups = vec![Vec::new(); requests.len()];
        feed.finished.into_iter().for_each(|(slot, response)| groups[slot.group].push(response));
        Ok(groups)
    }

    /// Serves the `feed` until it ends. A device begins with a cache of `tokens`.
    pub fn run(
        &self,
        (policy, tokens): (&ActiveRole<'_>, usize),
        memory: &mut Memory<'_>,
        feed: &mut dyn Feed,
    ) -> Result<(), Failure> {
        match policy.generator(tokens)? {
            Generator::Kernels(model) => self.run_on(Kernels { model, memory }, feed),
            Generator::Device(decoder) => self.run_on(*decoder, feed),
        }
    }

    fn run_on<B: Stepper>(&self, mut stepper: B, feed: &mut dyn Feed) -> Result<(), Failure> {
        let limits = Limits { budget_tokens: self.budget_tokens, page_tokens: B::PAGE_TOKENS };
        let (mut scheduler, mut open, mut groups) = (Scheduler::new(limits), Open::new(), 0..);
        let (mut batch, mut shared, mut paused) =
            (Vec::<Running<B>>::new(), BTreeMap::new(), BTreeMap::new());
        while let Some(arrived) = feed.requests(scheduler.is_done())? {
            for (request, group) in arrived.into_iter().zip(&mut groups) {
                let size = request.settings.num_return_sequences;
                scheduler.add(group, size, request.ids.len(), request.settings.max_new_tokens);
                open.insert(group, (request, size));
            }
            if scheduler.is_done() {
                continue;
            }
            let Change { preempted, admitted } = scheduler.next_change();
            let leaving = batch.drain(batch.len() - preempted..);
            paused.extend(leaving.map(|Running { sequence, .. }| (sequence.slot, sequence)));
            shared.retain(|&group, _| scheduler.shares_prompt(group));

            let resume = |slot: Slot| {
                paused.remove(&slot).unwrap_or_else(|| {
                    let rng = ChaCha8Rng::from_seed(open[&slot.group].0.seed_of(slot.sample).0);
                    Sequence { slot, rng, response: Response::default() }
                })
            };
            let joining = admitted.into_iter().map(resume).collect();
            batch.extend(prefill(&mut stepper, &open, joining, &mut shared)?);
            let drawn = self.draw(&mut stepper, &open, &mut batch)?;
            for (running, &route) in batch.iter_mut().zip(stepper.routes()) {
                running.sequence.response.routes.push(route);
            }
            let sequences: Vec<_> = batch.iter_mut().map(|running| &mut running.sequence).collect();
            let extended = parallel_map(sequences.into_iter().zip(drawn), |(sequence, drawn)| {
                self.extend(&open[&sequence.slot.group].0, &mut sequence.response, drawn)
            });

            let mut ended = Vec::new();
            for (running, extended) in std::mem::take(&mut batch).into_iter().zip(extended) {
                let (slot, (drawn, ending)) = (running.sequence.slot, extended?);
                let is_wanted = feed.token(slot, &drawn, ending)?;
                let ending = ending.or((!is_wanted).then_some(Finish::Length));
                ended.push(ending.is_some());
                let Some(finish) = ending else {
                    batch.push(running);
                    continue;
                };
                stepper.retire(slot.group, &running.start, &running.cache)?;
                let text = self.tokenizer.decode_response(&running.sequence.response.ids)?;
                feed.response(slot, Response { text, finish, ..running.sequence.response });
                open.entry(slot.group).and_modify(|(_, unfinished)| *unfinished -= 1);
            }
            scheduler.advance(&ended);
            open.retain(|_, (_, unfinished)| *unfinished > 0);
        }
        Ok(())
    }

    fn draw<B: Stepper>(
        &self,
        stepper: &mut B,
        open: &Open,
        batch: &mut [Running<B>],
    ) -> Result<Vec<Option<Drawn>>, Failure> {
        let draws = batch.iter_mut().map(|Running { sequence, start, cache, has_just_joined }| {
            let (Sequence { slot, rng, response }, is_new) =
                (sequence, std::mem::take(has_just_joined));
            let (request, _) = &open[&slot.group];
            Draw {
                start: &**start,
                cache,
                token: response.ids.last().copied().filter(|_| !is_new),
                history: [&request.ids, &response.ids],
                // Spelled out, so that a new version of `rand` cannot change a run.
                uniform: (rng.next_u64() >> 11) as f64 / (1u64 << 53) as f64,
                settings: &request.settings,
                alternatives: request.alternatives,
            }
        });
        Ok(stepper.step(&mut draws.collect::<Vec<_>>(), self.log_prob_temperature)?)
    }

    /// Adds a token, and says why the response ends with it, if it does.
    fn extend(
        &self,
        request: &Request,
        response: &mut Response,
        drawn: Option<Drawn>,
    ) -> Result<(Drawn, Option<Finish>), Failure> {
        let drawn = drawn.ok_or_else(|| {
            Failure::fatal(format!(
                "the model's logits for {} are not finite; if training diverged, \
                 fork an earlier step with a lower learning rate",
                request.name
            ))
        })?;
        response.ids.push(drawn.token);
        response.log_probs.push(drawn.log_prob);
        Ok((drawn, request.finish(&response.ids, self.tokenizer)?))
    }
}

/// Prefills the joining sequences in one pass, except for prompts that `shared` already has.
fn prefill<B: Stepper>(
    stepper: &mut B,
    open: &Open,
    joining: Vec<Sequence>,
    shared: &mut SharedPrompts<B>,
) -> Result<Vec<Running<B>>, Failure> {
    let (mut texts, mut groups) = (Vec::new(), BTreeSet::from_iter(shared.keys().copied()));
    for Sequence { slot, response, .. } in &joining {
        if !response.ids.is_empty() || groups.insert(slot.group) {
            texts.push([&open[&slot.group].0.ids[..], &response.ids].concat());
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
        let start = match sequence.response.ids[..] {
            [] => Rc::clone(shared.entry(sequence.slot.group).or_insert_with(&mut next_start)),
            _ => next_start(),
        };
        Ok(Running { sequence, start, cache: stepper.empty_cache()?, has_just_joined: true })
    };
    joining.into_iter().map(join).collect()
}
