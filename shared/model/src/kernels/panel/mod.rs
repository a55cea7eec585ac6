//! The innermost loop of every matrix product, attention's included.
//!
//! Each output is one running sum, to which its terms are added in their order. Vectors hold sums
//! side by side, and never parts of one sum. So an output's bits depend on nothing but its own
//! terms: not on the other rows, the tile that it falls in, or where a product is interrupted.

#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(target_arch = "x86_64")]
mod avx512;

use super::simd::{self, LANES};

/// A matrix whose element (i, j) is `values[i * row_step + j * column_step]`. One of the steps is 1.
#[derive(Clone, Copy)]
pub(crate) struct Strided<'a> {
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

/// A matrix in `count` strips of `LANES` columns. Row i of strip s begins at
/// `values[i * row_step + s * strip_step]`.
#[derive(Clone, Copy)]
pub(super) struct Strips<'a> {
    pub values: &'a [f32],
    pub count: usize,
    pub row_step: usize,
    pub strip_step: usize,
}

/// Rows of running sums, and how far apart they lie.
pub(super) type Sums<'a> = (&'a mut [f32], usize);

/// Whether each f32 of an operand may hold two bf16 instead, for [`add_product_of_pairs`].
pub(super) fn has_pairs() -> bool {
    #[cfg(target_arch = "x86_64")]
    return simd::Vectors::detect() == simd::Vectors::Avx512 && super::has_native_bf16();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// `output` += `left` · `right`.
#[inline(never)]
pub(super) fn add_product(output: Sums, left: Strided, right: Strips) {
    let Some(product) = Product::checked(output, left, right) else { return };
    #[cfg(target_arch = "x86_64")]
    if simd::Vectors::detect() == simd::Vectors::Avx512 {
        // SAFETY: the CPU has the features.
        return unsafe { avx512::add_singles(product) };
    }
    simd::widest(
        #[inline(always)]
        // SAFETY: these vectors need no feature. Six rows of them fill AVX2's registers.
        || unsafe { product.add::<[f32; LANES], 6, 1>() },
    );
}

/// As [`add_product`], where [`has_pairs`]. A strip's rows follow each other without gaps, and the
/// operands come in whole squares of `LANES`.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) fn add_product_of_pairs(output: Sums, left: Strided, right: Strips) {
    assert!(has_pairs() && right.row_step == LANES);
    assert!(left.rows.is_multiple_of(LANES) && left.columns.is_multiple_of(LANES));
    #[cfg(target_arch = "x86_64")]
    {
        let has_amx = amx::is_usable();
        let rows = (has_amx && left.column_step != 1).then(|| amx::in_rows(left));
        let left = rows.as_ref().map_or(left, |rows| Strided::new(rows, left.columns));
        let Some(product) = Product::checked(output, left, right) else { return };
        // SAFETY: the features and the shapes have been checked.
        unsafe { if has_amx { amx::add(product) } else { avx512::add_pairs(product) } }
    }
}

/// The operands of one product, all of whose elements lie within their slices.
#[derive(Clone, Copy)]
struct Product {
    output: *mut f32,
    output_step: usize,
    left: *const f32,
    left_step: usize,
    left_column_step: usize,
    right: *const f32,
    right_step: usize,
    strip_step: usize,
    rows: usize,
    depth: usize,
    strips: usize,
}

impl Product {
    /// None if there is nothing to add.
    #[inline(always)]
    fn checked((output, output_step): Sums, left: Strided, right: Strips) -> Option<Self> {
        let (row, column) = (left.rows.checked_sub(1)?, left.columns.checked_sub(1)?);
        let strip = right.count.checked_sub(1)?;
        assert!(left.row_step == 1 || left.column_step == 1);
        assert!(row * left.row_step + column * left.column_step < left.values.len());
        assert!(column * right.row_step + strip * right.strip_step + LANES <= right.values.len());
        assert!(row * output_step + right.count * LANES <= output.len());
        Some(Self {
            output: output.as_mut_ptr(),
            output_step,
            left: left.values.as_ptr(),
            left_step: left.row_step,
            left_column_step: left.column_step,
            right: right.values.as_ptr(),
            right_step: right.row_step,
            strip_step: right.strip_step,
            rows: left.rows,
            depth: left.columns,
            strips: right.count,
        })
    }

    /// The part from this strip on.
    #[inline(always)]
    fn at_strip(self, strip: usize) -> Self {
        let (output, right) = (
            self.output.wrapping_add(strip * LANES),
            self.right.wrapping_add(strip * self.strip_step),
        );
        Self { output, right, strips: self.strips - strip, ..self }
    }

    /// The part from this row on.
    #[inline(always)]
    fn at_row(self, row: usize) -> Self {
        let (output, left) = (
            self.output.wrapping_add(row * self.output_step),
            self.left.wrapping_add(row * self.left_step),
        );
        Self { output, left, rows: self.rows - row, ..self }
    }

