//! Brings one side of a product into the shape that the innermost loop reads.
//!
//! That loop takes *units*: an f32, or two bf16 that follow each other in the direction of the sum.

use crate::kernels::buffer::{Element, convert};
use crate::kernels::panel::Strided;
use crate::kernels::scratch::Scratch;
use crate::kernels::simd::{self, LANES};
use std::ops::Range;

/// How far ahead of a copy its rows are asked for.
const ROWS_AHEAD: usize = 16;

/// A row-major matrix, seen as *lines* that are each summed over: its rows, or else its columns.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a, E> {
    values: &'a [E],
    width: usize,
    lines_are_rows: bool,
}

/// A run of the terms of each sum.
#[derive(Clone, Default)]
pub(super) struct Terms {
    pub range: Range<usize>,
    pub in_pairs: bool,
}

impl Terms {
    /// How many units hold them, with zeros up to a whole square.
    pub fn units(&self) -> usize {
        self.range.len().div_ceil(self.per_unit()).next_multiple_of(LANES)
    }

    /// The values from one strip to the next. A spare unit keeps strips from lying a power of two
    /// apart, where they would displace each other from the cache.
    pub fn strip_step(&self) -> usize {
        (self.units() + 1) * LANES
    }

    fn per_unit(&self) -> usize {
        1 + usize::from(self.in_pairs)
    }

    /// The units of one term of several lines, which in pairs hold the `next` term too.
    #[inline(always)]
    fn join<E: Element>(&self, own: &[E; LANES], next: &[E; LANES]) -> [f32; LANES] {
        let mut units = [0.0; LANES];
        convert(own, &mut units);
        if size_of::<E>() < size_of::<f32>() && self.in_pairs {
            // A bf16 is the upper half of its f32.
            for (unit, next) in units.iter_mut().zip(next) {
                *unit = f32::from_bits(unit.to_bits() >> 16 | next.widen().to_bits());
            }
        }
        units
    }
}

impl<'a, E: Element> Operand<'a, E> {
    pub fn rows(values: &'a [E], width: usize) -> Self {
        Self { values, width, lines_are_rows: true }
    }

    pub fn columns(values: &'a [E], width: usize) -> Self {
        Self { values, width, lines_are_rows: false }
    }

    pub fn lines(&self) -> usize {
        if self.lines_are_rows { self.values.len() / self.width } else { self.width }
    }

    pub fn terms(&self) -> usize {
        if self.lines_are_rows { self.width } else { self.values.len() / self.width }
    }

    /// The units of these `lines`, if the matrix has them as they are needed. Weights do.
    #[inline(always)]
    fn in_place(&self, lines: &Range<usize>, terms: &Terms) -> Option<Strided<'a>> {
        let (unit, size) = (size_of::<f32>(), size_of::<E>());
        let fits = self.lines_are_rows
            && terms.in_pairs == (size < unit)
            && terms.range.len() * size == terms.units() * unit
            && (self.width * size).is_multiple_of(unit);
        let rows =
            self.values.get(lines.start * self.width..lines.end * self.width).filter(|_| fits)?;
        let rows = Strided::new(bytemuck::try_cast_slice(rows).ok()?, self.width * size / unit);
        Some(rows.columns(terms.range.start * size / unit, terms.units()))
    }

    /// These `lines` as a left operand, in parts of whole squares, with zeros where they end short of
    /// one. They are read in place if they can be, and else from `copy`.
    #[inline(always)]
    pub fn factors<'b>(
        &self,
        lines: &Range<usize>,
        terms: &Terms,
        copy: &'b mut Scratch,
    ) -> Vec<Strided<'b>>
    where
        'a: 'b,
    {
        if self.lines_are_rows {
            return vec![self.whole_rows(lines, terms, copy)];
        }
        let strips = copy.unwritten(lines.len().div_ceil(LANES) * terms.strip_step());
        self.copy_columns(lines.start, terms, strips);
        let strips = strips.chunks(terms.strip_step());
        strips
            .map(|strip| Strided::new(strip, LANES).transposed().columns(0, terms.units()))
            .collect()
    }

    /// As [`Self::factors`], where the lines are rows and so make one part.
    #[inline(always)]
    pub fn whole_rows<'b>(
        &self,
        lines: &Range<usize>,
        terms: &Terms,
        copy: &'b mut Scratch,
    ) -> Strided<'b>
    where
        'a: 'b,
    {
        let (first, rows) = (lines.start, lines.len().next_multiple_of(LANES));
        if let Some(in_place) = self.in_place(&(first..first + rows), terms) {
            return in_place;
        }
        let copy = copy.unwritten(rows * terms.units());
        copy.fill(0.0);
        self.copy_rows(first, terms, copy);
        Strided::new(copy, terms.units())
    }

    /// Fills whole strips with the lines from `first` on, side by side.
    #[inline(always)]
    pub fn write_strips(&self, first: usize, terms: &Terms, output: &mut [f32]) {
        if !self.lines_are_rows {
            return self.copy_columns(first, terms, output);
        }
        for (at, strip) in output.chunks_mut(terms.strip_step()).enumerate() {
            let (first, mut copy) = (first + at * LANES, Scratch::default());
            let lines = self.whole_rows(&(first..first + LANES), terms, &mut copy);
            for (at, square) in strip.chunks_exact_mut(LANES * LANES).enumerate() {
                simd::transpose((&lines.values[at * LANES..], lines.row_step), (square, LANES));
            }
        }
    }

    #[inline(always)]
    fn copy_rows(&self, first: usize, terms: &Terms, output: &mut [f32]) {
        let rows = self.values[first * self.width..].chunks(self.width);
        for (row, units) in rows.zip(output.chunks_mut(terms.units())) {
            let row = &row[terms.range.clone()];
            match terms.in_pairs {
                true => bytemuck::cast_slice_mut(units)[..row.len()].copy_from_slice(row),
                false => convert(row, units),
            }
        }
    }

    /// As [`Self::write_strips`]. It reads along the matrix's rows, and so writes to all strips in turn.
    #[inline(always)]
    fn copy_columns(&self, first: usize, terms: &Terms, output: &mut [f32]) {
        let (output, step) = (output.as_chunks_mut::<LANES>().0, terms.strip_step() / LANES);
        let (strips, per_unit) = (output.len() / step, terms.per_unit());
        let columns = first..self.width.min(first + strips * LANES);
        let row = |term: usize| match term < terms.range.end {
            true => &self.values[term * self.width..][columns.clone()],
            false => &[],
        };
        for unit in 0..terms.units() {
            let term = terms.range.start + unit * per_unit;
            // The rows lie too far apart for the hardware to see the next ones coming.
            (0..per_unit).for_each(|at| simd::prefetch(row(term + at + ROWS_AHEAD)));
            let (own, next) = (row(term), row(term + per_unit - 1));
            let whole = own.as_chunks().0.iter().zip(next.as_chunks().0);
            for strip in whole.len()..strips {
                let [own, next] = [own, next].map(|row| padded_lanes(row, strip * LANES));
                output[strip * step + unit] = terms.join(&own, &next);
            }
            for (strip, (own, next)) in whole.enumerate() {
                output[strip * step + unit] = terms.join(own, next);
            }
        }
    }
}

/// A row's values from the column `first` on, with zeros past its end.
#[cold]
fn padded_lanes<E: Element>(row: &[E], first: usize) -> [E; LANES] {
    std::array::from_fn(|lane| row.get(first + lane).copied().unwrap_or(E::zeroed()))
}
