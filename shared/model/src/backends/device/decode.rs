//! Generation on a device, over one pool of cache pages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use reroll_config::Sampling;
use tch::{Kind, Tensor};

use super::attention::{Unfolding, additive, attend_cached};
use super::indices;
use super::network::Network;
use super::sample::{Drawn, TokenSampler};
use super::stage::Parameters;
use crate::rows::check_prompt;
use crate::rows::pack::Pack;
use crate::{Result, lock};

/// Tokens in a page. The memory-efficient kernel copies a mask whose rows are not aligned to this.
const PAGE: usize = 16;
/// The fused kernels cannot read pages, so a layer's are gathered first: this many tokens at a time.
pub(super) const GATHERED_TOKENS_MAX: usize = 1 << 18;

type FreePages = Arc<Mutex<Vec<usize>>>;

/// The keys and values of a run of tokens. Dropping it frees its pages.
pub struct PagedCache {
    pages: Vec<usize>,
    len: usize,
    /// Whether it holds its sequence from the first token on, so that its [`Prefix`] is not read.
    is_whole: bool,
    free: FreePages,
}

impl PagedCache {
    /// Caches take memory in pages of this many tokens.
    pub const PAGE_TOKENS: usize = PAGE;

    /// Each page, with the tokens in it.
    fn filled(&self) -> impl Iterator<Item = (usize, usize)> {
        self.pages.iter().enumerate().map(|(at, &page)| (page, PAGE.min(self.len - at * PAGE)))
    }
}

impl Drop for PagedCache {
    fn drop(&mut self) {
        lock(&self.free).append(&mut self.pages);
    }
}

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
    /// For each layer, [pages × `PAGE`, key and value heads, head size].
    pool: Vec<Tensor>,
    pages: usize,
    free: FreePages,
    routes: Vec<u32>,
}

impl<'a> Decoder<'a> {
    /// With room for `tokens`. The pool grows if that proves too little.
    pub(crate) fn new(network: Network<'a>, tokens: usize) -> Result<Self> {
        let (model, options) = (network.architecture, (network.kind, network.device()));
        let shape = [0, 2 * model.heads.key_value as i64, model.heads.size as i64];
        let pool = (0..model.layers).map(|_| Ok(Tensor::f_zeros(shape, options)?));
        let pool = pool.collect::<Result<_>>()?;
        let mut decoder =
            Self { network, pool, pages: 0, free: FreePages::default(), routes: Vec::new() };
        decoder.grow(tokens.div_ceil(PAGE))?;
        Ok(decoder)
    }

    /// New pages are zeros, since a mask hides only what is finite.
    fn grow(&mut self, pages: usize) -> Result<()> {
        for layer in &mut self.pool {
            *layer = layer.f_constant_pad_nd([0, 0, 0, 0, 0, (pages * PAGE) as i64])?;
        }
        lock(&self.free).extend((self.pages..self.pages + pages).rev());
        self.pages += pages;
        Ok(())
    }

    /// An empty cache for a response.
    pub fn cache(&self) -> PagedCache {
        PagedCache { pages: Vec::new(), len: 0, is_whole: false, free: self.free.clone() }
    }

    /// Makes room for one more token, and returns its row in the pool.
    fn append(&mut self, cache: &mut PagedCache) -> Result<usize> {
        let at = cache.len;
        if at.is_multiple_of(PAGE) {
            if lock(&self.free).is_empty() {
                self.grow(self.pages / 16 + 1)?;
            }
            cache.pages.extend(lock(&self.free).pop());
        }
        cache.len += 1;
        Ok(cache.pages[at / PAGE] * PAGE + at % PAGE)
    }

