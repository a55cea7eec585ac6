//! Generation: prompts are run once into caches, and responses then grow a token at a time.

use std::collections::HashMap;

use crate::backends::cpu::model::with_network;
use crate::backends::cpu::network::Network;
use crate::backends::cpu::recall::{prefix, prefixes};
use crate::kernels::buffer::Element;
use crate::kernels::matrix::Matrix;
use crate::kernels::paged::{self, Context, Pages, Span};
use crate::kernels::{attention, parallel};
use crate::rows::check_prompt;
use crate::rows::pack::Pack;
use crate::{Architecture, Model, Result};

/// The keys and values of a run of tokens in every layer. It takes a page at a time as it grows.
pub struct KvCache {
    pages: Pages,
    tokens: Vec<u32>,
}

impl KvCache {
    /// A cache's memory is a whole number of pages of this many tokens.
    pub const PAGE_TOKENS: usize = paged::PAGE_TOKENS;

    /// An empty cache that starts with room for `capacity` tokens.
    pub fn new(model: &Architecture, capacity: usize) -> Result<Self> {
        let mut pages = Pages::new(model);
        pages.grow(capacity)?;
        Ok(Self { pages, tokens: Vec::new() })
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// This prompt's cache and that of a `response` to it, as one that a later prompt can reuse.
    pub fn followed_by(&self, response: &Self) -> Result<Self> {
        let (own, tokens) = (self.tokens.len(), [&self.tokens[..], &response.tokens].concat());
        let (mut pages, shared) = self.pages.share(own);
        pages.grow(tokens.len())?;
        pages.copy(shared, &self.pages, shared..own);
        pages.copy(own, &response.pages, 0..response.tokens.len());
        Ok(Self { pages, tokens })
    }

    /// The cached tokens, plus `more` that the current step has already written.
    fn span(&self, more: usize) -> Span<'_> {
        Span { pages: &self.pages, len: self.tokens.len() + more }
    }
}

/// One sequence's part in a decoding step.
pub struct Continuation<'a> {
    /// From [`Model::prefill`]. All responses to a prompt read the same one.
    pub prompt: &'a KvCache,
    /// The response before `token`, which the step adds to it.
    pub response: &'a mut KvCache,
    pub token: u32,
}

/// The next token's logits for each of several sequences.
pub struct Logits {
    values: Matrix<f32>,
    rows: Vec<usize>,
}

impl Logits {
    pub fn row(&self, sequence: usize) -> &[f32] {
        self.values.row(self.rows[sequence])
    }
}

impl Model {
    /// Runs the prompts together. Returns each one's cache, and the logits of what follows it.
    pub fn prefill(&self, prompts: &[&[u32]]) -> Result<(Vec<KvCache>, Logits)> {
        self.prefill_after(prompts, &[])
    }

    /// As [`Model::prefill`], but whatever a prompt begins with that one of the `known` caches
    /// holds is not computed again. They must come from this model.
    pub fn prefill_after(
        &self,
        prompts: &[&[u32]],
        known: &[&KvCache],
    ) -> Result<(Vec<KvCache>, Logits)> {
        with_network!(self, network => network.prefill(prompts, known))
    }

    /// Appends a token to each sequence, and returns the logits of what follows it.
    pub fn decode(&self, batch: &mut [Continuation]) -> Result<Logits> {
        with_network!(self, network => network.decode(batch))
    }
}

