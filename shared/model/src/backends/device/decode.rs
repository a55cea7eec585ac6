//! Generation on a device.

use reroll_config::Sampling;
use tch::Tensor;

use super::attention::Unfolding;
use super::indices;
use super::network::Network;
use super::pages::{PagedCache, Pool};
use super::sample::{Drawn, TokenSampler};
use super::stage::Parameters;
use crate::Result;
use crate::rows::check_prompt;
use crate::rows::pack::Pack;

/// Tokens that have been run, such as a prompt for all of its responses.
pub struct Prefix {
    cache: PagedCache,
    /// The logits of the next token, as one row.
    logits: Tensor,
    route: Option<u32>,
}

/// One sequence's part in a decoding step, on either backend.
pub struct Draw<'a, S = Prefix, C = PagedCache> {
    /// The tokens that were run when it joined the batch.
    pub start: &'a S,
    /// The KV cache of the tokens that have been run since.
    pub cache: &'a mut C,
    /// The token that the step runs. None if it has just joined, and draws from `start`.
    pub token: Option<u32>,
    /// The prompt, and the response so far.
    pub history: [&'a [u32]; 2],
    /// The random number in [0, 1) that selects the token.
    pub uniform: f64,
    pub settings: &'a Sampling,
    /// How many of the likeliest tokens to report.
    pub alternatives: usize,
}

impl Draw<'_> {
    /// The caches that hold its tokens, in order.
    fn caches(&self) -> impl Iterator<Item = &PagedCache> {
        (!self.cache.is_whole).then_some(&self.start.cache).into_iter().chain([&*self.cache])
    }

    fn position(&self) -> usize {
        self.caches().map(|cache| cache.len).sum()
    }
}

/// Runs prompts, and draws their responses a token at a time.
pub struct Decoder<'a> {
    network: Network<'a>,
    parameters: Parameters,
    pool: Pool,
    routes: Vec<u32>,
}

impl<'a> Decoder<'a> {
    /// With room for `tokens`. The pool grows if that proves too little.
    pub(crate) fn new(network: Network<'a>, tokens: usize) -> Result<Self> {
        let pool = Pool::new(network, tokens)?;
        Ok(Self { network, parameters: Parameters::decoding(), pool, routes: Vec::new() })
    }

    /// An empty cache for a response.
    pub fn cache(&self) -> PagedCache {
        self.pool.cache()
    }

    /// Runs the prompts together. There must be at least one.
    pub fn prefill(&mut self, prompts: &[&[u32]]) -> Result<Vec<Prefix>> {
        self.prefill_before(prompts, 0)
    }

    /// Rotates the tokens as those of sequences that have `more` tokens.
    fn prefill_before(&mut self, prompts: &[&[u32]], more: usize) -> Result<Vec<Prefix>> {
        let (network, device) = (self.network, self.network.device());
        let (mut pack, mut paths) = (Pack::default(), Vec::new());
        let (mut caches, mut places) = (Vec::new(), Vec::new());
        for prompt in prompts {
            check_prompt(prompt)?;
            paths.push(pack.insert_as(
                prompt.iter().copied(),
                network.architecture.is_long(prompt.len() + more),
            ));
            let mut cache = self.cache();
            for _ in 0..prompt.len() {
                places.push(self.pool.append(&mut cache)?);
            }
            caches.push(cache);
        }
        let heads = network.architecture.heads;
        let unfolding = Unfolding::new(&paths, pack.tokens.len(), heads, device)?;
        let (places, rows) = (indices(places, device)?, indices(paths.concat(), device)?);
        let ends = Vec::from_iter(paths.iter().map(|path| path[path.len() - 1]));
        let shared = network.shared(&pack.positions, &pack.are_long)?;
        let stream = network.infer(
            &mut self.parameters,
            (&pack.tokens, &shared),
            |layer, qkv, scoring| {
                self.pool.write_kv(layer, &places, &qkv.f_index_select(0, &rows)?)?;
                unfolding.attend(qkv, scoring)
            },
        )?;
        let stream = stream.f_index_select(0, &indices(ends.iter().copied(), device)?)?;
        let logits = network.logits(&mut self.parameters, &stream)?;
        let parts = caches.into_iter().zip(logits.f_split(1, 0)?).zip(ends);
        Ok(parts
            .map(|((cache, logits), end)| Prefix { cache, logits, route: shared.routes.of(end) })
            .collect())
    }

