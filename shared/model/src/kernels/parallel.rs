//! Parallel loops on libtorch's own threads.
//!
//! Its OpenMP workers spin for a while after each matrix product. A second pool would fight them
//! for the cores hundreds of times a pass, so the kernels borrow these workers instead.

use std::any::Any;
use std::ffi::{c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{LazyLock, Mutex};

use rayon::prelude::*;

use super::{c_function, simd};
use crate::lock;

type GompParallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

/// What GCC compiles `#pragma omp parallel` to. LLVM's and Intel's runtimes export it too.
static GOMP_PARALLEL: LazyLock<Option<GompParallel>> = LazyLock::new(|| {
    // SAFETY: the symbol has had this signature since OpenMP 4.0.
    unsafe { c_function(c"GOMP_parallel") }
});

/// Ends the calling thread's workers; its next loop starts new ones. OpenMP counts idle workers
/// too, and with more of them than cores it sleeps between loops, which would slow another service.
pub(super) fn dismiss_workers() {
    const PAUSE_SOFT: c_uint = 1;
    type Pause = extern "C" fn(c_uint) -> c_int;
    // SAFETY: OpenMP 5.0 gives the function this signature.
    if let Some(pause) = unsafe { c_function::<Pause>(c"omp_pause_resource_all") } {
        // Inside a parallel loop it does nothing.
        pause(PAUSE_SOFT);
    }
}

pub(crate) fn threads() -> usize {
    tch::get_num_threads().max(1) as usize
}

/// Runs `job` on every item, on the calling thread's share of the CPU.
///
/// Mark the closure `#[inline(always)]` to have it compiled for this CPU's widest vectors.
pub fn for_each<T>(items: impl Iterator<Item = T> + Send, job: impl Fn(T) + Sync) {
    let alone = items.size_hint().1.is_some_and(|count| count <= 1);
    let queue = Mutex::new(items);
    let next = || lock(&queue).next();
    let work = || {
        while let Some(item) = next() {
            simd::widest(
                #[inline(always)]
                || job(item),
            );
        }
    };
    if alone { work() } else { on_every_thread(&work) }
}

/// Like [`for_each`], and returns the results in the items' order.
pub fn map<T, R: Send>(
    items: impl ExactSizeIterator<Item = T> + Send,
    job: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let mut results: Vec<Option<R>> = (0..items.len()).map(|_| None).collect();
    for_each(
        items.zip(&mut results),
        #[inline(always)]
        |(item, result)| *result = Some(job(item)),
    );
    results.into_iter().flatten().collect()
}

struct Region<'a> {
    work: &'a (dyn Fn() + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

fn on_every_thread(work: &(dyn Fn() + Sync)) {
    extern "C" fn enter(region: *mut c_void) {
        // SAFETY: this is the `Region` below, which is `Sync` and outlives the parallel call.
        let region = unsafe { &*region.cast::<Region>() };
        // A panic must not unwind through the OpenMP runtime.
        if let Err(panic) = catch_unwind(AssertUnwindSafe(region.work)) {
            *lock(&region.panic) = Some(panic);
        }
    }

    let Some(parallel) = *GOMP_PARALLEL else {
        return (0..threads()).into_par_iter().for_each(|_| work());
    };
    let region = Region { work, panic: Mutex::new(None) };
    // SAFETY: the runtime calls `enter` on each thread and returns when all of them have.
    unsafe { parallel(enter, (&raw const region).cast_mut().cast(), threads() as c_uint, 0) };
    if let Some(panic) = lock(&region.panic).take() {
        resume_unwind(panic);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_and_panics_reach_the_caller() {
        assert_eq!(map(0..1000, |i| i * 2), (0..1000).map(|i| i * 2).collect::<Vec<_>>());
        dismiss_workers();
        assert!(catch_unwind(|| for_each(0..100, |i| assert_ne!(i, 57))).is_err());
    }
}
