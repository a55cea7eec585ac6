//! The small matrix product inside attention. Its operands are too small and too many for a call
//! into libtorch each.

use super::simd::{self, LANES};

/// As many rows of running sums as fit in AVX2's registers.
const TILE_ROWS: usize = 6;

/// A matrix whose element (i, j) is `values[i * row_step + j * column_step]`.
#[derive(Clone, Copy)]
pub(super) struct Strided<'a> {
    pub values: &'a [f32],
    pub rows: usize,
    pub columns: usize,
    pub row_step: usize,
    pub column_step: usize,
}

impl<'a> Strided<'a> {
    pub fn new(values: &'a [f32], width: usize) -> Self {
        Self { values, rows: values.len() / width, columns: width, row_step: width, column_step: 1 }
    }

    pub fn columns(self, start: usize, count: usize) -> Self {
        Self { values: &self.values[start * self.column_step..], columns: count, ..self }
    }

    pub fn transposed(self) -> Self {
        let Self { values, rows, columns, row_step, column_step } = self;
        Self { values, rows: columns, columns: rows, row_step: column_step, column_step: row_step }
    }
}

/// `output` += `left` · `right`, for the first `LANES` columns of both. Their rows lie
/// `output_step` and `right_step` apart.
#[inline(never)]
pub(super) fn add_product(
    (output, output_step): (&mut [f32], usize),
    left: Strided,
    (right, right_step): (&[f32], usize),
) {
    if left.rows == 0 || left.columns == 0 {
        return;
    }
    let (last_row, last_column) = (left.rows - 1, left.columns - 1);
    assert!(last_row * left.row_step + last_column * left.column_step < left.values.len());
    assert!(last_column * right_step + LANES <= right.len());
    simd::widest(
        #[inline(always)]
        || {
            for first in (0..left.rows).step_by(TILE_ROWS) {
                let output = (&mut output[first * output_step..], output_step);
                let left = Strided { values: &left.values[first * left.row_step..], ..left };
                let right = (right, right_step);
                // SAFETY: both operands were checked above, and no tile passes the last row.
                unsafe {
                    match left.rows - first {
                        1 => tile::<1>(output, left, right),
                        2 => tile::<2>(output, left, right),
                        3 => tile::<3>(output, left, right),
                        4 => tile::<4>(output, left, right),
                        5 => tile::<5>(output, left, right),
                        _ => tile::<TILE_ROWS>(output, left, right),
                    }
                }
            }
        },
    );
}

/// # Safety
/// `left` must hold `ROWS` rows, and `right` a row of `LANES` values for each of its columns.
#[inline(always)]
unsafe fn tile<const ROWS: usize>(
    (output, output_step): (&mut [f32], usize),
    left: Strided,
    (right, right_step): (&[f32], usize),
) {
    let mut sums = [[0.0f32; LANES]; ROWS];
    let (mut factors, mut vector) = (left.values.as_ptr(), right.as_ptr());
    for _ in 0..left.columns {
        // SAFETY: the caller vouches for this row of `right`.
        let values = unsafe { vector.cast::<[f32; LANES]>().read() };
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: the caller vouches for this element of `left`.
            let factor = unsafe { *factors.add(row.wrapping_mul(left.row_step)) };
            for lane in 0..LANES {
                sums[lane] = factor.mul_add(values[lane], sums[lane]);
            }
        }
        factors = factors.wrapping_add(left.column_step);
        vector = vector.wrapping_add(right_step);
    }
    for (row, sums) in sums.iter().enumerate() {
        let output = &mut output[row * output_step..][..LANES];
        let totals: [f32; LANES] = std::array::from_fn(|lane| output[lane] + sums[lane]);
        output.copy_from_slice(&totals);
    }
}
