//! Brings one side of a product into the shape that the innermost loop reads.
//!
//! That loop takes *units*: an f32, or two bf16 that follow each other in the direction of the sum.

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
        self.range.len().div_ceil(1 + usize::from(self.in_pairs)).next_multiple_of(LANES)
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
    pub fn in_place(&self, lines: &Range<usize>, terms: &Terms) -> Option<Strided<'a>> {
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

    /// Writes the `LANES` lines from `first` on into zeros, one line after another.
    #[inline(always)]
    pub fn write_lines(&self, first: usize, terms: &Terms, output: &mut [f32]) {
        if self.lines_are_rows {
            return self.copy_rows(first, terms, output);
        }
        let mut strip = vec![0.0; output.len()];
        self.copy_columns(first, terms, &mut strip);
        for (at, square) in strip.chunks(LANES * LANES).enumerate() {
            simd::transpose((square, LANES), (&mut output[at * LANES..], terms.units()));
        }
    }

    /// Writes the `LANES` lines from `first` on into zeros, side by side.
    #[inline(always)]
    pub fn write_strip(&self, first: usize, terms: &Terms, output: &mut [f32]) {
        if !self.lines_are_rows {
            return self.copy_columns(first, terms, output);
        }
        let mut copy = Vec::new();
        let lines = self.in_place(&(first..first + LANES), terms).unwrap_or_else(
            #[inline(always)]
            || {
                copy.resize(output.len(), 0.0);
                self.copy_rows(first, terms, &mut copy);
                Strided::new(&copy, terms.units())
            },
        );
        for (at, square) in output.chunks_mut(LANES * LANES).enumerate() {
            simd::transpose((&lines.values[at * LANES..], lines.row_step), (square, LANES));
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

    #[inline(always)]
    fn copy_columns(&self, first: usize, terms: &Terms, output: &mut [f32]) {
        let starts = terms.range.clone().step_by(1 + usize::from(terms.in_pairs));
        for (term, units) in starts.zip(output.as_chunks_mut::<LANES>().0) {
            *units = self.lanes(term, first);
            if terms.in_pairs {
                let is_last = term + 1 == terms.range.end;
                let next = if is_last { [0.0; LANES] } else { self.lanes(term + 1, first) };
                // A bf16 is the upper half of its f32.
                for (unit, next) in units.iter_mut().zip(next) {
                    *unit = f32::from_bits(unit.to_bits() >> 16 | next.to_bits());
                }
            }
        }
    }

    /// A row's values from the column `first` on, with zeros past its end.
    #[inline(always)]
    fn lanes(&self, row: usize, first: usize) -> [f32; LANES] {
        let (values, mut lanes) =
            (&self.values[row * self.width..][first..self.width], [0.0; LANES]);
        match values.first_chunk::<LANES>() {
            Some(whole) => (0..LANES).for_each(|lane| lanes[lane] = whole[lane].widen()),
            None => convert(values, &mut lanes),
        }
        lanes
    }
}
