//! Tiles for AVX-512's 32 registers.

use super::{Product, Vector};
use std::arch::x86_64::*;

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Register<const PAIRS: bool>(__m512);

impl<const PAIRS: bool> Vector for Register<PAIRS> {
    // SAFETY: any bits are valid in a register.
    const ZERO: Self = unsafe { std::mem::zeroed() };

    #[inline(always)]
    unsafe fn add_products(self, factor: f32, values: Self) -> Self {
        // SAFETY: the caller has the features, and any bits are valid in either register type.
        Self(unsafe {
            let factors = _mm512_set1_ps(factor);
            if PAIRS {
                let [a, b] = std::mem::transmute::<[__m512; 2], [__m512bh; 2]>([values.0, factors]);
                _mm512_dpbf16_ps(self.0, a, b)
            } else {
                _mm512_fmadd_ps(values.0, factors, self.0)
            }
        })
    }
}

#[target_feature(enable = "avx512f")]
pub(super) unsafe fn add_singles(product: Product) {
    // SAFETY: this function has the features.
    unsafe { add::<false>(product) }
}

#[target_feature(enable = "avx512bf16")]
pub(super) unsafe fn add_pairs(product: Product) {
    // SAFETY: this function has the features.
    unsafe { add::<true>(product) }
}

/// Each tile has at least 12 sums, which is what it takes to hide the latency of one addition.
#[inline(always)]
unsafe fn add<const PAIRS: bool>(whole: Product) {
    let mut rest = whole;
    while rest.strips > 0 {
        let strips = match rest.strips {
            few @ ..=4 => few,
            many => many / 3 * 3,
        };
        let product = Product { strips, ..rest };
        // SAFETY: passed on from the caller; the strips make whole tiles.
        unsafe {
            match strips {
                1 => product.add::<Register<PAIRS>, 12, 1>(),
                2 => product.add::<Register<PAIRS>, 8, 2>(),
                4 => product.add::<Register<PAIRS>, 6, 4>(),
                _ => product.add::<Register<PAIRS>, 8, 3>(),
            }
        }
        rest = rest.at_strip(strips);
    }
}
