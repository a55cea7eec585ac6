//! Arithmetic written so that the compiler vectorises it.
//!
//! Reductions keep a fixed number of lanes, so they give the same bits at any vector width.

pub(crate) const LANES: usize = 16;

/// The instruction sets that kernels are compiled for, narrowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg(target_arch = "x86_64")]
pub(crate) enum Vectors {
    /// Whatever the target always has. Other architectures have only this.
    Portable,
    Avx2,
    Avx512,
}

#[cfg(all(test, target_arch = "x86_64"))]
thread_local! {
    /// Lets a test run a narrower CPU's kernels.
    pub(crate) static CEILING: std::cell::Cell<Vectors> = const { std::cell::Cell::new(Vectors::Avx512) };
}

#[cfg(target_arch = "x86_64")]
impl Vectors {
    #[inline(always)]
    pub fn detect() -> Self {
        use std::arch::is_x86_feature_detected as has;
        let found = if has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
            Self::Avx512
        } else if has!("avx2") && has!("fma") {
            Self::Avx2
        } else {
            Self::Portable
        };
        #[cfg(test)]
        let found = found.min(CEILING.get());
        found
    }
}

/// Runs an `#[inline(always)]` closure compiled for the widest vectors that this CPU has.
#[inline(always)]
pub(crate) fn widest<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }

        match Vectors::detect() {
            // SAFETY: the features were just detected.
            Vectors::Avx512 => return unsafe { avx512(work) },
            // SAFETY: the features were just detected.
            Vectors::Avx2 => return unsafe { avx2(work) },
            Vectors::Portable => {}
        }
    }
    work()
}

/// e^x to about one unit in the last place. Below e^-60 it gives 0, which keeps the slow denormal
/// numbers out of later products.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    const LOWEST: f32 = -60.0;
    // Adding this leaves a small number's nearest integer in the sum's low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // ln 2 in two parts, the first short enough that its multiples are exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;

    let bounded = x.clamp(LOWEST, 88.0);
    let shifted = bounded.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let power = shifted - ROUNDER;
    let rest = power.mul_add(-LN_2_LOW, power.mul_add(-LN_2_HIGH, bounded));
    let mut series = 1.0f32 / 5040.0;
    for coefficient in [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, coefficient);
    }
    let two_to_power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < LOWEST { 0.0 } else { series * two_to_power }
}

/// Folds pairs of values with `step` in each lane, and then the lanes with `merge`.
#[inline(always)]
fn reduce(
    (a, b): (&[f32], &[f32]),
    start: f32,
    step: impl Fn(f32, f32, f32) -> f32,
    merge: impl Fn(f32, f32) -> f32,
) -> f32 {
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [start; LANES];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        for lane in 0..LANES {
            lanes[lane] = step(lanes[lane], a[lane], b[lane]);
        }
    }
    // Hiding the lanes stops the compiler from narrowing the loop above to suit the merge below.
    let lanes = std::hint::black_box(lanes);
    let quarters: [f32; 4] = std::array::from_fn(|i| {
        merge(merge(lanes[i], lanes[i + 4]), merge(lanes[i + 8], lanes[i + 12]))
    });
    let mut total = merge(merge(quarters[0], quarters[2]), merge(quarters[1], quarters[3]));
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        total = step(total, a, b);
    }
    total
}

#[inline(always)]
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    reduce((a, b), 0.0, |total, a, b| a.mul_add(b, total), |a, b| a + b)
}

#[inline(always)]
pub(crate) fn sum(values: &[f32]) -> f32 {
    reduce((values, values), 0.0, |total, value, _| total + value, |a, b| a + b)
}

/// The largest value that is not NaN.
#[inline(always)]
pub(crate) fn max(values: &[f32]) -> f32 {
    let larger = |best: f32, value: f32| if value > best { value } else { best };
    reduce((values, values), f32::NEG_INFINITY, |best, value, _| larger(best, value), larger)
}

#[inline(always)]
pub(crate) fn add(totals: &mut [f32], values: &[f32]) {
    for (total, value) in totals.iter_mut().zip(values) {
        *total += value;
    }
}

/// Asks for `values` to be brought near, where the hardware cannot guess that they come next.
#[inline(always)]
pub(crate) fn prefetch<E>(values: &[E]) {
    const LINE_BYTES: usize = 64;
    values.chunks(LINE_BYTES / size_of::<E>()).for_each(|line| prefetch_line(line.as_ptr().cast()));
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch_line(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, which takes any address and changes no value.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
}

/// Transposes a square of `LANES` rows. Each side comes with the distance between its rows.
#[inline(always)]
pub(crate) fn transpose((from, from_step): (&[f32], usize), (to, to_step): (&mut [f32], usize)) {
    let (from, to) =
        (&from[..(LANES - 1) * from_step + LANES], &mut to[..(LANES - 1) * to_step + LANES]);
    #[cfg(target_arch = "x86_64")]
    if Vectors::detect() >= Vectors::Avx2 {
        for (row, column) in [(0, 0), (0, 8), (8, 0), (8, 8)] {
            let (from, to) = (&from[row * from_step + column..], &mut to[column * to_step + row..]);
            // SAFETY: the CPU has AVX, and each quarter lies within the square.
            unsafe { transpose_quarter((from.as_ptr(), from_step), (to.as_mut_ptr(), to_step)) };
        }
        return;
    }
    for (row, column) in (0..LANES * LANES).map(|at| (at / LANES, at % LANES)) {
        to[column * to_step + row] = from[row * from_step + column];
    }
}

/// # Safety
/// The CPU has AVX, and both sides have eight rows of eight values.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn transpose_quarter(
    (from, from_step): (*const f32, usize),
    (to, to_step): (*mut f32, usize),
) {
    use std::arch::x86_64::*;
    // SAFETY: as the caller promises.
    unsafe {
        for column in [0, 4] {
            // Each register takes four values of a row, and those of the row four further down.
            let mut rows = [_mm256_setzero_ps(); 4];
            for (at, row) in rows.iter_mut().enumerate() {
                let start = from.add(at.wrapping_mul(from_step)).add(column);
                *row = _mm256_loadu2_m128(start.add(from_step.wrapping_mul(4)), start);
            }
            let [a, b, c, d] = rows;
            let halves = [
                (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)),
                (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)),
            ];
            for (at, (upper, lower)) in halves.into_iter().enumerate() {
                let row = to.add(to_step.wrapping_mul(column + 2 * at));
                _mm256_storeu_ps(row, _mm256_shuffle_ps::<0x44>(upper, lower));
                _mm256_storeu_ps(row.add(to_step), _mm256_shuffle_ps::<0xee>(upper, lower));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_accurate_over_its_range() {
        for x in (-60_000..88_000).map(|i| i as f32 / 1000.0) {
            let error = f64::from(exp(x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 1.5e-7, "exp({x}) is off by {error}");
        }
        assert_eq!(exp(f32::NEG_INFINITY), 0.0);
        assert!(exp(f32::NAN).is_nan());
    }
}
