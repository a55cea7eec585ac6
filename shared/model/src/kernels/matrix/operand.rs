//! Brings one side of a product into the shape that the innermost loop reads.
//!
//! That loop takes *units*: an f32, or two bf16 that follow each other in the direction of the sum.

use super::product::{Aligned, BLOCK_ROWS_MAX};
use crate::kernels::buffer::{Element, convert};
use crate::kernels::panel::Strided;
use crate::kernels::simd::{self, LANES};
use std::ops::Range;

/// A row-major matrix, seen as *lines* that are each summed over: its rows, or else its columns.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a, E> {
    values: &'a [E],
    width: usize,
    lines_are_rows: bool,
}

/// A run of the terms of each sum.
#[derive(Clone)]
pub(super) struct Terms {
    pub range: Range<usize>,
    pub in_pairs: bool,
}

impl Terms {
    /// How many units hold them, with zeros up to a whole square.
    pub fn units(&self) -> usize {
        self.range.len().div_ceil(self.per_unit()).next_multiple_of(LANES)
    }

    fn per_unit(&self) -> usize {
        1 + usize::from(self.in_pairs)
    }

    /// Those in the `LANES` units from this one on.
    fn square(&self, unit: usize) -> Self {
        let start = self.range.start + unit * self.per_unit();
        Self { range: start..self.range.end.min(start + LANES * self.per_unit()), ..*self }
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

    /// These `lines` as a left operand, with zeros up to a whole square. They are read in place if
    /// they can be, and else from `copy`.
    #[inline(always)]
    pub fn factors<'b>(
        &self,
        lines: &Range<usize>,
        terms: &Terms,
        copy: &'b mut Vec<f32>,
    ) -> Strided<'b>
    where
        'a: 'b,
    {
        let (first, rows, units) =
            (lines.start, lines.len().next_multiple_of(LANES), terms.units());
        if let Some(in_place) = self.in_place(&(first..first + rows), terms) {
            return in_place;
        }
        copy.resize(rows * units, 0.0);
        if self.lines_are_rows {
            self.copy_rows(first, terms, copy);
            return Strided::new(copy, units);
        }
        let mut strips = Aligned([0.0; LANES * BLOCK_ROWS_MAX]);
        for unit in (0..units).step_by(LANES) {
            let strips = &mut strips.0[..rows * LANES];
            self.copy_columns(first, &terms.square(unit), strips);
            for (square, lines) in strips.chunks(LANES * LANES).zip(copy.chunks_mut(LANES * units))
            {
                simd::transpose((square, LANES), (&mut lines[unit..], units));
            }
        }
        Strided::new(copy, units)
    }

    /// Fills whole strips with the lines from `first` on, side by side.
    #[inline(always)]
    pub fn write_strips(&self, first: usize, terms: &Terms, output: &mut [f32]) {
        if !self.lines_are_rows {
            return self.copy_columns(first, terms, output);
        }
        for (at, strip) in output.chunks_mut(LANES * terms.units()).enumerate() {
            let (first, mut copy) = (first + at * LANES, Vec::new());
            let lines = self.factors(&(first..first + LANES), terms, &mut copy);
            for (at, square) in strip.chunks_mut(LANES * LANES).enumerate() {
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
        let (output, units) = (output.as_chunks_mut::<LANES>().0, terms.units());
        let row = |term: usize| match term < terms.range.end {
            true => &self.values[term * self.width..][first..self.width],
            false => &[],
        };
        for (unit, term) in (terms.range.start..).step_by(terms.per_unit()).take(units).enumerate()
        {
            let (own, next) = (row(term), row(term + 1));
            for (at, strip) in output.chunks_mut(units).enumerate() {
                let mut values = lanes(own, at * LANES);
                if terms.in_pairs {
                    // A bf16 is the upper half of its f32.
                    for (value, next) in values.iter_mut().zip(lanes(next, at * LANES)) {
                        *value = f32::from_bits(value.to_bits() >> 16 | next.to_bits());
                    }
                }
                strip[unit] = values;
            }
        }
    }
}

/// A row's values from the column `first` on, with zeros past its end.
#[inline(always)]
fn lanes<E: Element>(row: &[E], first: usize) -> [f32; LANES] {
    let values = row.get(first..).unwrap_or_default();
    match values.first_chunk::<LANES>() {
        Some(whole) => std::array::from_fn(|lane| whole[lane].widen()),
        None => last_lanes(values),
    }
}

#[cold]
fn last_lanes<E: Element>(values: &[E]) -> [f32; LANES] {
    std::array::from_fn(|lane| values.get(lane).map_or(0.0, |value| value.widen()))
}
