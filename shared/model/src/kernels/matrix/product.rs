//! The three products of a projection: its output, and the gradients of its input and its weight.
//!
//! One operand is packed into strips, and the other is read row by row. Going forward the input is
//! packed and the weights are read where they lie, so decoding and training run the same loop.

use super::Matrix;
use super::operand::{Operand, Terms};
use crate::Result;
use crate::kernels::buffer::{Buffer, Element, convert};
use crate::kernels::panel::{self, Strided, Strips};
use crate::kernels::parallel;
use crate::kernels::simd::{self, LANES};
use std::marker::PhantomData;
use std::ops::Range;

/// The strips whose sums are in work together.
const BLOCK_STRIPS: usize = 4;
const BLOCK_COLUMNS: usize = BLOCK_STRIPS * LANES;
pub(super) const BLOCK_ROWS_MAX: usize = 96;
/// Every block of rows reads the strips again, so they have to stay in the second-level cache.
const STRIP_BYTES_MAX: usize = 600 << 10;
/// The units of a gradient's sums that are packed at a time. More mean fewer visits to the totals, and
/// more passes over the left operand, which for a weight's gradient is transposed in each.
const GRADIENT_UNITS: usize = 256;

impl<E: Element> Matrix<E> {
    /// `self` · `weight`ᵀ: a projection's forward pass. The weight may be narrower than `E`.
    pub fn project<W: Element>(&self, weight: &[W]) -> Result<Self> {
        let mut output = Self::unwritten(self.rows, weight.len() / self.width)?;
        let (tokens, width, target) = (output.rows, output.width, Target::new(&mut output));
        let terms = Terms { range: 0..self.width, in_pairs: in_pairs::<E, W>() };
        let packed = Packed::new(Operand::rows(self, self.width), terms)?;
        let (passes, rows) = (packed.passes(), block_rows(width));
        let jobs = width.div_ceil(rows);
        parallel::for_each(
            0..passes.len() * jobs,
            #[inline(always)]
            |job| {
                let first = job % jobs * rows;
                let (features, mut copy) = (first..width.min(first + rows), Vec::new());
                let factors =
                    Operand::rows(weight, self.width).factors(&features, &packed.terms, &mut copy);
                let mut band = Aligned([0.0; LANES * BLOCK_ROWS_MAX]);
                for block in passes[job / jobs].clone() {
                    let mut sums = Aligned([0.0; BLOCK_ROWS_MAX * BLOCK_COLUMNS]);
                    packed.add((&mut sums.0, BLOCK_COLUMNS), factors, block);
                    let first_token = block * BLOCK_COLUMNS;
                    for token in (first_token..tokens).step_by(LANES).take(BLOCK_STRIPS) {
                        let squares =
                            sums.0[..factors.rows * BLOCK_COLUMNS].chunks(LANES * BLOCK_COLUMNS);
                        for (at, rows) in squares.enumerate() {
                            simd::transpose(
                                (&rows[token - first_token..], BLOCK_COLUMNS),
                                (&mut band.0[at * LANES..], BLOCK_ROWS_MAX),
                            );
                        }
                        for (token, row) in (token..tokens).zip(band.0.chunks(BLOCK_ROWS_MAX)) {
                            // SAFETY: no other job has this token and these features.
                            let part =
                                unsafe { target.part(token * width + first, features.len()) };
                            convert(row, part);
                        }
                    }
                }
            },
        );
        Ok(output)
    }

    /// `self` · `weight`: the gradient of a projection's input, from that of its output.
    pub fn project_back<W: Element>(&self, weight: &[W]) -> Result<Self> {
        let mut output = Matrix::<f32>::zeros(self.rows, weight.len() / self.width)?;
        accumulate(
            (Operand::rows(self, self.width), Operand::columns(weight, output.width)),
            &mut output,
        )?;
        output.converted()
    }

    /// `totals` += `self`ᵀ · `input`: the gradient of a projection's weight.
    pub fn add_outer_products(&self, input: &Self, totals: &mut [f32]) -> Result<()> {
        accumulate(
            (Operand::columns(self, self.width), Operand::columns(input, input.width)),
            totals,
        )
    }
}