    /// For each token of the last draw, a checksum of the experts behind it, if there are any.
    pub fn routes(&self) -> &[u32] {
        &self.routes
    }

    /// Draws every sequence's next token, with its log-prob at `log_prob_temperature`. None where
    /// the logits are not finite. The host waits for the device once or twice for each run of sequences
    /// that are sampled alike.
    pub fn draw(
        &mut self,
        batch: &mut [Draw],
        log_prob_temperature: f32,
    ) -> Result<Vec<Option<Drawn>>> {
        let mut samplers = Vec::new();
        for run in
            batch.chunk_by(|a, b| (a.settings, a.alternatives) == (b.settings, b.alternatives))
        {
            let sequences: Vec<_> = run.iter().map(|draw| (draw.history, draw.uniform)).collect();
            let sampler = TokenSampler::new(run[0].settings, &sequences, self.network.device())?;
            samplers.push((sampler, run.len(), run[0].alternatives));
        }
        let mut begun: Vec<_> = batch.iter_mut().filter(|draw| draw.token.is_some()).collect();
        let decoded = (!begun.is_empty()).then(|| self.decode(&mut begun)).transpose()?;
        let (decoded, routes) = decoded.unzip();
        let mut routes = routes.into_iter().flatten();
        let route =
            |draw: &Draw| if draw.token.is_some() { routes.next() } else { draw.start.route };
        self.routes = batch.iter().filter_map(route).collect();
        let (mut parts, mut row) = (Vec::new(), 0);
        for run in batch.chunk_by(|a, b| a.token.is_some() && b.token.is_some()) {
            parts.push(match &decoded {
                Some(logits) if run[0].token.is_some() => {
                    row += run.len();
                    logits.f_narrow(0, (row - run.len()) as i64, run.len() as i64)?
                }
                _ => run[0].start.logits.shallow_clone(),
            });
        }
        let logits = if parts.len() == 1 { parts.remove(0) } else { Tensor::f_cat(&parts, 0)? };
        let mut drawn = Vec::new();
        for (sampler, rows, alternatives) in samplers {
            let own = logits.f_narrow(0, drawn.len() as i64, rows as i64)?;
            drawn.extend(sampler.draw(&own, log_prob_temperature, alternatives)?);
        }
        Ok(drawn)
    }

    /// Runs each sequence's token, and returns the logits of what follows it, and its route.
    fn decode(&mut self, batch: &mut [&mut Draw]) -> Result<(Tensor, Vec<u32>)> {
        let (network, model, device) =
            (self.network, self.network.architecture, self.network.device());
        let (mut tokens, mut positions, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for draw in batch.iter_mut() {
            let position = draw.position();
            // LongRoPE now rotates the earlier tokens differently too, so they are run again.
            if model.is_long(position + 1) && !model.is_long(position) {
                let Prefix { cache, .. } =
                    self.prefill_before(&[&draw.history.concat()[..position]], 1)?.remove(0);
                *draw.cache = cache;
                draw.cache.is_whole = true;
            }
            tokens.extend(draw.token);
            positions.push(position);
            places.push(self.pool.append(draw.cache)?);
        }
        let filled = |draw: &&mut Draw| draw.caches().flat_map(PagedCache::filled).collect();
        let gatherings =
            self.pool.gatherings(network, &Vec::from_iter(batch.iter().map(filled)))?;
        let places = indices(places, device)?;
        let are_long = Vec::from_iter(positions.iter().map(|position| model.is_long(position + 1)));
        let shared = network.shared(&positions, &are_long)?.with_matrices(model.heads.size)?;
        let stream =
            network.infer(&mut self.parameters, (&tokens, &shared), |layer, qkv, scoring| {
                self.pool.write_kv(layer, &places, qkv)?;
                self.pool.attend((layer, scoring), qkv, &gatherings)
            })?;
        let routes = (0..tokens.len()).filter_map(|row| shared.routes.of(row)).collect();
        Ok((network.logits(&mut self.parameters, &stream)?, routes))
    }
}
