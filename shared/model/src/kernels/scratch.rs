//! Memory that a job needs while it runs.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use super::simd::LANES;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Aligned<T>(pub T);

type Vectors = Vec<Aligned<[f32; LANES]>>;

thread_local! {
    static SPARE: RefCell<Vec<Vectors>> = const { RefCell::new(Vec::new()) };
}

/// An array that is aligned for vectors. It goes back to its thread when it is dropped, so the next
/// job finds it in the cache, and need not clear it.
pub(super) struct Scratch {
    vectors: Vectors,
    len: usize,
}

impl Default for Scratch {
    fn default() -> Self {
        Self { vectors: SPARE.with_borrow_mut(Vec::pop).unwrap_or_default(), len: 0 }
    }
}

impl Scratch {
    #[inline(always)]
    pub fn zeros(len: usize) -> Self {
        let mut scratch = Self::default();
        scratch.unwritten(len).fill(0.0);
        scratch
    }

    /// Makes it so long, for a caller that writes every value before it is read.
    pub fn unwritten(&mut self, len: usize) -> &mut [f32] {
        if self.vectors.len() * LANES < len {
            self.vectors.resize(len.div_ceil(LANES), Aligned([0.0; LANES]));
        }
        self.len = len;
        if cfg!(test) {
            // A value that is read before it is written then spoils the result.
            self.fill(f32::NAN);
        }
        self
    }
}

/// Frees what the calling thread has kept.
pub(super) fn release() {
    SPARE.take();
}

impl Deref for Scratch {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        // SAFETY: the vectors have no padding, and hold at least `len` values.
        unsafe { std::slice::from_raw_parts(self.vectors.as_ptr().cast(), self.len) }
    }
}

impl DerefMut for Scratch {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.vectors.as_mut_ptr().cast(), self.len) }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.vectors)));
    }
}
