//! Causal grouped-query attention, over a token tree.
//!
//! The query heads that share a key/value head are stacked as rows of one small matrix. Head
//! vectors are padded with zeros to a whole number of lanes.

use std::ops::Range;

use super::buffer::{Buffer, Element, convert};
use super::matrix::Matrix;
use super::panel::{Strided, Strips, add_product};
use super::parallel;
use super::scratch::Scratch;
use super::simd::{self, LANES};
use crate::Result;
use crate::description::architecture::Heads;
use crate::rows::pack::Segment;

/// Tokens whose attention weights exist at one time, which keeps memory linear in length.
const QUERY_TOKENS: usize = 16;

/// The keys and values of one head. Keys are transposed in blocks of `LANES`; values are rows.
#[derive(Clone, Copy)]
pub(crate) struct HeadKv<'a> {
    /// The keys in the first half, and the values in the second.
    pub storage: &'a [f32],
    pub len: usize,
}

#[inline(always)]
pub(super) fn padded(count: usize) -> usize {
    count.next_multiple_of(LANES)
}

/// The length of the storage for `tokens` keys and values of one head.
pub(crate) fn storage_len(heads: Heads, tokens: usize) -> usize {
    2 * padded(tokens) * padded(heads.size)
}

/// Where a head's key and its value start in a row of the fused projection.
#[inline(always)]
fn key_value_columns(heads: Heads, head: usize) -> (usize, usize) {
    let key = heads.query_width() + head * heads.size;
    (key, key + heads.key_width())
}

/// Stores one head's key and value from `fused` as token `index`.
#[inline(always)]
pub(crate) fn write_kv(
    storage: &mut [f32],
    index: usize,
    heads: Heads,
    head: usize,
    fused: &[f32],
) {
    let (key, value) = key_value_columns(heads, head);
    store(storage, index, &fused[key..][..heads.size], &fused[value..][..heads.size]);
}

/// The inverse of [`write_kv`].
#[inline(always)]
pub(crate) fn read_kv(storage: &[f32], index: usize, heads: Heads, head: usize, fused: &mut [f32]) {
    let ((key, value), width) = (key_value_columns(heads, head), padded(heads.size));
    let (blocks, rows) = storage.split_at(storage.len() / 2);
    let block = blocks[index / LANES * LANES * width..].as_chunks::<LANES>().0;
    for (to, lanes) in fused[key..][..heads.size].iter_mut().zip(block) {
        *to = lanes[index % LANES];
    }
    fused[value..][..heads.size].copy_from_slice(&rows[index * width..][..heads.size]);
}

#[inline(always)]
fn store(storage: &mut [f32], index: usize, transposed: &[f32], plain: &[f32]) {
    let width = padded(plain.len());
    let (blocks, rows) = storage.split_at_mut(storage.len() / 2);
    let block = blocks[index / LANES * LANES * width..].as_chunks_mut::<LANES>().0;
    for (lanes, &value) in block.iter_mut().zip(transposed) {
        lanes[index % LANES] = value;
    }
    convert(plain, &mut rows[index * width..]);
}

impl<'a> HeadKv<'a> {
    /// Adds the dot product of each of `vectors` with each transposed vector to `output`.
    #[inline(always)]
    pub(super) fn add_dots(self, vectors: Strided, output: &mut [f32], output_step: usize) {
        let (count, strip_step) = (self.len.div_ceil(LANES), LANES * vectors.columns);
        let blocks = Strips { values: self.storage, count, row_step: LANES, strip_step };
        add_product((output, output_step), vectors, blocks);
    }

    #[inline(always)]
    pub(super) fn blocks(self) -> &'a [f32] {
        &self.storage[..self.storage.len() / 2]
    }

    #[inline(always)]
    pub(super) fn rows(self) -> &'a [f32] {
        &self.storage[self.storage.len() / 2..]
    }
}

/// `output` += `weights` · `rows`, where both have rows of `width`.
#[inline(always)]
pub(super) fn add_mixtures(output: &mut [f32], weights: Strided, rows: &[f32], width: usize) {
    let rows = Strips { values: rows, count: width / LANES, row_step: width, strip_step: LANES };
    add_product((output, width), weights, rows);
}

/// Stacks the query heads of key/value head `head` from some rows, times `scale`.
#[inline(always)]
pub(super) fn stack(
    from: &Matrix<f32>,
    rows: Range<usize>,
    heads: Heads,
    head: usize,
    scale: f32,
) -> Scratch {
    let (width, span) = (padded(heads.size), heads.group() * heads.size);
    let mut stacked = Scratch::zeros(rows.len() * heads.group() * width);
    for (row, to) in rows.zip(stacked.chunks_mut(heads.group() * width)) {
        let vectors = from.row(row)[head * span..][..span].chunks(heads.size);
        for (to, from) in to.chunks_mut(width).zip(vectors) {
            for (to, from) in to.iter_mut().zip(from) {
                *to = from * scale;
            }
        }
    }
    stacked
}

