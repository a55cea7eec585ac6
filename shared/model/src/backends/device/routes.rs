//! Which experts each token went through, in a form that sampler and trainer can compare.

use std::cell::RefCell;

/// For each row, a checksum of the experts that it has gone through in all layers so far. It is
/// empty for a model without experts.
#[derive(Default)]
pub(super) struct Routes(RefCell<Vec<u32>>);

impl Routes {
    /// The order of a token's experts does not count.
    pub fn record(&self, layer: usize, picked: &[i64], per_token: usize) {
        let mut routes = self.0.borrow_mut();
        routes.resize(picked.len() / per_token, 0);
        for (route, experts) in routes.iter_mut().zip(picked.chunks(per_token)) {
            for &expert in experts {
                let mixed = ((layer as u64) << 32 | expert as u64)
                    .wrapping_add(1)
                    .wrapping_mul(0x9e37_79b9_7f4a_7c15);
                let mixed = (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
                *route = route.wrapping_add((mixed >> 32) as u32);
            }
        }
    }

    pub fn of(&self, row: usize) -> Option<u32> {
        self.0.borrow().get(row).copied()
    }
}
