//! Host memory that both the kernels and libtorch can use.

use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use tch::Kind;

use super::{Precision, parallel};
use crate::{Error, Result, lock};

/// Values that one thread handles at a time in a pass over a flat array.
pub(crate) const CHUNK: usize = 1 << 15;

/// A number type that matrices hold.
pub(crate) trait Element: bytemuck::Pod + Send + Sync {
    const KIND: Kind;
    const PRECISION: Precision;
    fn widen(self) -> f32;
    fn narrow(value: f32) -> Self;
}

impl Element for f32 {
    const KIND: Kind = Kind::Float;
    const PRECISION: Precision = Precision::F32;

    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        value
    }
}

/// bfloat16, with conversions that have no branches and so vectorise.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Bf16(u16);

// SAFETY: it is a `u16`, and any bits are a valid value.
unsafe impl bytemuck::Zeroable for Bf16 {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Bf16 {}

impl Element for Bf16 {
    const KIND: Kind = Kind::BFloat16;
    const PRECISION: Precision = Precision::Bf16;

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let bits = value.to_bits();
        let nearest_even = bits.wrapping_add(0x7fff).wrapping_add((bits >> 16) & 1);
        Self((if value.is_nan() { f32::NAN.to_bits() } else { nearest_even } >> 16) as u16)
    }
}

#[inline(always)]
pub(crate) fn convert<A: Element, B: Element>(from: &[A], to: &mut [B]) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = B::narrow(from.widen());
    }
}

/// An array that is aligned for vectors, and an error when memory runs out.
///
/// It aligns a plain `malloc` itself. glibc's aligned allocation asks for more than it later frees,
/// so a freed block is too small for the next one of its size, and the heap grows with every step.
pub(crate) struct Buffer<E> {
    block: Block,
    start: *mut E,
    len: usize,
}

enum Block {
    Allocated(*mut libc::c_void),
    Mapped(Mapping),
}

/// Memory straight from the system, which takes it back when this is dropped.
struct Mapping {
    start: *mut libc::c_void,
    bytes: usize,
}

// SAFETY: a mapping owns its memory.
unsafe impl Send for Mapping {}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range came from `mmap`, and no buffer refers to it any more.
        unsafe { libc::munmap(self.start, self.bytes) };
    }
}

/// Swaps `mapping` with the one spare mapping that is kept for reuse. Page faults on new memory
/// cost a second for each GB in some virtual machines, and every step frees one array of the
/// model's size and needs another.
fn swap_spare(mapping: Option<Mapping>) -> Option<Mapping> {
    static SPARE: Mutex<Option<Mapping>> = Mutex::new(None);
    std::mem::replace(&mut lock(&SPARE), mapping)
}

// SAFETY: the buffer owns its memory as a `Vec` does.
unsafe impl<E: Element> Send for Buffer<E> {}
// SAFETY: as above; a shared reference gives only a shared slice.
unsafe impl<E: Element> Sync for Buffer<E> {}

impl<E: Element> Buffer<E> {
    pub fn zeros(len: usize) -> Result<Self> {
        let mut buffer = Self::unwritten(len)?;
        // `calloc` would leave the other threads waiting.
        buffer.clear();
        Ok(buffer)
    }

    /// Holds whatever the memory held, for a caller that writes every value.
    pub fn unwritten(len: usize) -> Result<Self> {
        const ALIGNMENT: usize = 64;
        let bytes = len.saturating_mul(size_of::<E>());
        // SAFETY: any size may be asked for.
        let block = unsafe { libc::malloc(bytes.saturating_add(ALIGNMENT)) };
        if block.is_null() {
            return Err(Error::Memory { bytes });
        }
        let start = block.map_addr(|address| address.next_multiple_of(ALIGNMENT));
        prefer_huge_pages(start.addr(), bytes);
        // SAFETY: it runs no instruction. The compiler has to assume that it wrote to the block,
        // which so holds plain numbers and no undefined values.
        unsafe { std::arch::asm!("/* {} */", in(reg) start, options(nostack, preserves_flags)) };
        let mut buffer = Self { block: Block::Allocated(block), start: start.cast(), len };
        if cfg!(test) {
            // A value that is read before it is written then spoils the result.
            buffer.fill(E::narrow(f32::NAN));
        }
        Ok(buffer)
    }

    /// Zeros that take no memory until they are written. It is for arrays of a model's size, which
    /// would leave holes in the heap.
    pub fn mapped_zeros(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<E>()).max(1);
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Error::Memory { bytes });
        }
        prefer_huge_pages(start.addr(), bytes);
        Ok(Self { block: Block::Mapped(Mapping { start, bytes }), start: start.cast(), len })
    }

    /// Like [`Self::mapped_zeros`], for a caller that writes every value.
    pub fn reused(len: usize) -> Result<Self> {
        Self::spare(len).map_or_else(|| Self::mapped_zeros(len), Ok)
    }

    /// Like [`Self::mapped_zeros`], for an array that is about to be added to.
    pub fn reused_zeros(len: usize) -> Result<Self> {
        let Some(mut buffer) = Self::spare(len) else { return Self::mapped_zeros(len) };
        buffer.clear();
        Ok(buffer)
    }

    fn spare(len: usize) -> Option<Self> {
        let fits = |spare: &Mapping| spare.bytes == len.saturating_mul(size_of::<E>());
        let spare = swap_spare(None).filter(fits)?;
        Some(Self { start: spare.start.cast(), block: Block::Mapped(spare), len })
    }

    pub fn converted<A: Element>(values: &[A]) -> Result<Self> {
        let mut buffer = Self::unwritten(values.len())?;
        parallel::for_each(
            values.chunks(CHUNK).zip(buffer.chunks_mut(CHUNK)),
            #[inline(always)]
            |(from, to)| convert(from, to),
        );
        Ok(buffer)
    }

    pub fn clear(&mut self) {
        parallel::for_each(self.chunks_mut(CHUNK), |chunk| chunk.fill(E::narrow(0.0)));
    }
}

impl<E> Drop for Buffer<E> {
    fn drop(&mut self) {
        match std::mem::replace(&mut self.block, Block::Allocated(std::ptr::null_mut())) {
            // SAFETY: the block came from `malloc`, and no slice of it outlives the buffer.
            Block::Allocated(block) => unsafe { libc::free(block) },
            Block::Mapped(mapping) => drop(swap_spare(Some(mapping))),
        }
    }
}

impl<E> Deref for Buffer<E> {
    type Target = [E];

    fn deref(&self) -> &[E] {
        // SAFETY: the block holds `len` aligned elements, and any bits are a valid element.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<E> DerefMut for Buffer<E> {
    fn deref_mut(&mut self) -> &mut [E] {
        // SAFETY: as in `deref`, and nothing else refers to the block.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

/// Huge pages make first touches and long sweeps much cheaper. Many systems give them on request only.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn prefer_huge_pages(start: usize, bytes: usize) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        if bytes >= HUGE_PAGE / 2 {
            let first = start / HUGE_PAGE * HUGE_PAGE;
            let length = (start + bytes - first).next_multiple_of(HUGE_PAGE);
            // SAFETY: this advice changes no contents, and is harmless where it is refused.
            unsafe { libc::madvise(first as *mut libc::c_void, length, libc::MADV_HUGEPAGE) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reused_memory_is_zero_whatever_was_given_up() {
        for len in [0, 5000, 5000, 7, 5000] {
            let mut buffer = Buffer::<f32>::reused_zeros(len).unwrap();
            assert_eq!(*buffer, vec![0.0; len]);
            buffer.fill(1.0);
        }
    }
}