/// The inverse of [`stack`], into rows of `row_width`.
#[inline(always)]
pub(super) fn unstack<E: Element>(
    stacked: &[f32],
    to: &mut [E],
    row_width: usize,
    heads: Heads,
    head: usize,
) {
    let (width, span) = (padded(heads.size), heads.group() * heads.size);
    for (from, row) in stacked.chunks(heads.group() * width).zip(to.chunks_mut(row_width)) {
        for (from, to) in from.chunks(width).zip(row[head * span..][..span].chunks_mut(heads.size))
        {
            convert(from, to);
        }
    }
}

#[inline(always)]
pub(super) fn score_scale(heads: Heads) -> f32 {
    (heads.size as f32).sqrt().recip()
}

/// Turns a padded row of scores into weights.
#[inline(always)]
pub(super) fn normalise(scores: &mut [f32]) {
    let max = simd::max(scores);
    for score in scores.iter_mut() {
        *score = simd::exp(*score - max);
    }
    let share = simd::sum(scores).recip();
    for score in scores {
        *score *= share;
    }
}

/// Attention weights of `queries`, whose tokens are the memory's last ones, in padded rows.
#[inline(always)]
fn weights(queries: &[f32], kv: HeadKv, heads: Heads) -> (Scratch, usize) {
    let (queries, columns) = (Strided::new(queries, padded(heads.size)), padded(kv.len));
    let mut scores = Scratch::zeros(queries.rows * columns);
    kv.add_dots(queries, &mut scores, columns);
    for (index, row) in scores.chunks_mut(columns).enumerate() {
        let future = (queries.rows - 1 - index) / heads.group();
        row[kv.len - future..].fill(f32::NEG_INFINITY);
        normalise(row);
    }
    (scores, columns)
}

/// Attends from some `rows` of `fused` to the memory of one head, which ends with those rows.
#[inline(always)]
fn attend<E: Element>(
    (fused, rows): (&Matrix<f32>, Range<usize>),
    kv: HeadKv,
    (heads, head): (Heads, usize),
    output: &mut [E],
) {
    let queries = stack(fused, rows, heads, head, score_scale(heads));
    let (weights, columns) = weights(&queries, kv, heads);
    let mut mixed = Scratch::zeros(queries.len());
    let weights = Strided::new(&weights, columns).columns(0, kv.len);
    add_mixtures(&mut mixed, weights, kv.rows(), padded(heads.size));
    unstack(&mixed, output, heads.query_width(), heads, head);
}

/// A segment's rows a few at a time, each with the number of keys that its last row sees.
fn query_blocks(segment: &Segment) -> impl Iterator<Item = (Range<usize>, usize)> {
    let (end, keys) = (segment.rows.end, segment.path.len());
    segment.rows.clone().step_by(QUERY_TOKENS).map(move |start| {
        let rows = start..end.min(start + QUERY_TOKENS);
        let visible = keys - (end - rows.end);
        (rows, visible)
    })
}

/// Each segment with its own rows of `values`.
fn split<'a, E>(
    segments: &'a [Segment],
    mut values: &'a mut [E],
    width: usize,
) -> impl ExactSizeIterator<Item = (&'a Segment, &'a mut [E])> {
    segments.iter().map(move |segment| {
        let (rows, rest) = std::mem::take(&mut values).split_at_mut(segment.rows.len() * width);
        values = rest;
        (segment, rows)
    })
}

/// The output has the rows of `segments`, which may be only the later ones of `fused`.
pub(crate) fn forward<E: Element>(
    fused: &Matrix<f32>,
    segments: &[Segment],
    heads: Heads,
) -> Result<Matrix<E>> {
    let width = heads.query_width();
    let mut output =
        Matrix::unwritten(segments.iter().map(|segment| segment.rows.len()).sum(), width)?;
    parallel::for_each(
        split(segments, &mut output, width),
        #[inline(always)]
        |(segment, output)| {
            let mut storage = Scratch::zeros(storage_len(heads, segment.path.len()));
            for head in 0..heads.key_value {
                for (index, &row) in segment.path.iter().enumerate() {
                    write_kv(&mut storage, index, heads, head, fused.row(row));
                }
                let outputs = output.chunks_mut(QUERY_TOKENS * width);
                for ((rows, len), output) in query_blocks(segment).zip(outputs) {
                    attend((fused, rows), HeadKv { storage: &storage, len }, (heads, head), output);
                }
            }
        },
    );
    Ok(output)
}

