//! The right operand of a product, in the strips that the innermost loop reads.

use std::ops::Range;

use super::operand::{Operand, Terms};
use crate::kernels::buffer::{Element, convert};
use crate::kernels::panel::{self, Strided, Strips, Sums};
use crate::kernels::parallel;
use crate::kernels::scratch::Scratch;
use crate::kernels::simd::LANES;

/// The lines whose sums are in work together.
pub(super) const BLOCK_LINES: usize = 4 * LANES;
/// Every row of the left operand reads the strips again, so they have to stay in the second-level cache.
const BYTES_MAX: usize = 600 << 10;

/// Nearly equal runs of an operand's `lines`, each of which stays in the cache when it is packed.
/// Where there are several, their number is a multiple of `shares`, as far as the lines go.
pub(super) fn passes(lines: usize, terms: &Terms, shares: usize) -> Vec<Range<usize>> {
    let blocks = lines.div_ceil(BLOCK_LINES);
    let block_bytes = BLOCK_LINES * terms.units() * size_of::<f32>();
    let count = match blocks.div_ceil((BYTES_MAX / block_bytes).max(1)) {
        count @ ..=1 => count,
        count => count.next_multiple_of(shares).min(blocks),
    };
    let start = |pass: usize| lines.min(pass * blocks / count * BLOCK_LINES);
    (0..count).map(|pass| start(pass)..start(pass + 1)).collect()
}

/// Some terms of some lines of an operand.
#[derive(Default)]
pub(super) struct Packed {
    values: Scratch,
    lines: Range<usize>,
    terms: Terms,
}

impl Packed {
    /// Packs these `lines` on all threads.
    pub fn fill<E: Element>(&mut self, operand: Operand<E>, lines: &Range<usize>, terms: &Terms) {
        let blocks = self.strips(lines, terms).chunks_mut(BLOCK_LINES / LANES * terms.strip_step());
        parallel::for_each(
            blocks.zip(lines.clone().step_by(BLOCK_LINES)),
            #[inline(always)]
            |(strips, first)| operand.write_strips(first, terms, strips),
        );
    }

    /// Packs these `lines` on this thread, unless they are the last that it packed.
    #[inline(always)]
    pub fn hold<E: Element>(&mut self, operand: Operand<E>, lines: &Range<usize>, terms: &Terms) {
        if self.lines != *lines {
            operand.write_strips(lines.start, terms, self.strips(lines, terms));
        }
    }

    fn strips(&mut self, lines: &Range<usize>, terms: &Terms) -> &mut [f32] {
        (self.lines, self.terms) = (lines.clone(), terms.clone());
        self.values.unwritten(lines.len().div_ceil(LANES) * terms.strip_step())
    }

    /// Adds the product of `factors` and some of the `lines` to `sums`.
    #[inline(always)]
    pub fn add(&self, sums: Sums, factors: Strided, lines: &Range<usize>) {
        let (strip_step, count) = (self.terms.strip_step(), lines.len().div_ceil(LANES));
        let values = &self.values[(lines.start - self.lines.start) / LANES * strip_step..];
        let add =
            if self.terms.in_pairs { panel::add_product_of_pairs } else { panel::add_product };
        add(sums, factors, Strips { values, count, row_step: LANES, strip_step });
    }

    /// Adds the product of `factors` and all the lines to their columns in whole rows of `totals`.
    #[inline(always)]
    pub fn add_to_rows(&self, (totals, width): Sums, factors: Strided) {
        let columns = &self.lines;
        if factors.rows * width == totals.len() && columns.len().is_multiple_of(LANES) {
            return self.add((&mut totals[columns.start..], width), factors, columns);
        }
        // The loop writes whole squares, which at an edge the totals have no room for.
        let step = columns.len().next_multiple_of(LANES);
        let mut sums = vec![0.0; factors.rows * step];
        for (row, sums) in totals.chunks(width).zip(sums.chunks_mut(step)) {
            convert(&row[columns.clone()], sums);
        }
        self.add((&mut sums, step), factors, columns);
        for (row, sums) in totals.chunks_mut(width).zip(sums.chunks(step)) {
            convert(sums, &mut row[columns.clone()]);
        }
    }
}
