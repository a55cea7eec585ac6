//! What the decoding loop asks of a backend.

use reroll_model::{Continuation, Decoder, Draw, Drawn, KvCache, Model, PagedCache, Prefix};
use reroll_model::{Result, parallel_map};

use crate::sample::Sampler;

pub trait Stepper {
    /// A prefilled text: its KV cache, and the logits of the next token.
    type Start;
    /// The KV cache of the tokens generated after `Start`. It takes memory in whole pages.
    type Cache;
    const PAGE_TOKENS: usize;

    /// Runs one or more texts in one pass.
    fn prefill(&mut self, texts: &[&[u32]]) -> Result<Vec<Self::Start>>;

    fn empty_cache(&self) -> Result<Self::Cache>;

    /// Draws every sequence's next token. Those that have just joined come last. None where the
    /// logits are not finite.
    fn step(
        &mut self,
        batch: &mut [Draw<Self::Start, Self::Cache>],
        log_prob_temperature: f32,
    ) -> Result<Vec<Option<Drawn>>>;

    /// For each token of the last step, a checksum of the experts behind it, if there are any.
    fn routes(&self) -> &[u32] {
        &[]
    }

    /// Called when a response to the prompt at `group` ends, so that its cache can be kept.
    fn retire(&mut self, _group: usize, _start: &Self::Start, _cache: &Self::Cache) -> Result<()> {
        Ok(())
    }
}

/// The KV caches that pass from one turn of an episode to the next.
#[derive(Default)]
pub struct Memory<'a> {
    /// Caches from earlier turns, whose tokens need not be run again.
    pub known: Vec<&'a KvCache>,
    /// The new caches, each of a prompt and its response, with that prompt's index.
    pub kept: Vec<(usize, KvCache)>,
    /// How many more tokens `kept` may hold.
    pub room: usize,
}

pub struct Kernels<'a, 'b> {
    pub model: Model,
    pub memory: &'a mut Memory<'b>,
}

pub struct Prefilled {
    cache: KvCache,
    logits: Vec<f32>,
}

impl Stepper for Kernels<'_, '_> {
    type Start = Prefilled;
    type Cache = KvCache;
    const PAGE_TOKENS: usize = KvCache::PAGE_TOKENS;

    fn prefill(&mut self, texts: &[&[u32]]) -> Result<Vec<Prefilled>> {
        let (caches, logits) = self.model.prefill_after(texts, &self.memory.known)?;
        let prefilled = |(row, cache)| Prefilled { cache, logits: logits.row(row).to_vec() };
        Ok(caches.into_iter().enumerate().map(prefilled).collect())
    }

    fn empty_cache(&self) -> Result<KvCache> {
        KvCache::new(self.model.weights.architecture(), 0)
    }

    fn retire(&mut self, group: usize, start: &Prefilled, cache: &KvCache) -> Result<()> {
        let tokens = start.cache.tokens().len() + cache.tokens().len();
        if let Some(room) = self.memory.room.checked_sub(tokens) {
            self.memory.kept.push((group, start.cache.followed_by(cache)?));
            self.memory.room = room;
        }
        Ok(())
    }

    fn step(
        &mut self,
        batch: &mut [Draw<Prefilled, KvCache>],
        log_prob_temperature: f32,
    ) -> Result<Vec<Option<Drawn>>> {
        let begun = batch.iter_mut().map_while(|Draw { start, cache, token, .. }| {
            Some(Continuation { prompt: &start.cache, response: cache, token: (*token)? })
        });
        let mut begun: Vec<_> = begun.collect();
        let logits = (!begun.is_empty()).then(|| self.model.decode(&mut begun)).transpose()?;
        Ok(parallel_map(batch.iter().enumerate(), |(row, draw)| {
            let logits = logits.as_ref().filter(|_| draw.token.is_some());
            let logits = logits.map_or(&draw.start.logits[..], |logits| logits.row(row));
            let sampler = Sampler { settings: draw.settings, log_prob_temperature };
            let (token, log_prob) = sampler.draw(logits, draw.history, draw.uniform)?;
            Some(Drawn {
                token,
                log_prob,
                alternatives: sampler.alternatives(logits, draw.alternatives),
            })
        }))
    }
}

