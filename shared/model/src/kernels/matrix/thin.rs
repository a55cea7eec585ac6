//! Projections of a few rows, as in decoding, on x86.
//!
//! libtorch repacks the whole weight matrix for each product, which costs about as much as
//! multiplying a few dozen rows by it. Here both operands are read where they lie, as dot
//! products, and the next weights arrive from memory while the current ones are in use.

use std::arch::x86_64::*;
use std::ops::Range;
use std::sync::LazyLock;

use tch::Kind;

use super::Matrix;
use crate::kernels::buffer::Element;
use crate::kernels::parallel;
use crate::kernels::simd::Vectors;

/// Every tile reads the whole input again, so it has to stay in the second-level cache.
const INPUT_BYTES_MAX: usize = 400 << 10;
/// Weight rows in a tile.
const COLUMNS: usize = 4;
/// Input values that every instruction set takes in whole steps.
const STEP_BYTES: usize = 64;
/// How far the prefetch runs beyond the weights of the next tile.
const LEAD_BYTES: usize = 2 << 10;

/// Whether the CPU has AMX matrix units. libtorch uses them, and then beats these kernels.
static HAS_AMX: LazyLock<bool> = LazyLock::new(|| __cpuid_count(7, 0).edx & (1 << 22) != 0);

/// Sets `output` to `input` · `weight`ᵀ, or returns false if libtorch should.
pub(super) fn project<E: Element>(input: &Matrix<E>, weight: &[E], output: &mut Matrix<E>) -> bool {
    let suits = size_of_val(&**input) <= INPUT_BYTES_MAX
        && (input.width * size_of::<E>()).is_multiple_of(STEP_BYTES)
        && output.width.is_multiple_of(COLUMNS);
    let Some(kernel) = kernel::<E>().filter(|_| suits) else { return false };
    assert!(output.rows == input.rows && weight.len() == output.width * input.width);
    let columns = output.width;
    let product = Product { input, weight, columns, output: output.as_mut_ptr() };
    let share = columns.div_ceil(4 * parallel::threads()).next_multiple_of(COLUMNS);
    parallel::for_each((0..columns).step_by(share), |first| {
        // SAFETY: the CPU has the kernel's features, the shapes were checked above, and no two
        // jobs have a column in common.
        unsafe { kernel(&product, first..columns.min(first + share)) }
    });
    true
}

type Kernel<E> = unsafe fn(&Product<E>, Range<usize>);

fn kernel<E: Element>() -> Option<Kernel<E>> {
    match (E::KIND, Vectors::detect()) {
        (Kind::BFloat16, Vectors::Avx512) if crate::kernels::has_native_bf16() && !*HAS_AMX => {
            Some(avx512_bf16)
        }
        (Kind::Float, Vectors::Avx512) => Some(avx512),
        (Kind::Float, Vectors::Avx2) => Some(avx2),
        _ => None,
    }
}

// Each kernel runs as many input rows at a time as leave its sums in registers.

#[target_feature(enable = "avx512bf16,avx512dq,avx512vl")]
unsafe fn avx512_bf16<E: Element>(product: &Product<E>, columns: Range<usize>) {
    // SAFETY: passed on from the caller.
    unsafe { product.fill::<Avx512<true>, 6>(columns) }
}

#[target_feature(enable = "avx512dq,avx512vl")]
unsafe fn avx512<E: Element>(product: &Product<E>, columns: Range<usize>) {
    // SAFETY: passed on from the caller.
    unsafe { product.fill::<Avx512<false>, 6>(columns) }
}

#[target_feature(enable = "avx2,fma")]
unsafe fn avx2<E: Element>(product: &Product<E>, columns: Range<usize>) {
    // SAFETY: passed on from the caller.
    unsafe { product.fill::<Avx2, 3>(columns) }
}

/// The next address to prefetch, and how far it moves with each step of a tile.
struct Ahead {
    address: *const u8,
    pace: usize,
}

struct Product<'a, E> {
    input: &'a Matrix<E>,
    weight: &'a [E],
    columns: usize,
    output: *mut E,
}

