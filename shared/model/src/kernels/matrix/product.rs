//! The three products of a projection: its output, and the gradients of its input and its weight.
//!
//! One operand is packed into strips, and the other is read row by row. Going forward the input is
//! packed and the weights are read where they lie, so decoding and training run the same loop.

use super::Matrix;
use super::operand::{Operand, Terms};
use super::packed::{BLOCK_LINES, Packed, passes};
use crate::Result;
use crate::kernels::buffer::{Element, convert};
use crate::kernels::scratch::{Aligned, Scratch};
use crate::kernels::simd::{self, LANES};
use crate::kernels::{panel, parallel};
use std::marker::PhantomData;

const BLOCK_ROWS_MAX: usize = 96;
/// The units of a gradient's sums that are packed at a time. More mean fewer visits to the totals, and
/// more passes over the left operand, which for a weight's gradient is copied in each.
const GRADIENT_UNITS: usize = 256;

impl<E: Element> Matrix<E> {
    /// `self` · `weight`ᵀ: a projection's forward pass. The weight may be narrower than `E`.
    pub fn project<W: Element>(&self, weight: &[W]) -> Result<Self> {
        let mut output = Self::unwritten(self.rows, weight.len() / self.width)?;
        let (tokens, width, target) = (output.rows, output.width, Target::new(&mut output));
        let terms = Terms { range: 0..self.width, in_pairs: in_pairs::<E, W>() };
        let (passes, rows) = (passes(tokens, &terms, parallel::threads()), block_rows(width));
        // A thread's share is then whole passes: it packs and writes tokens of its own.
        let jobs =
            passes.iter().flat_map(|pass| (0..width).step_by(rows).map(move |at| (pass, at)));
        parallel::for_each_with(
            jobs,
            #[inline(always)]
            |(packed, copy): &mut (Packed, Scratch), (pass, first)| {
                packed.hold(Operand::rows(self, self.width), pass, &terms);
                let features = first..width.min(first + rows);
                let factors = Operand::rows(weight, self.width).whole_rows(&features, &terms, copy);
                let mut band = Aligned([0.0; LANES * BLOCK_ROWS_MAX]);
                for first_token in pass.clone().step_by(BLOCK_LINES) {
                    let block = first_token..pass.end.min(first_token + BLOCK_LINES);
                    let mut sums = Aligned([0.0; BLOCK_ROWS_MAX * BLOCK_LINES]);
                    packed.add((&mut sums.0, BLOCK_LINES), factors, &block);
                    for token in block.step_by(LANES) {
                        let squares =
                            sums.0[..factors.rows * BLOCK_LINES].chunks(LANES * BLOCK_LINES);
                        for (at, rows) in squares.enumerate() {
                            simd::transpose(
                                (&rows[token - first_token..], BLOCK_LINES),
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
    pub fn project_back<W: Element>(&self, weight: &[W]) -> Result<Matrix<f32>> {
        let mut output = Matrix::unwritten(self.rows, weight.len() / self.width)?;
        let operands = (Operand::rows(self, self.width), Operand::columns(weight, output.width));
        accumulate(operands, &mut output, Start::Zero);
        Ok(output)
    }

    /// `totals` += `self`ᵀ · `input`: the gradient of a projection's weight.
    pub fn add_outer_products(&self, input: &Self, totals: &mut [f32]) {
        let operands = (Operand::columns(self, self.width), Operand::columns(input, input.width));
        accumulate(operands, totals, Start::Totals);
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

/// What the sums begin with.
#[derive(PartialEq)]
enum Start {
    Totals,
    /// Each job clears its own rows, which brings them into its cache.
    Zero,
}

/// Adds the product to `totals`, which has a row for each line of `left`.
fn accumulate<A: Element, B: Element>(
    (left, right): (Operand<A>, Operand<B>),
    totals: &mut [f32],
    from: Start,
) {
    assert!(totals.len() == left.lines() * right.lines() && left.terms() == right.terms());
    let (in_pairs, width, rows) = (in_pairs::<A, B>(), right.lines(), block_rows(left.lines()));
    let runs = left.terms().div_ceil(GRADIENT_UNITS << u8::from(in_pairs)).max(1);
    let run = left.terms().div_ceil(runs).next_multiple_of(2 * LANES).max(1);
    let mut packed = Packed::default();
    for start in (0..left.terms()).step_by(run) {
        let terms = Terms { range: start..left.terms().min(start + run), in_pairs };
        for pass in passes(width, &terms, 1) {
            packed.fill(right, &pass, &terms);
            parallel::for_each_with(
                totals.chunks_mut(rows * width).enumerate(),
                #[inline(always)]
                |copy: &mut Scratch, (job, totals)| {
                    if from == Start::Zero && (start, pass.start) == (0, 0) {
                        totals.fill(0.0);
                    }
                    let lines = job * rows..job * rows + totals.len() / width;
                    let parts = left.factors(&lines, &terms, copy);
                    for (totals, factors) in totals.chunks_mut(parts[0].rows * width).zip(parts) {
                        packed.add_to_rows((totals, width), factors);
                    }
                },
            );
        }
    }
}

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
        gradient.add_outer_products(&input, &mut totals);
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
            assert_eq!(back.row(t)[i], (0..outputs).map(|o| g(t, o) * w(o, i)).sum::<f32>());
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
