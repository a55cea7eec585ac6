//! Attention in decoding: one new token of each sequence, over pages of keys and values.
//!
//! It makes every sum in the order of `attention::forward`, and so gives the same bits.

use std::ops::Range;
use std::sync::Arc;

use super::attention::{self, HeadKv, add_mixtures, padded};
use super::buffer::{Buffer, Element};
use super::matrix::Matrix;
use super::panel::Strided;
use super::scratch::Scratch;
use super::{parallel, simd};
use crate::description::architecture::Heads;
use crate::{Architecture, Result};

/// A page is as long as one block of transposed keys.
pub(crate) const PAGE_TOKENS: usize = simd::LANES;

/// The keys and values of a run of tokens. A page holds [`PAGE_TOKENS`] of them for every layer.
pub(crate) struct Pages {
    /// Only full pages are shared between caches, so no shared page is ever written.
    pages: Vec<Arc<Buffer<f32>>>,
    heads: Heads,
    layers: usize,
}

impl Pages {
    pub fn new(model: &Architecture) -> Self {
        Self { pages: Vec::new(), heads: model.heads, layers: model.layers }
    }

    /// Takes pages until there is room for `tokens` in all.
    pub fn grow(&mut self, tokens: usize) -> Result<()> {
        while self.pages.len() * PAGE_TOKENS < tokens {
            self.pages.push(Arc::new(Buffer::zeros(self.range(self.layers, 0).start)?));
        }
        Ok(())
    }

    #[inline(always)]
    fn range(&self, layer: usize, head: usize) -> Range<usize> {
        let size = attention::storage_len(self.heads, PAGE_TOKENS);
        let start = (layer * self.heads.key_value + head) * size;
        start..start + size
    }

    /// Stores the keys and values in a row of the fused projection as token `index`.
    #[inline(always)]
    pub fn write_kv(&mut self, layer: usize, index: usize, fused: &[f32]) {
        for head in 0..self.heads.key_value {
            let range = self.range(layer, head);
            let page = Arc::get_mut(&mut self.pages[index / PAGE_TOKENS]).expect("it is not full");
            attention::write_kv(&mut page[range], index % PAGE_TOKENS, self.heads, head, fused);
        }
    }

    /// Writes the keys and values of token `index` into a row of the fused projection.
    #[inline(always)]
    pub fn read_kv(&self, layer: usize, index: usize, fused: &mut [f32]) {
        for head in 0..self.heads.key_value {
            let storage = &self.pages[index / PAGE_TOKENS][self.range(layer, head)];
            attention::read_kv(storage, index % PAGE_TOKENS, self.heads, head, fused);
        }
    }

    /// The pages that lie wholly within the first `tokens`, without a copy, and the tokens in them.
    pub fn share(&self, tokens: usize) -> (Self, usize) {
        let full = tokens / PAGE_TOKENS;
        (Self { pages: self.pages[..full].to_vec(), ..*self }, full * PAGE_TOKENS)
    }

    /// Copies some tokens of `source` to the places from `first` on.
    pub fn copy(&mut self, first: usize, source: &Self, tokens: Range<usize>) {
        let mut fused = vec![0.0; self.heads.query_width() + 2 * self.heads.key_width()];
        for layer in 0..self.layers {
            for (place, index) in (first..).zip(tokens.clone()) {
                source.read_kv(layer, index, &mut fused);
                self.write_kv(layer, place, &fused);
            }
        }
    }
}

/// The first `len` tokens in some pages.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub pages: &'a Pages,
    pub len: usize,
}

impl Span<'_> {
    /// One head's part of each page, with the index of its first token.
    #[inline(always)]
    fn by_page(
        &self,
        (layer, head): (usize, usize),
    ) -> impl Iterator<Item = (usize, HeadKv<'_>)> + Clone {
        let range = self.pages.range(layer, head);
        (0..self.len).step_by(PAGE_TOKENS).zip(&self.pages.pages).map(move |(first, page)| {
            (
                first,
                HeadKv { storage: &page[range.clone()], len: PAGE_TOKENS.min(self.len - first) },
            )
        })
    }

    /// Fills the first columns of `scores`, whose rows lie `step` apart, and leaves zeros after them.
    #[inline(always)]
    fn score(&self, reader: &mut Reader, queries: Strided, (scores, step): (&mut [f32], usize)) {
        for (first, kv) in self.by_page(reader.place) {
            reader.advance();
            kv.add_dots(queries, &mut scores[first..], step);
        }
        for row in scores.chunks_mut(step).take(queries.rows) {
            row[self.len..padded(self.len)].fill(0.0);
        }
    }

    #[inline(always)]
    fn mix(&self, reader: &mut Reader, weights: Strided, output: &mut [f32]) {
        let width = padded(self.pages.heads.size);
        for (first, kv) in self.by_page(reader.place) {
            reader.advance();
            add_mixtures(output, weights.columns(first, kv.len), kv.rows(), width);
        }
    }
}