// SAFETY: threads write to different columns of `output`, and only read the rest.
unsafe impl<E: Element> Sync for Product<'_, E> {}

impl<E: Element> Product<'_, E> {
    /// # Safety
    /// The CPU has `V`'s features, `V` reads `E`, and `columns` are whole tiles of the output that
    /// no other thread touches.
    #[inline(always)]
    unsafe fn fill<V: Vector, const ROWS: usize>(&self, columns: Range<usize>) {
        let stride = self.input.width * size_of::<E>();
        let run = stride.div_ceil(stride.div_ceil(V::RUN_BYTES_MAX)).next_multiple_of(STEP_BYTES);
        // The weights are one stream, and each tile of a column fetches an equal share of it.
        let pace = (COLUMNS * size_of::<V>()).div_ceil(self.input.rows.div_ceil(ROWS).max(1));
        for column in columns.step_by(COLUMNS) {
            let next = self.weight.as_ptr().wrapping_add((column + COLUMNS) * self.input.width);
            let mut ahead = Ahead { address: next.cast::<u8>().wrapping_add(LEAD_BYTES), pace };
            for start in (0..stride).step_by(run) {
                for row in (0..self.input.rows).step_by(ROWS) {
                    let (at, bytes) = ((row, column), start..stride.min(start + run));
                    // SAFETY: passed on from the caller; no tile passes the last row.
                    unsafe {
                        match (self.input.rows - row).min(ROWS) {
                            1 => self.tile::<V, 1>(at, bytes, &mut ahead),
                            2 => self.tile::<V, 2>(at, bytes, &mut ahead),
                            3 => self.tile::<V, 3>(at, bytes, &mut ahead),
                            4 => self.tile::<V, 4>(at, bytes, &mut ahead),
                            5 => self.tile::<V, 5>(at, bytes, &mut ahead),
                            _ => self.tile::<V, ROWS>(at, bytes, &mut ahead),
                        }
                    }
                }
            }
        }
    }

    /// Computes `ROWS` x `COLUMNS` outputs over these `bytes` of each row. The first run of bytes
    /// sets them, and later ones add to them.
    ///
    /// # Safety
    /// As for `fill`, and the tile lies within the output.
    #[inline(always)]
    unsafe fn tile<V: Vector, const ROWS: usize>(
        &self,
        (row, column): (usize, usize),
        bytes: Range<usize>,
        ahead: &mut Ahead,
    ) {
        let stride = self.input.width * size_of::<E>();
        let start = |values: &[E], row: usize| {
            values.as_ptr().cast::<u8>().wrapping_add(row.wrapping_mul(stride))
        };
        let inputs: [_; ROWS] = std::array::from_fn(|i| start(self.input, row + i));
        let weights: [_; COLUMNS] = std::array::from_fn(|j| start(self.weight, column + j));
        // SAFETY: every load lies within a row of the tile, as rows are whole vectors long. A
        // prefetch may name any address.
        unsafe {
            let mut sums = [[V::zero(); COLUMNS]; ROWS];
            for offset in bytes.clone().step_by(size_of::<V>()) {
                _mm_prefetch::<_MM_HINT_T1>(ahead.address.cast());
                ahead.address = ahead.address.wrapping_add(ahead.pace);
                let mut values = [V::zero(); ROWS];
                for i in 0..ROWS {
                    values[i] = inputs[i].add(offset).cast::<V>().read_unaligned();
                }
                for j in 0..COLUMNS {
                    let weight = weights[j].add(offset).cast::<V>().read_unaligned();
                    for i in 0..ROWS {
                        sums[i][j] = sums[i][j].add_products(values[i], weight);
                    }
                }
            }
            for (i, [a, b, c, d]) in sums.into_iter().enumerate() {
                let pairs =
                    (_mm256_hadd_ps(a.halve(), b.halve()), _mm256_hadd_ps(c.halve(), d.halve()));
                let halves = _mm256_hadd_ps(pairs.0, pairs.1);
                let totals =
                    _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves));
                let totals = std::mem::transmute::<__m128, [f32; COLUMNS]>(totals);
                let output = self.output.add((row + i) * self.columns + column);
                let output = output.cast::<[E; COLUMNS]>();
                let totals = match bytes.start {
                    0 => totals,
                    _ => std::array::from_fn(|j| (*output)[j].widen() + totals[j]),
                };
                output.write(totals.map(E::narrow));
            }
        }
    }
}