    fn write_kv(&self, layer: usize, places: &Tensor, qkv: &Tensor) -> Result<()> {
        let heads = self.network.architecture.heads;
        let kv = qkv.f_narrow(1, heads.query as i64, 2 * heads.key_value as i64)?;
        let _ = self.pool[layer].shallow_clone().f_index_copy_(0, places, &kv)?;
        Ok(())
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
                places.push(self.append(&mut cache)?);
            }
            caches.push(cache);
        }
        let heads = network.architecture.heads;
        let unfolding = Unfolding::new(&paths, pack.tokens.len(), heads, device)?;
        let (places, rows) = (indices(places, device)?, indices(paths.concat(), device)?);
        let ends = Vec::from_iter(paths.iter().map(|path| path[path.len() - 1]));
        let shared = network.shared(&pack.positions, &pack.are_long)?;
        let stream = network.infer(&pack.tokens, &shared, |layer, qkv, scoring| {
            self.write_kv(layer, &places, &qkv.f_index_select(0, &rows)?)?;
            unfolding.attend(qkv, scoring)
        })?;
        let stream = stream.f_index_select(0, &indices(ends.iter().copied(), device)?)?;
        let logits = network.logits(&mut Parameters::decoding(), &stream)?;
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
    /// the logits are not finite. The host waits for the device once for each run of sequences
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
        let (logits, mut drawn) = (Tensor::f_cat(&parts, 0)?, Vec::new());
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
            places.push(self.append(draw.cache)?);
        }
        let pages = batch.iter().map(|draw| draw.caches().map(|cache| cache.pages.len()).sum());
        let pages: usize = pages.max().unwrap_or(0);
        let table = batch.iter().flat_map(|draw| {
            let own = draw.caches().flat_map(PagedCache::filled);
            own.chain(std::iter::repeat((draw.cache.pages[0], 0))).take(pages)
        });
        let (table, fills): (Vec<_>, Vec<_>) = table.unzip();
        let (table, places) = (indices(table, device)?, indices(places, device)?);
        let (sequences, length) = (batch.len() as i64, (pages * PAGE) as i64);
        let filled =
            indices(0..PAGE, device)?.f_lt_tensor(&indices(fills, device)?.f_unsqueeze(1)?)?;
        let filled = filled.f_view([sequences, 1, 1, length])?;
        let slice = (GATHERED_TOKENS_MAX as i64 / length).max(1);
        let tables = table.f_split(slice * pages as i64, 0)?;
        let mut masks = BTreeMap::new();
        for window in BTreeSet::from_iter(model.attention.iter().map(|it| it.window)) {
            let mut is_visible = filled.shallow_clone();
            if let Some(window) = window {
                let counts = filled.f_flip(3)?.f_cumsum(3, Kind::Int64)?.f_flip(3)?;
                is_visible = filled.f_logical_and(&counts.f_le(window as i64)?)?;
            }
            masks.insert(window, additive(&is_visible, network.kind)?.f_split(slice, 0)?);
        }

        let shape = [-1, length, 2 * model.heads.key_value as i64, model.heads.size as i64];
        let are_long = Vec::from_iter(positions.iter().map(|position| model.is_long(position + 1)));
        let shared = network.shared(&positions, &are_long)?;
        let stream = network.infer(&tokens, &shared, |layer, qkv, scoring| {
            self.write_kv(layer, &places, qkv)?;
            let pool = self.pool[layer].f_view([self.pages as i64, -1])?;
            let (mut outputs, masks) = (Vec::new(), &masks[&scoring.window]);
            for ((qkv, table), mask) in qkv.f_split(slice, 0)?.iter().zip(&tables).zip(masks) {
                let memory = pool.f_index_select(0, table)?.f_view(shape)?;
                outputs.push(attend_cached(qkv, &memory, mask, (model.heads, scoring))?);
            }
            Ok(if outputs.len() == 1 { outputs.remove(0) } else { Tensor::f_cat(&outputs, 0)? })
        })?;
        let routes = (0..tokens.len()).filter_map(|row| shared.routes.of(row)).collect();
        Ok((network.logits(&mut Parameters::decoding(), &stream)?, routes))
    }
}