    /// Adds in tiles of `STRIPS` strips and up to `ROWS` rows. It goes along the rows, so that the
    /// sums are visited in the order in which they lie.
    ///
    /// # Safety
    /// The CPU has `V`'s features, and the strips are a multiple of `STRIPS`.
    #[inline(always)]
    unsafe fn add<V: Vector, const ROWS: usize, const STRIPS: usize>(mut self) {
        // SAFETY: passed on from the caller; no tile passes the last row.
        unsafe {
            while self.rows > 0 {
                self = self.at_row(match self.rows {
                    rows if rows >= ROWS => self.tiles::<V, ROWS, STRIPS>(),
                    4.. => self.tiles::<V, 4, STRIPS>(),
                    3 => self.tiles::<V, 3, STRIPS>(),
                    2 => self.tiles::<V, 2, STRIPS>(),
                    _ => self.tiles::<V, 1, STRIPS>(),
                });
            }
        }
    }

    /// Adds to the first `ROWS` rows, and returns that number.
    ///
    /// # Safety
    /// As for `add`, and there are so many rows.
    #[inline(always)]
    unsafe fn tiles<V: Vector, const ROWS: usize, const STRIPS: usize>(self) -> usize {
        for strip in (0..self.strips).step_by(STRIPS) {
            let is_last = strip + STRIPS == self.strips;
            let next = if is_last { self.at_row(ROWS) } else { self.at_strip(strip + STRIPS) };
            // SAFETY: passed on from the caller.
            unsafe {
                // Each arm is compiled for its step of 1, which leaves the loop fewer instructions.
                match self.at_strip(strip) {
                    part @ Self { left_column_step: 1, .. } => part.tile::<V, ROWS, STRIPS>(next),
                    part => Self { left_step: 1, ..part }.tile::<V, ROWS, STRIPS>(next),
                }
            }
        }
        ROWS
    }

    /// Where a vector of sums lies.
    #[inline(always)]
    fn sum<V>(self, row: usize, strip: usize) -> *mut V {
        let row = self.output.wrapping_add(row.wrapping_mul(self.output_step));
        row.wrapping_add(strip * LANES).cast()
    }

    /// # Safety
    /// As for `tiles`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "iterators keep the sums out of registers")]
    unsafe fn tile<V: Vector, const ROWS: usize, const STRIPS: usize>(self, next: Self) {
        let (mut factors, mut vectors) = (self.left, self.right);
        // The left operand's later rows arrive from memory while this tile is in work. Weights have
        // no gaps, and come fastest as one stream. Rows that lie apart are asked for in turn.
        let (rows_ahead, turn_mask, ahead_step) =
            if self.left_step == self.depth { (2 * ROWS, 0, ROWS) } else { (ROWS, 7, 1) };
        let mut ahead = self.left.wrapping_add(self.left_step.wrapping_mul(rows_ahead));
        // SAFETY: `checked` has seen that every row, strip and step lies within its slice.
        unsafe {
            let mut sums = [[V::ZERO; STRIPS]; ROWS];
            for row in 0..ROWS {
                for strip in 0..STRIPS {
                    sums[row][strip] = self.sum::<V>(row, strip).read_unaligned();
                    // A gradient's sums come from memory, so the next tile's are asked for now.
                    simd::prefetch_line(next.sum(row, strip));
                }
            }
            for term in 0..self.depth {
                if self.left_column_step == 1 {
                    let turn = (term & turn_mask).wrapping_mul(self.left_step);
                    simd::prefetch_line(ahead.wrapping_add(turn));
                }
                let mut values = [V::ZERO; STRIPS];
                for strip in 0..STRIPS {
                    values[strip] = vectors
                        .add(strip.wrapping_mul(self.strip_step))
                        .cast::<V>()
                        .read_unaligned();
                }
                for row in 0..ROWS {
                    let factor = *factors.add(row.wrapping_mul(self.left_step));
                    for strip in 0..STRIPS {
                        sums[row][strip] = sums[row][strip].add_products(factor, values[strip]);
                    }
                }
                factors = factors.wrapping_add(self.left_column_step);
                (vectors, ahead) =
                    (vectors.wrapping_add(self.right_step), ahead.wrapping_add(ahead_step));
            }
            for row in 0..ROWS {
                for strip in 0..STRIPS {
                    self.sum::<V>(row, strip).write_unaligned(sums[row][strip]);
                }
            }
        }
    }
}

/// `LANES` values of an operand, or as many sums.
trait Vector: Copy {
    const ZERO: Self;

    /// # Safety
    /// The CPU has the type's features.
    unsafe fn add_products(self, factor: f32, values: Self) -> Self;
}

impl Vector for [f32; LANES] {
    const ZERO: Self = [0.0; LANES];

    #[inline(always)]
    unsafe fn add_products(mut self, factor: f32, values: Self) -> Self {
        for lane in 0..LANES {
            self[lane] = factor.mul_add(values[lane], self[lane]);
        }
        self
    }
}
