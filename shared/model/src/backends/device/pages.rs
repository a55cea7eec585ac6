//! The KV caches of all sequences on a device, in one pool of pages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use tch::{Kind, Tensor};

use super::attention::{Scoring, additive, attend_cached};
use super::indices;
use super::network::Network;
use crate::description::architecture::Heads;
use crate::{Architecture, Result, lock};

/// Tokens in a page. The memory-efficient kernel copies a mask whose rows are not aligned to this.
const PAGE: usize = 16;
/// The fused kernels cannot read pages, so a layer's are gathered first: this many tokens at a time.
pub(super) const GATHERED_TOKENS_MAX: usize = 1 << 18;

type FreePages = Arc<Mutex<Vec<usize>>>;

/// The keys and values of a run of tokens. Dropping it frees its pages.
pub struct PagedCache {
    pages: Vec<usize>,
    pub(super) len: usize,
    /// Whether it holds its sequence from the first token on, so that no prefix is read before it.
    pub(super) is_whole: bool,
    free: FreePages,
}

impl PagedCache {
    /// Caches take memory in pages of this many tokens.
    pub const PAGE_TOKENS: usize = PAGE;

    /// Each page, with the tokens in it.
    pub(super) fn filled(&self) -> impl Iterator<Item = (usize, usize)> {
        self.pages.iter().enumerate().map(|(at, &page)| (page, PAGE.min(self.len - at * PAGE)))
    }
}

impl Drop for PagedCache {
    fn drop(&mut self) {
        lock(&self.free).append(&mut self.pages);
    }
}

pub(super) struct Pool {
    heads: Heads,
    /// For each layer, [pages × `PAGE`, key and value heads, head size].
    layers: Vec<Tensor>,
    /// The same, with a row for each page.
    by_page: Vec<Tensor>,
    pages: usize,
    free: FreePages,
}

/// The sequences of a decoding step whose pages are gathered together. All layers reuse it.
pub(super) struct Gathering {
    /// Each sequence's pages, padded to the same number.
    table: Tensor,
    gathered: Tensor,
    /// The keys and the values within `gathered`.
    kv: Vec<Tensor>,
    /// For each attention window.
    masks: BTreeMap<Option<usize>, Tensor>,
}

impl Pool {
    pub fn new(network: Network<'_>, tokens: usize) -> Result<Self> {
        let Architecture { heads, layers, .. } = *network.architecture;
        let shape = [0, 2 * heads.key_value as i64, heads.size as i64];
        let empty = |_| Ok(Tensor::f_zeros(shape, (network.kind, network.device()))?);
        let layers = (0..layers).map(empty).collect::<Result<_>>()?;
        let mut pool =
            Self { heads, layers, by_page: Vec::new(), pages: 0, free: FreePages::default() };
        pool.grow(tokens.div_ceil(PAGE))?;
        Ok(pool)
    }

    fn page_len(&self) -> i64 {
        (PAGE * 2 * self.heads.key_width()) as i64
    }

    /// New pages are zeros, since a mask hides only what is finite.
    fn grow(&mut self, pages: usize) -> Result<()> {
        let shape = [(self.pages + pages) as i64, self.page_len()];
        // These would keep every old layer in memory beside its copy.
        self.by_page.clear();
        for layer in &mut self.layers {
            *layer = layer.f_constant_pad_nd([0, 0, 0, 0, 0, (pages * PAGE) as i64])?;
            self.by_page.push(layer.f_view(shape)?);
        }
        lock(&self.free).extend((self.pages..self.pages + pages).rev());
        self.pages += pages;
        Ok(())
    }

    pub fn cache(&self) -> PagedCache {
        PagedCache { pages: Vec::new(), len: 0, is_whole: false, free: self.free.clone() }
    }

    /// Makes room for one more token, and returns its row in the pool.
    pub fn append(&mut self, cache: &mut PagedCache) -> Result<usize> {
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

    pub fn write_kv(&self, layer: usize, places: &Tensor, qkv: &Tensor) -> Result<()> {
        let kv = qkv.f_narrow(1, self.heads.query as i64, 2 * self.heads.key_value as i64)?;
        let _ = self.layers[layer].shallow_clone().f_index_copy_(0, places, &kv)?;
        Ok(())
    }

    /// Each of the `sequences` lists what [`PagedCache::filled`] gives for its caches.
    pub fn gatherings(
        &self,
        network: Network<'_>,
        sequences: &[Vec<(usize, usize)>],
    ) -> Result<Vec<Gathering>> {
        let (device, pages) = (network.device(), sequences.iter().map(Vec::len).max().unwrap_or(1));
        let at_once = (GATHERED_TOKENS_MAX / (pages * PAGE)).clamp(1, sequences.len());
        let shape = [(at_once * pages) as i64, self.page_len()];
        let buffer = Tensor::f_empty(shape, (network.kind, device))?;
        let windows =
            BTreeSet::from_iter(network.architecture.attention.iter().map(|it| it.window));
        let gathering = |sequences: &[Vec<(usize, usize)>]| {
            let padded = sequences.iter().flat_map(|own| {
                own.iter().copied().chain(std::iter::repeat((own[0].0, 0))).take(pages)
            });
            let (table, fills): (Vec<_>, Vec<_>) = padded.unzip();
            let (count, length) = (sequences.len() as i64, (pages * PAGE) as i64);
            let fills = indices(fills, device)?.f_unsqueeze(1)?;
            let filled =
                indices(0..PAGE, device)?.f_lt_tensor(&fills)?.f_view([count, 1, 1, length])?;
            let mask = |&window: &Option<usize>| {
                Ok((window, additive(&within(&filled, window)?, network.kind)?))
            };
            let gathered = buffer.f_narrow(0, 0, table.len() as i64)?;
            let by_head = gathered.f_view([count, length, -1, self.heads.size as i64])?;
            Ok(Gathering {
                table: indices(table, device)?,
                kv: by_head.f_transpose(1, 2)?.f_chunk(2, 1)?,
                gathered,
                masks: windows.iter().map(mask).collect::<Result<_>>()?,
            })
        };
        sequences.chunks(at_once).map(gathering).collect()
    }

    /// `qkv` has a row for each sequence of the `gatherings`.
    pub fn attend(
        &self,
        (layer, scoring): (usize, Scoring),
        qkv: &Tensor,
        gatherings: &[Gathering],
    ) -> Result<Tensor> {
        let attend = |(qkv, Gathering { table, gathered, kv, masks }): (&Tensor, &Gathering)| {
            let _ = self.by_page[layer].f_index_select_out(gathered, 0, table)?;
            attend_cached(qkv, [&kv[0], &kv[1], &masks[&scoring.window]], (self.heads, scoring))
        };
        if let [only] = gatherings {
            return attend((qkv, only));
        }
        let parts = qkv.f_split(gatherings[0].kv[0].size4()?.0, 0)?;
        let outputs = parts.iter().zip(gatherings).map(attend).collect::<Result<Vec<_>>>()?;
        Ok(Tensor::f_cat(&outputs, 0)?)
    }
}

/// The last `window` of each sequence's `filled` places.
fn within(filled: &Tensor, window: Option<usize>) -> Result<Tensor> {
    let Some(window) = window else { return Ok(filled.shallow_clone()) };
    let counts = filled.f_flip(3)?.f_cumsum(3, Kind::Int64)?.f_flip(3)?;
    Ok(filled.f_logical_and(&counts.f_le(window as i64)?)?)
}