impl<E: Element> Network<'_, E> {
    fn prefill(&self, prompts: &[&[u32]], known: &[&KvCache]) -> Result<(Vec<KvCache>, Logits)> {
        prompts.iter().try_for_each(|prompt| check_prompt(prompt))?;
        // Tokens from known caches take the first rows of the tree, and only the rest are computed.
        let (mut pack, mut sources, mut caches) = (Pack::default(), Vec::new(), Vec::new());
        for prompt in prompts {
            let (mut pages, mut shared) = (Pages::new(self.architecture), 0);
            if let Some((source, len)) = longest_known(prompt, prompts, known) {
                pack.insert(prompt[..len].iter().copied());
                sources.resize(pack.tokens.len(), &source.pages);
                (pages, shared) = source.pages.share(len);
            }
            pages.grow(prompt.len())?;
            caches.push((KvCache { pages, tokens: prompt.to_vec() }, shared));
        }
        let (recalled, recalled_segments) = (pack.tokens.len(), pack.segments.len());
        let paths: Vec<_> = prompts.iter().map(|ids| pack.insert(ids.iter().copied())).collect();
        let ends: Vec<_> = paths.iter().map(|path| path[path.len() - 1] - recalled).collect();
        let inputs = (&pack.tokens[recalled..], &pack.positions[recalled..]);
        let prefixes =
            self.reserve(inputs.0.len(), ends.len()).then(|| prefixes(&pack).split_off(recalled));
        let values = self.sample(inputs, (&ends, prefixes), |layer, computed| {
            let whole = (recalled > 0).then(|| with_recalled(computed, &sources, &pack, layer));
            let whole = whole.transpose()?;
            let qkv = whole.as_ref().unwrap_or(computed);
            parallel::for_each(caches.iter_mut().zip(&paths), |((cache, shared), path)| {
                for (index, &row) in path.iter().enumerate().skip(*shared) {
                    cache.pages.write_kv(layer, index, qkv.row(row));
                }
            });
            attention::forward(qkv, &pack.segments[recalled_segments..], self.architecture.heads)
        })?;
        let caches = caches.into_iter().map(|(cache, _)| cache).collect();
        Ok((caches, Logits { values, rows: (0..prompts.len()).collect() }))
    }

    fn decode(&self, batch: &mut [Continuation]) -> Result<Logits> {
        for Continuation { response, .. } in &mut *batch {
            response.pages.grow(response.tokens.len() + 1)?;
        }
        let (rows, mut twins) = group_twins(batch);
        let heads = self.architecture.heads;
        let tokens: Vec<_> = twins.iter().map(|same| same[0].token).collect();
        let position =
            |first: &Continuation| first.prompt.tokens.len() + first.response.tokens.len();
        let positions: Vec<_> = twins.iter().map(|same| position(same[0])).collect();
        let all: Vec<_> = (0..tokens.len()).collect();
        let named = |first: &Continuation| {
            prefix(&[&first.prompt.tokens, &first.response.tokens, &[first.token]])
        };
        let prefixes = self
            .reserve(all.len(), all.len())
            .then(|| twins.iter().map(|same| named(same[0])).collect());
        let values = self.sample((&tokens, &positions), (&all, prefixes), |layer, qkv| {
            parallel::for_each(twins.iter_mut().enumerate(), |(row, same)| {
                for Continuation { response, .. } in same.iter_mut() {
                    response.pages.write_kv(layer, response.tokens.len(), qkv.row(row));
                }
            });
            let contexts = twins.iter().map(|same| Context {
                prompt: same[0].prompt.span(0),
                response: same[0].response.span(1),
            });
            paged::attend(qkv, &contexts.collect::<Vec<_>>(), (heads, layer))
        })?;
        batch.iter_mut().for_each(|sequence| sequence.response.tokens.push(sequence.token));
        Ok(Logits { values, rows })
    }
}

/// The cache that holds the most of `prompt`, and how much of it to use. That stops short of the
/// last token of any of `all`, whose logits are wanted.
fn longest_known<'a>(
    prompt: &[u32],
    all: &[&[u32]],
    known: &[&'a KvCache],
) -> Option<(&'a KvCache, usize)> {
    let common =
        |cache: &KvCache| prompt.iter().zip(&cache.tokens).take_while(|(a, b)| a == b).count();
    let (cache, len) = known.iter().map(|&cache| (cache, common(cache))).max_by_key(|it| it.1)?;
    let within = all.iter().filter(|other| other.len() <= len && prompt.starts_with(other));
    Some((cache, within.map(|other| other.len() - 1).fold(len, usize::min)))
}

/// One layer's fused projection for the whole tree. The recalled rows have no queries.
fn with_recalled(
    computed: &Matrix<f32>,
    sources: &[&Pages],
    pack: &Pack,
    layer: usize,
) -> Result<Matrix<f32>> {
    let mut whole = Matrix::zeros(pack.tokens.len(), computed.width)?;
    whole.for_each_row(|row, fused| match sources.get(row) {
        Some(pages) => pages.read_kv(layer, pack.positions[row], fused),
        None => fused.copy_from_slice(computed.row(row - sources.len())),
    });
    Ok(whole)
}

/// Responses to one prompt often agree for their first tokens, and until they part one row serves
/// them all. Returns each sequence's row, and each row's sequences.
fn group_twins<'a, 'b>(
    batch: &'a mut [Continuation<'b>],
) -> (Vec<usize>, Vec<Vec<&'a mut Continuation<'b>>>) {
    let mut known = HashMap::new();
    let mut rows = Vec::with_capacity(batch.len());
    for sequence in &*batch {
        let next = known.len();
        let key = (std::ptr::from_ref(sequence.prompt), &sequence.response.tokens, sequence.token);
        rows.push(*known.entry(key).or_insert(next));
    }
    let mut twins: Vec<Vec<_>> = (0..known.len()).map(|_| Vec::new()).collect();
    for (sequence, &row) in batch.iter_mut().zip(&rows) {
        twins[row].push(sequence);
    }
    (rows, twins)
}
