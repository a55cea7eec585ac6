//! Parallel loops.
//!
//! They run on a pool of the calling thread's own, unless libtorch computes between them. Its OpenMP
//! workers spin for a while after each operation, and a second pool would fight them for the cores,
//! so the loops then borrow those workers.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{LazyLock, Mutex};

use super::{c_function, pool::Pool, simd};
use crate::lock;

type GompParallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

/// What GCC compiles `#pragma omp parallel` to. LLVM's and Intel's runtimes export it too.
static GOMP_PARALLEL: LazyLock<Option<GompParallel>> = LazyLock::new(|| {
    // SAFETY: the symbol has had this signature since OpenMP 4.0.
    unsafe { c_function(c"GOMP_parallel") }
});

thread_local! {
    /// With the number of threads that it was made for.
    static POOL: RefCell<Option<(usize, Pool)>> = const { RefCell::new(None) };
    static IS_BESIDE_LIBTORCH: Cell<bool> = const { Cell::new(false) };
}

/// Says whether libtorch will compute between the calling thread's next loops.
pub(crate) fn expect_libtorch(is_expected: bool) {
    IS_BESIDE_LIBTORCH.set(is_expected);
}

/// Ends the calling thread's workers; its next loop starts new ones. OpenMP counts idle workers
/// too, and with more of them than cores it sleeps between loops, which would slow another service.
pub(super) fn dismiss_workers() {
    POOL.take();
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

fn on_every_thread(work: &(dyn Fn() + Sync)) {
    extern "C" fn enter(work: *mut c_void) {
        // SAFETY: this is `guarded` below, which is `Sync` and outlives the parallel call.
        unsafe { (*work.cast::<&dyn Fn()>())() }
    }

    // A panic must unwind neither through the OpenMP runtime nor past a helper that is at work.
    let (panic, threads) = (Mutex::new(None), threads());
    let guarded: &(dyn Fn() + Sync) = &|| {
        if let Err(cause) = catch_unwind(AssertUnwindSafe(work)) {
            *lock(&panic) = Some(cause);
        }
    };
    if let Some(parallel) = GOMP_PARALLEL.filter(|_| IS_BESIDE_LIBTORCH.get()) {
        // SAFETY: the runtime calls `enter` on each thread and returns when all of them have.
        unsafe { parallel(enter, (&raw const guarded).cast_mut().cast(), threads as c_uint, 0) };
    } else {
        let pool = POOL.take().filter(|(count, _)| *count == threads);
        let pool = pool.map_or_else(|| Pool::new(threads - 1), |(_, pool)| pool);
        pool.run(guarded);
        POOL.set(Some((threads, pool)));
    }
    if let Some(cause) = lock(&panic).take() {
        resume_unwind(cause);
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