fn in_pairs<A, B>() -> bool {
    size_of::<A>() == 2 && size_of::<B>() == 2 && panel::has_pairs()
}

/// How many of so many `lines` one job takes.
fn block_rows(lines: usize) -> usize {
    let is_plenty = lines >= 4 * parallel::threads() * BLOCK_ROWS_MAX;
    if is_plenty { BLOCK_ROWS_MAX } else { BLOCK_ROWS_MAX / 2 }
}

/// Adds the product to `totals`, which has a row for each line of `left`.
fn accumulate<A: Element, B: Element>(
    (left, right): (Operand<A>, Operand<B>),
    totals: &mut [f32],
) -> Result<()> {
    assert!(totals.len() == left.lines() * right.lines() && left.terms() == right.terms());
    let (in_pairs, width, rows) = (in_pairs::<A, B>(), right.lines(), block_rows(left.lines()));
    let runs = left.terms().div_ceil(GRADIENT_UNITS << u8::from(in_pairs)).max(1);
    let run = left.terms().div_ceil(runs).next_multiple_of(2 * LANES).max(1);
    for start in (0..left.terms()).step_by(run) {
        let packed =
            Packed::new(right, Terms { range: start..left.terms().min(start + run), in_pairs })?;
        for blocks in packed.passes() {
            parallel::for_each(
                totals.chunks_mut(rows * width).enumerate(),
                #[inline(always)]
                |(job, totals)| {
                    let (lines, mut copy) =
                        (job * rows..job * rows + totals.len() / width, Vec::new());
                    let factors = left.factors(&lines, &packed.terms, &mut copy);
                    for block in blocks.clone() {
                        let first = block * BLOCK_COLUMNS;
                        let columns = first..width.min(first + BLOCK_COLUMNS);
                        if factors.rows == lines.len() && columns.len().is_multiple_of(LANES) {
                            packed.add((&mut totals[first..], width), factors, block);
                            continue;
                        }
                        // The loop writes whole squares, which at an edge the totals have no room for.
                        let mut sums = Aligned([0.0; BLOCK_ROWS_MAX * BLOCK_COLUMNS]);
                        for (row, sums) in
                            totals.chunks(width).zip(sums.0.chunks_mut(BLOCK_COLUMNS))
                        {
                            convert(&row[columns.clone()], sums);
                        }
                        packed.add((&mut sums.0, BLOCK_COLUMNS), factors, block);
                        for (row, sums) in
                            totals.chunks_mut(width).zip(sums.0.chunks(BLOCK_COLUMNS))
                        {
                            convert(sums, &mut row[columns.clone()]);
                        }
                    }
                },
            );
        }
    }
    Ok(())
}

/// Some terms of all lines of a right operand, in strips.
struct Packed {
    values: Buffer<f32>,
    terms: Terms,
    strips: usize,
}

impl Packed {
    fn new<E: Element>(operand: Operand<E>, terms: Terms) -> Result<Self> {
        let (strips, step) = (operand.lines().div_ceil(LANES), terms.units() * LANES);
        let mut values = Buffer::<f32>::unwritten(strips * step)?;
        parallel::for_each(
            values.chunks_mut(BLOCK_STRIPS * step).enumerate(),
            #[inline(always)]
            |(block, strips)| operand.write_strips(block * BLOCK_COLUMNS, &terms, strips),
        );
        Ok(Self { values, terms, strips })
    }

    /// Nearly equal runs of blocks, each of which stays in the cache.
    fn passes(&self) -> Vec<Range<usize>> {
        let blocks = self.strips.div_ceil(BLOCK_STRIPS);
        let block_bytes = BLOCK_COLUMNS * self.terms.units() * size_of::<f32>();
        let passes = blocks.div_ceil((STRIP_BYTES_MAX / block_bytes).max(1));
        (0..passes).map(|pass| pass * blocks / passes..(pass + 1) * blocks / passes).collect()
    }