impl Stepper for Decoder<'_> {
    type Start = Prefix;
    type Cache = PagedCache;
    const PAGE_TOKENS: usize = PagedCache::PAGE_TOKENS;

    fn prefill(&mut self, texts: &[&[u32]]) -> Result<Vec<Prefix>> {
        Decoder::prefill(self, texts)
    }

    fn empty_cache(&self) -> Result<PagedCache> {
        Ok(self.cache())
    }

    fn routes(&self) -> &[u32] {
        Decoder::routes(self)
    }

    fn step(
        &mut self,
        batch: &mut [Draw],
        log_prob_temperature: f32,
    ) -> Result<Vec<Option<Drawn>>> {
        self.draw(batch, log_prob_temperature)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use reroll_config::{Config, Sampling};
    use reroll_model::{Backend, Device, Precision, Role, Site, Weights};
    use reroll_protocol::{Assignment, Job, MemoryBlobs, RunFolder, Setup, Step, Task};
    use reroll_text::Tokenizer;

    use super::*;
    use crate::{generate::Generation, request::Request};

    #[test]
    fn a_device_draws_the_tokens_that_the_kernels_draw_from_the_same_uniforms() {
        let sites = Site::gpus().ok().map(|_| Site::Gpu(0)).into_iter().chain([Site::CpuDevice]);
        let devices = Vec::from_iter(sites.map(|site| Device::open(site, None).unwrap()));
        reroll_model::set_threads(1);
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/tiny-chat");
        let tokenizer = Tokenizer::load(&folder).unwrap();
        let mut role = Role::frozen(Weights::read(&folder).unwrap());
        let (task, (config, inputs)) =
            (Task::Evaluate { step: Step(0), groups: Vec::new() }, Default::default());
        let assignment =
            Assignment::standalone(task, Setup { config, inputs }, RunFolder(".".into()));
        let job = Job {
            assignment: &assignment,
            blobs: &MemoryBlobs::default(),
            cancelled: &false.into(),
        };
        let texts = ["What is 1 + 2?", "Hi", "What is 3 - 1? Think it over, and then answer."];
        // The smaller budgets make sequences wait, and preempt some.
        for (temperature, top_k, top_p, repetition_penalty, budget) in [
            (1.0, None, 1.0, 1.0, 4096),
            (2.5, None, 1.0, 1.0, 200),
            (2.5, Some(7), 1.0, 1.0, 300),
            (2.5, None, 0.8, 1.0, 4096),
            (2.5, Some(40), 0.6, 1.7, 200),
            (2.5, Some(1000), 1.0, 0.6, 4096),
            (0.0, None, 1.0, 3.0, 1),
        ] {
            let settings = Sampling {
                temperature,
                top_k,
                top_p,
                repetition_penalty,
                max_new_tokens: 36,
                num_return_sequences: 8,
                ..Config::default().sampling()
            };
            let generation = Generation {
                tokenizer: &tokenizer,
                log_prob_temperature: 1.5,
                budget_tokens: budget,
            };
            let request = |(index, text)| {
                Request::new(
                    tokenizer.encode_prompt(text).unwrap(),
                    String::new(),
                    settings.clone(),
                    [3, 0, 0, index, 0],
                )
            };
            let requests = Vec::from_iter((0..).zip(texts).map(request));
            let mut generate = |device| {
                let backend = Backend { device, precision: Precision::F32 };
                let memory = &mut Memory::default();
                generation.answer(&job, (&mut role, backend), &requests, memory).unwrap().concat()
            };
            let expected = generate(None);
            for &device in &devices {
                let found = generate(Some(device));
                let same = found.iter().zip(&expected).filter(|(a, b)| a.ids == b.ids);
                // Rounding may tip a uniform that falls on the very edge between two tokens.
                assert!(same.clone().count() + 1 >= expected.len(), "{settings:?}");
                let log_probs = same.flat_map(|(a, b)| a.log_probs.iter().zip(&b.log_probs));
                assert!(log_probs.into_iter().all(|(a, b)| (a - b).abs() < 1e-4), "{settings:?}");
            }
        }
    }
}
