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
const BLOCK_ROWS_MAX: usize = 96;
/// Every block of rows reads the strips again, so they have to stay in the second-level cache.
const STRIP_BYTES_MAX: usize = 600 << 10;
/// The units of a gradient's sums that are packed at a time. More mean fewer additions to the totals,
/// and more passes over the left operand, which for a weight's gradient is transposed in each.
const INPUT_GRADIENT_UNITS: usize = 768;
const WEIGHT_GRADIENT_UNITS: usize = 256;

impl<E: Element> Matrix<E> {
    /// `self` · `weight`ᵀ: a projection's forward pass. The weight may be narrower than `E`.
    pub fn project<W: Element>(&self, weight: &[W]) -> Result<Self> {
        let mut output = Self::zeros(self.rows, weight.len() / self.width)?;
        let (tokens, width, target) = (output.rows, output.width, Target::new(&mut output));
        let terms = Terms { range: 0..self.width, in_pairs: in_pairs::<E, W>() };
        multiply(
            (Operand::rows(weight, self.width), Operand::rows(self, self.width)),
            &terms,
            #[inline(always)]
            |features, first_token, sums| {
                let mut band = [0.0; LANES * BLOCK_ROWS_MAX];
                for token in (first_token..tokens).step_by(LANES).take(BLOCK_STRIPS) {
                    for (at, rows) in sums.chunks(LANES * BLOCK_COLUMNS).enumerate() {
                        simd::transpose(
                            (&rows[token - first_token..], BLOCK_COLUMNS),
                            (&mut band[at * LANES..], BLOCK_ROWS_MAX),
                        );
                    }
                    for (token, row) in (token..tokens).zip(band.chunks(BLOCK_ROWS_MAX)) {
                        // SAFETY: no other block has this token and these features.
                        convert(row, unsafe {
                            target.part(token * width + features.start, features.len())
                        });
                    }
                }
            },
        )?;
        Ok(output)
    }

    /// `self` · `weight`: the gradient of a projection's input, from that of its output.
    pub fn project_back<W: Element>(&self, weight: &[W]) -> Result<Self> {
        let mut output = Matrix::<f32>::zeros(self.rows, weight.len() / self.width)?;
        accumulate(
            (Operand::rows(self, self.width), Operand::columns(weight, output.width)),
            INPUT_GRADIENT_UNITS,
            &mut output,
        )?;
        output.converted()
    }

    /// `totals` += `self`ᵀ · `input`: the gradient of a projection's weight.
    pub fn add_outer_products(&self, input: &Self, totals: &mut [f32]) -> Result<()> {
        accumulate(
            (Operand::columns(self, self.width), Operand::columns(input, input.width)),
            WEIGHT_GRADIENT_UNITS,
            totals,
        )
    }
}

fn in_pairs<A, B>() -> bool {
    size_of::<A>() == 2 && size_of::<B>() == 2 && panel::has_pairs()
}

/// Adds the product, so many `units` at a time, to `totals`, which has a row for each line of `left`.
fn accumulate<A: Element, B: Element>(
    (left, right): (Operand<A>, Operand<B>),
    units: usize,
    totals: &mut [f32],
) -> Result<()> {
    assert_eq!(totals.len(), left.lines() * right.lines());
    let (in_pairs, width, target) = (in_pairs::<A, B>(), right.lines(), Target::new(totals));
    let run = units << u8::from(in_pairs);
    for start in (0..left.terms()).step_by(run) {
        multiply(
            (left, right),
            &Terms { range: start..left.terms().min(start + run), in_pairs },
            #[inline(always)]
            |rows, first, sums| {
                for (row, sums) in rows.zip(sums.chunks(BLOCK_COLUMNS)) {
                    // SAFETY: no other block has this row and these columns.
                    simd::add(
                        unsafe {
                            target.part(row * width + first, BLOCK_COLUMNS.min(width - first))
                        },
                        sums,
                    );
                }
            },
        )?;
    }
    Ok(())
}

/// Sums some `terms` for each line of `left` with each of `right`. `store` gets one block at a time:
/// its lines of `left`, its first of `right`, and a row of `BLOCK_COLUMNS` sums for each of the former.
fn multiply<A: Element, B: Element>(
    (left, right): (Operand<A>, Operand<B>),
    terms: &Terms,
    store: impl Fn(Range<usize>, usize, &[f32]) + Sync,
) -> Result<()> {
    assert_eq!(left.terms(), right.terms());
    let (units, strips) = (terms.units(), right.lines().div_ceil(LANES));
    let strip_step = units * LANES;
    let mut packed = Buffer::<f32>::zeros(strips * strip_step)?;
    parallel::for_each(
        packed.chunks_mut(BLOCK_STRIPS * strip_step).enumerate(),
        #[inline(always)]
        |(block, strips)| {
            for (at, strip) in strips.chunks_mut(strip_step).enumerate() {
                right.write_strip(block * BLOCK_COLUMNS + at * LANES, terms, strip);
            }
        },
    );

    let (blocks, block_bytes) =
        (strips.div_ceil(BLOCK_STRIPS), BLOCK_STRIPS * strip_step * size_of::<f32>());
    let passes = blocks.div_ceil((STRIP_BYTES_MAX / block_bytes).max(1)).max(1);
    let is_plenty = passes * left.lines() >= 4 * parallel::threads() * BLOCK_ROWS_MAX;
    let block_rows = if is_plenty { BLOCK_ROWS_MAX } else { BLOCK_ROWS_MAX / 2 };
    let jobs = left.lines().div_ceil(block_rows);
    parallel::for_each(
        0..passes * jobs,
        #[inline(always)]
        |job| {
            let (pass, first) = (job / jobs, job % jobs * block_rows);
            let lines = first..left.lines().min(first + block_rows);
            let rows = lines.len().next_multiple_of(LANES);
            let mut copy = Vec::new();
            let in_place = left.in_place(&(first..first + rows), terms);
            if in_place.is_none() {
                copy.resize(rows * units, 0.0);
                for (at, output) in copy.chunks_mut(LANES * units).enumerate() {
                    left.write_lines(first + at * LANES, terms, output);
                }
            }
            let factors = in_place.unwrap_or(Strided::new(&copy, units));
            for block in pass * blocks / passes..(pass + 1) * blocks / passes {
                let (strip, mut sums) =
                    (block * BLOCK_STRIPS, Aligned([0.0; BLOCK_ROWS_MAX * BLOCK_COLUMNS]));
                let (values, count) =
                    (&packed[strip * strip_step..], BLOCK_STRIPS.min(strips - strip));
                let add =
                    if terms.in_pairs { panel::add_product_of_pairs } else { panel::add_product };
                add(
                    (&mut sums.0, BLOCK_COLUMNS),
                    factors,
                    Strips { values, count, row_step: LANES, strip_step },
                );
                store(lines.clone(), block * BLOCK_COLUMNS, &sums.0[..rows * BLOCK_COLUMNS]);
            }
        },
    );
    Ok(())
}

#[repr(align(64))]
struct Aligned<T>(T);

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
