//! Products of bf16 pairs on Intel's matrix unit. Its registers are squares of 16 x 16 values.

use super::{LANES, Product, Strided, Strips, avx512, simd};
use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::sync::LazyLock;

/// Whether the CPU has the unit, Linux lets this process use it, and it multiplies as expected.
pub(super) fn is_usable() -> bool {
    static IS_USABLE: LazyLock<bool> = LazyLock::new(|| {
        const BF16_AND_TILES: u32 = 1 << 22 | 1 << 24;
        const REQUEST_PERMISSION: libc::c_long = 0x1023;
        const TILE_DATA: libc::c_long = 18;
        __cpuid_count(7, 0).edx & BF16_AND_TILES == BF16_AND_TILES
            // SAFETY: this request takes no pointers.
            && unsafe { libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) } == 0
            && trial(add) == trial(avx512::add_pairs)
    });
    *IS_USABLE
}

/// A transposed matrix of whole squares, row by row, which is how the unit loads a left operand.
pub(super) fn in_rows(matrix: Strided) -> Vec<f32> {
    let Strided { values, rows, columns, column_step, .. } = matrix;
    let mut copy = vec![0.0; rows * columns];
    simd::widest(
        #[inline(always)]
        || {
            for row in (0..rows).step_by(LANES) {
                for column in (0..columns).step_by(LANES) {
                    simd::transpose(
                        (&values[column * column_step + row..], column_step),
                        (&mut copy[row * columns + column..], columns),
                    );
                }
            }
        },
    );
    copy
}

/// A product of small integers, whose sums are exact in any order.
fn trial(kernel: unsafe fn(Product)) -> Vec<f32> {
    let (rows, depth, count) = (2 * LANES, 3 * LANES, 7);
    let half = |at: usize| ((at * at % 101 % 7) as f32 - 3.0).to_bits() >> 16;
    let pair = |at: usize| f32::from_bits(half(2 * at) | half(2 * at + 1) << 16);
    let values = Vec::from_iter((0..count * depth * LANES).map(pair));
    let right = Strips { values: &values, count, row_step: LANES, strip_step: depth * LANES };
    let mut sums = vec![1.0; rows * count * LANES];
    let product = Product::checked(
        (&mut sums, count * LANES),
        Strided::new(&values[5..][..rows * depth], depth),
        right,
    );
    // SAFETY: the caller has checked the features, and the operands are whole squares.
    product.into_iter().for_each(|product| unsafe { kernel(product) });
    sums
}

/// Gives all eight registers 16 rows of 64 bytes.
#[repr(C, align(64))]
struct Shapes {
    palette: [u8; 16],
    row_bytes: [[u16; 8]; 2],
    rows: [[u8; 8]; 2],
}

/// # Safety
/// The unit is usable, and the operands are as [`super::add_product_of_pairs`] requires.
pub(super) unsafe fn add(whole: Product) {
    const BYTES: usize = size_of::<f32>();
    let palette = std::array::from_fn(|at| u8::from(at == 0));
    let shapes = Shapes { palette, row_bytes: [[64; 8], [0; 8]], rows: [[16; 8], [0; 8]] };
    // Registers 0 to 3 hold the sums of four strips, 4 the left operand, and 5 and 6 the right one.
    macro_rules! for_strips {
        ($part:expr, $action:ident) => {
            for_strips!($part, $action, 0 5, 1 6, 2 5, 3 6)
        };
        ($part:expr, $action:ident, $($sum:literal $right:literal),*) => {
            $(if $sum < $part.strips { $action!($part.at_strip($sum), $sum, $right) })*
        };
    }
    macro_rules! load {
        ($it:expr, $sum:literal, $right:literal) => {
            asm!(concat!("tileloadd tmm", $sum, ", [{} + {}*1]"), in(reg) $it.output, in(reg) $it.output_step * BYTES, options(nostack))
        };
    }
    macro_rules! multiply {
        ($it:expr, $sum:literal, $right:literal) => {
            asm!(
                concat!("tileloadd tmm", $right, ", [{} + {}*1]"),
                concat!("tdpbf16ps tmm", $sum, ", tmm4, tmm", $right),
                in(reg) $it.right, in(reg) LANES * BYTES, options(nostack),
            )
        };
    }
    macro_rules! store {
        ($it:expr, $sum:literal, $right:literal) => {
            asm!(concat!("tilestored [{} + {}*1], tmm", $sum), in(reg) $it.output, in(reg) $it.output_step * BYTES, options(nostack))
        };
    }
    // SAFETY: every square lies within its operand, and compiled code never uses these registers.
    unsafe {
        asm!("ldtilecfg [{}]", in(reg) &raw const shapes, options(nostack));
        for strip in (0..whole.strips).step_by(4) {
            for row in (0..whole.rows).step_by(LANES) {
                let mut part = whole.at_strip(strip).at_row(row);
                for_strips!(part, load);
                for _ in 0..whole.depth / LANES {
                    asm!("tileloadd tmm4, [{} + {}*1]", in(reg) part.left, in(reg) part.left_step * BYTES, options(nostack));
                    for_strips!(part, multiply);
                    (part.left, part.right) =
                        (part.left.wrapping_add(LANES), part.right.wrapping_add(LANES * LANES));
                }
                for_strips!(part, store);
            }
        }
        asm!("tilerelease", options(nostack));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transposed_operand_is_copied_into_rows() {
        let (rows, columns) = (2 * LANES, 3 * LANES);
        let values = Vec::from_iter((0..rows * (columns + 1)).map(|at| at as f32));
        let copy = in_rows(Strided::new(&values, rows).transposed().columns(0, columns));
        let expected = (0..rows * columns).map(|at| values[at % columns * rows + at / columns]);
        assert_eq!(copy, Vec::from_iter(expected));
    }
}