/// The gradient of `fused`, from that of the output of [`forward`].
pub(crate) fn backward(
    fused: &Matrix<f32>,
    output_gradient: &Matrix<f32>,
    segments: &[Segment],
    heads: Heads,
) -> Result<Matrix<f32>> {
    let (row_width, width) = (fused.width, padded(heads.size));
    let mut gradient = Matrix::zeros(fused.rows, row_width)?;
    let band = fused.rows.div_ceil(2 * parallel::threads()).max(1);
    // Segments share keys, so each returns its part and the parts are added in order. Taking a
    // few segments at a time bounds the memory that the parts hold.
    for wave in segments.chunks(8 * parallel::threads()) {
        let mut parts = Vec::with_capacity(wave.len());
        for segment in wave {
            parts.push(Buffer::<f32>::unwritten(2 * heads.key_value * segment.path.len() * width)?);
        }
        parallel::for_each(
            split(wave, &mut gradient[wave[0].rows.start * row_width..], row_width).zip(&mut parts),
            #[inline(always)]
            |((segment, rows), part)| {
                for (head, part) in part.chunks_mut(2 * segment.path.len() * width).enumerate() {
                    head_backward((fused, output_gradient), segment, (heads, head), (rows, part));
                }
            },
        );
        parallel::for_each(
            gradient.chunks_mut(band * row_width).zip((0..).step_by(band)),
            #[inline(always)]
            |(rows, first)| {
                for (segment, part) in wave.iter().zip(&parts) {
                    add_part((rows, first), segment, part, heads);
                }
            },
        );
    }
    Ok(gradient)
}

/// Adds a segment's `part` to the keys and values among these `rows`, which begin with the `first`.
#[inline(always)]
fn add_part((rows, first): (&mut [f32], usize), segment: &Segment, part: &[f32], heads: Heads) {
    let (row_width, width) = (heads.query_width() + 2 * heads.key_width(), padded(heads.size));
    let own = first..first + rows.len() / row_width;
    for (head, part) in part.chunks(2 * segment.path.len() * width).enumerate() {
        let (key, value) = key_value_columns(heads, head);
        let (keys, values) = part.split_at(part.len() / 2);
        for (index, row) in segment.path.iter().enumerate().filter(|(_, row)| own.contains(row)) {
            let row = &mut rows[(row - first) * row_width..];
            simd::add(&mut row[key..][..heads.size], &keys[index * width..]);
            simd::add(&mut row[value..][..heads.size], &values[index * width..]);
        }
    }
}

/// Writes the queries' gradients into the segment's `rows`. Those of the keys along its path go into
/// the first half of `part`, and those of the values into the second.
#[inline(always)]
fn head_backward(
    (fused, output_gradient): (&Matrix<f32>, &Matrix<f32>),
    segment: &Segment,
    (heads, head): (Heads, usize),
    (rows, part): (&mut [f32], &mut [f32]),
) {
    let (width, scale) = (padded(heads.size), score_scale(heads));
    // Going back, values meet the gradient in dot products and keys are mixed: the roles swap.
    let mut storage = Scratch::zeros(storage_len(heads, segment.path.len()));
    let mut swapped = Scratch::zeros(storage.len());
    let (key, value) = key_value_columns(heads, head);
    for (index, &row) in segment.path.iter().enumerate() {
        let (key, value) =
            (&fused.row(row)[key..][..heads.size], &fused.row(row)[value..][..heads.size]);
        store(&mut storage, index, key, value);
        store(&mut swapped, index, value, key);
    }
    part.fill(0.0);
    let (key_gradients, value_gradients) = part.split_at_mut(part.len() / 2);
    let outputs = rows.chunks_mut(QUERY_TOKENS * fused.width);
    for ((block, len), output) in query_blocks(segment).zip(outputs) {
        let swapped = HeadKv { storage: &swapped, len };
        let queries = stack(fused, block.clone(), heads, head, scale);
        let incoming = stack(output_gradient, block, heads, head, 1.0);
        let (weights, columns) = weights(&queries, HeadKv { storage: &storage, len }, heads);
        let mut slopes = Scratch::zeros(weights.len());
        swapped.add_dots(Strided::new(&incoming, width), &mut slopes, columns);
        for (slopes, weights) in slopes.chunks_mut(columns).zip(weights.chunks(columns)) {
            let mean = simd::dot(slopes, weights);
            for (slope, weight) in slopes.iter_mut().zip(weights) {
                *slope = weight * (*slope - mean);
            }
        }
        let weights = Strided::new(&weights, columns).columns(0, len);
        let slopes = Strided::new(&slopes, columns).columns(0, len);
        add_mixtures(value_gradients, weights.transposed(), &incoming, width);
        add_mixtures(key_gradients, slopes.transposed(), &queries, width);
        let mut query_gradients = Scratch::zeros(queries.len());
        add_mixtures(&mut query_gradients, slopes, swapped.rows(), width);
        for gradient in query_gradients.iter_mut() {
            *gradient *= scale;
        }
        unstack(&query_gradients, output, fused.width, heads, head);
    }
}