/// Asks for the keys of some spans and then for their values, a little before they are needed. Pages
/// lie apart, so the hardware does not see the next one coming.
struct Reader<'a> {
    /// The layer and the head.
    place: (usize, usize),
    ahead: std::vec::IntoIter<&'a [f32]>,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    fn new(place: (usize, usize), spans: impl Iterator<Item = &'a Span<'a>> + Clone) -> Self {
        let pages = spans.flat_map(|span| span.by_page(place)).map(|(_, kv)| kv);
        let values = pages.clone().map(|kv| &kv.rows()[..kv.rows().len() / PAGE_TOKENS * kv.len]);
        let ahead = Vec::from_iter(pages.map(HeadKv::blocks).chain(values)).into_iter();
        let mut reader = Self { place, ahead };
        (0..2).for_each(|_| reader.advance());
        reader
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.ahead.next().into_iter().for_each(simd::prefetch);
    }
}

/// What one row attends to. The response ends with the row's own token.
pub(crate) struct Context<'a> {
    pub prompt: Span<'a>,
    pub response: Span<'a>,
}

/// Attends from each row of `fused` to its context. Neighbours with the same prompt read it once. A
/// row's result does not depend on the other rows.
pub(crate) fn attend<E: Element>(
    fused: &Matrix<f32>,
    contexts: &[Context],
    (heads, layer): (Heads, usize),
) -> Result<Matrix<E>> {
    let rows_max = (contexts.len() * heads.key_value).div_ceil(4 * parallel::threads()).max(1);
    let groups = contexts.chunk_by(|a, b| std::ptr::eq(a.prompt.pages, b.prompt.pages));
    let (mut jobs, mut first) = (Vec::new(), 0);
    for together in groups.flat_map(|group| group.chunks(rows_max)) {
        let rows = first..first + together.len();
        first = rows.end;
        jobs.extend((0..heads.key_value).map(|head| (rows.clone(), head)));
    }
    let mixtures = parallel::map(
        jobs.iter(),
        #[inline(always)]
        |(rows, head)| {
            let scale = attention::score_scale(heads);
            let queries = attention::stack(fused, rows.clone(), heads, *head, scale);
            attend_together(&queries, &contexts[rows.clone()], heads, (layer, *head))
        },
    );
    let width = heads.query_width();
    let mut output = Matrix::unwritten(fused.rows, width)?;
    for ((rows, head), mixed) in jobs.into_iter().zip(mixtures) {
        attention::unstack(&mixed, &mut output[rows.start * width..], width, heads, head);
    }
    Ok(output)
}

/// The stacked outputs of one head, for rows that share their prompt.
#[inline(always)]
fn attend_together(
    queries: &[f32],
    contexts: &[Context],
    heads: Heads,
    place: (usize, usize),
) -> Vec<f32> {
    let (prompt, width) = (contexts[0].prompt, padded(heads.size));
    let longest = contexts.iter().map(|context| context.response.len).max().unwrap_or(0);
    let columns = padded(prompt.len + padded(longest));
    let mut scores = Scratch::zeros(contexts.len() * heads.group() * columns);
    let responses = contexts.iter().map(|context| &context.response);
    let reader = &mut Reader::new(place, [&prompt].into_iter().chain(responses));
    prompt.score(reader, Strided::new(queries, width), (&mut scores, columns));
    let own = scores.chunks_mut(heads.group() * columns).zip(queries.chunks(heads.group() * width));
    for (Context { response, .. }, (scores, queries)) in contexts.iter().zip(own) {
        response.score(reader, Strided::new(queries, width), (&mut scores[prompt.len..], columns));
        let len = prompt.len + response.len;
        for row in scores.chunks_mut(columns) {
            row[len..padded(len)].fill(f32::NEG_INFINITY);
            attention::normalise(&mut row[..padded(len)]);
        }
    }
    let mut mixed = vec![0.0; queries.len()];
    prompt.mix(reader, Strided::new(&scores, columns), &mut mixed);
    let own = scores.chunks(heads.group() * columns).zip(mixed.chunks_mut(heads.group() * width));
    for (Context { response, .. }, (weights, mixed)) in contexts.iter().zip(own) {
        response.mix(
            reader,
            Strided::new(weights, columns).columns(prompt.len, response.len),
            mixed,
        );
    }
    mixed
}