/// A register of operands or of f32 sums. The methods need the type's CPU features.
trait Vector: Copy {
    /// Longer rows are taken in several runs, so that a tile's weights stay in the nearest cache.
    const RUN_BYTES_MAX: usize = usize::MAX;

    unsafe fn zero() -> Self;
    unsafe fn add_products(self, a: Self, b: Self) -> Self;
    /// Eight sums with the same total.
    unsafe fn halve(self) -> __m256;
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Avx2(__m256);

impl Vector for Avx2 {
    const RUN_BYTES_MAX: usize = 2560;

    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: the caller has the features.
        Self(unsafe { _mm256_setzero_ps() })
    }

    #[inline(always)]
    unsafe fn add_products(self, a: Self, b: Self) -> Self {
        // SAFETY: the caller has the features.
        Self(unsafe { _mm256_fmadd_ps(a.0, b.0, self.0) })
    }

    #[inline(always)]
    unsafe fn halve(self) -> __m256 {
        self.0
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Avx512<const BF16: bool>(__m512);

impl<const BF16: bool> Vector for Avx512<BF16> {
    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: the caller has the features.
        Self(unsafe { _mm512_setzero_ps() })
    }

    #[inline(always)]
    unsafe fn add_products(self, a: Self, b: Self) -> Self {
        // SAFETY: the caller has the features, and any bits are valid in either register type.
        Self(unsafe {
            if BF16 {
                let [a, b] = std::mem::transmute::<[Self; 2], [__m512bh; 2]>([a, b]);
                _mm512_dpbf16_ps(self.0, a, b)
            } else {
                _mm512_fmadd_ps(a.0, b.0, self.0)
            }
        })
    }

    #[inline(always)]
    unsafe fn halve(self) -> __m256 {
        // SAFETY: the caller has the features.
        unsafe {
            _mm256_add_ps(_mm512_castps512_ps256(self.0), _mm512_extractf32x8_ps::<1>(self.0))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::buffer::Bf16;

    /// Small integers, whose products and sums every type holds exactly.
    fn matrix<E: Element>(rows: usize, width: usize, salt: usize) -> Matrix<E> {
        let mut matrix = Matrix::zeros(rows, width).unwrap();
        for (index, value) in matrix.iter_mut().enumerate() {
            *value = E::narrow(((index + salt).pow(2) % 101 % 3) as f32 - 1.0);
        }
        matrix
    }

    fn check<E: Element>(kernel: Kernel<E>) {
        // The wider rows take several runs. bf16 could not hold their sums exactly.
        let widths = if E::KIND == Kind::Float { &[96, 1424][..] } else { &[96] };
        for (rows, &width) in (1..=14).flat_map(|rows| widths.iter().map(move |w| (rows, w))) {
            let (input, weight) = (matrix::<E>(rows, width, 1), matrix::<E>(12, width, 7));
            let mut output = Matrix::<E>::zeros(rows, 12).unwrap();
            let product = Product {
                input: &input,
                weight: &weight,
                columns: 12,
                output: output.as_mut_ptr(),
            };
            // SAFETY: the callers check the features, and the shapes are whole tiles.
            unsafe { kernel(&product, 0..12) };
            for (index, found) in output.iter().enumerate() {
                let pairs = input.row(index / 12).iter().zip(weight.row(index % 12));
                assert_eq!(found.widen(), pairs.map(|(a, b)| a.widen() * b.widen()).sum::<f32>());
            }
        }
    }

    #[test]
    fn every_kernel_that_this_cpu_can_run_gives_the_exact_product() {
        kernel::<f32>().into_iter().for_each(check);
        kernel::<Bf16>().into_iter().for_each(check);
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            check::<f32>(avx2);
        }
    }
}