    /// Adds the product of `factors` and one block to `sums`.
    #[inline(always)]
    fn add(&self, sums: (&mut [f32], usize), factors: Strided, block: usize) {
        let (strip, strip_step) = (block * BLOCK_STRIPS, self.terms.units() * LANES);
        let (values, count) =
            (&self.values[strip * strip_step..], BLOCK_STRIPS.min(self.strips - strip));
        let add =
            if self.terms.in_pairs { panel::add_product_of_pairs } else { panel::add_product };
        add(sums, factors, Strips { values, count, row_step: LANES, strip_step });
    }
}

#[repr(align(64))]
pub(super) struct Aligned<T>(pub T);

/// An output of which several threads write parts that are no single run.
struct Target<'a, E> {
    start: *mut E,
    len: usize,
    borrow: PhantomData<&'a mut [E]>,
}

// SAFETY: it gives out only what `part`'s callers keep apart.
unsafe impl<E: Send> Sync for Target<'_, E> {}

impl<'a, E> Target<'a, E> {
    fn new(values: &'a mut [E]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other part that is in use overlaps this one.
    #[inline(always)]
    unsafe fn part(&self, first: usize, len: usize) -> &'a mut [E] {
        assert!(first + len <= self.len);
        // SAFETY: it lies within the borrowed slice, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(first), len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::buffer::Bf16;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    fn random<E: Element>(rows: usize, width: usize, mut value: impl FnMut() -> f32) -> Matrix<E> {
        let mut matrix = Matrix::zeros(rows, width).unwrap();
        matrix.fill_with(|| E::narrow(value()));
        matrix
    }

    fn check<E: Element, W: Element>(rng: &mut ChaCha8Rng) {
        let mut size = || [1, 7, 16, 33, 64, 100, 290, 577][rng.random_range(0..8)];
        let (tokens, inputs, outputs) = (size(), size(), size());
        // f32 holds every sum of these exactly.
        let mut small = || rng.random_range(-2..=2) as f32;
        let (input, weight) =
            (random::<E>(tokens, inputs, &mut small), random::<W>(outputs, inputs, &mut small));
        let (gradient, mut totals) =
            (random::<E>(tokens, outputs, &mut small), vec![1.0; weight.len()]);
        let (output, back) =
            (input.project(&weight).unwrap(), gradient.project_back(&weight).unwrap());
        gradient.add_outer_products(&input, &mut totals).unwrap();
        for _ in 0..200 {
            let [t, i, o] =
                [tokens, inputs, outputs].map(|len| rng.random_range(0..2 * len).min(len - 1));
            let (x, w, g) = (
                |t: usize, i: usize| input.row(t)[i].widen(),
                |o: usize, i: usize| weight.row(o)[i].widen(),
                |t: usize, o: usize| gradient.row(t)[o].widen(),
            );
            assert_eq!(
                output.row(t)[o].widen(),
                E::narrow((0..inputs).map(|i| x(t, i) * w(o, i)).sum()).widen()
            );
            assert_eq!(
                back.row(t)[i].widen(),
                E::narrow((0..outputs).map(|o| g(t, o) * w(o, i)).sum()).widen()
            );
            assert_eq!(
                totals[o * inputs + i],
                (0..tokens).map(|t| g(t, o) * x(t, i)).sum::<f32>() + 1.0
            );
        }

        let input = random::<E>(tokens, inputs, || rng.random_range(-1.0..1.0));
        let token = rng.random_range(0..tokens);
        let (together, alone) = (
            input.project(&weight).unwrap(),
            input.pick(&[token]).unwrap().project(&weight).unwrap(),
        );
        assert!(together.row(token).iter().zip(&*alone).all(|(a, b)| a.widen() == b.widen()));
    }

    #[test]
    fn products_of_any_shape_are_exact_and_a_row_is_the_same_in_any_batch() {
        crate::set_threads(2);
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        for _ in 0..40 {
            check::<f32, f32>(&mut rng);
            check::<f32, Bf16>(&mut rng);
            check::<Bf16, Bf16>(&mut rng);
        }
    }
}
