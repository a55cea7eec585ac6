//! Parallel loops.
//!
//! They run on a pool of the calling thread's own, unless libtorch computes between them. Its OpenMP
//! workers spin for a while after each operation, and a second pool would fight them for the cores,
//! so the loops then borrow those workers.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::{c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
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
pub fn for_each<T: Send>(items: impl Iterator<Item = T>, job: impl Fn(T) + Sync) {
    for_each_with(
        items,
        #[inline(always)]
        |(), item| job(item),
    );
}

/// Like [`for_each`]. Each thread also passes its jobs a state of its own, for this loop.
///
/// A thread begins with the same share of every loop, so the rows that it reads are mostly those that
/// it wrote, and lie in its own cache. Then it takes over the ends of the others' shares.
pub(crate) fn for_each_with<S: Default, T: Send>(
    items: impl Iterator<Item = T>,
    job: impl Fn(&mut S, T) + Sync,
) {
    let mut items = Vec::from_iter(items).into_iter();
    let count = threads().min(items.len());
    let shares = Vec::from_iter((0..count).map(|share| {
        let len = items.len() / (count - share);
        Share(Mutex::new(VecDeque::from_iter(items.by_ref().take(len))))
    }));
    let work = |thread: usize| {
        let mut state = S::default();
        for (turn, Share(share)) in shares.iter().cycle().skip(thread).take(count).enumerate() {
            let take = if turn == 0 { VecDeque::pop_front } else { VecDeque::pop_back };
            let next = || take(&mut lock(share));
            while let Some(item) = next() {
                simd::widest(
                    #[inline(always)]
                    || job(&mut state, item),
                );
            }
        }
    };
    if count > 1 { on_every_thread(&work) } else { work(0) }
}

/// One thread's items, on cache lines of their own.
#[repr(align(128))]
struct Share<T>(Mutex<VecDeque<T>>);

/// Like [`for_each`], and returns the results in the items' order.
pub fn map<T: Send, R: Send>(
    items: impl ExactSizeIterator<Item = T>,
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

/// `work` is given the number of its thread.
fn on_every_thread(work: &(dyn Fn(usize) + Sync)) {
    extern "C" fn enter(work: *mut c_void) {
        // SAFETY: this is `numbered` below, which is `Sync` and outlives the parallel call.
        unsafe { (*work.cast::<&dyn Fn()>())() }
    }

    // A panic must unwind neither through the OpenMP runtime nor past a helper that is at work.
    let (panic, threads) = (Mutex::new(None), threads());
    let guarded = &|thread| {
        if let Err(cause) = catch_unwind(AssertUnwindSafe(|| work(thread))) {
            *lock(&panic) = Some(cause);
        }
    };
    if let Some(parallel) = GOMP_PARALLEL.filter(|_| IS_BESIDE_LIBTORCH.get()) {
        let arrived = AtomicUsize::new(0);
        let numbered: &(dyn Fn() + Sync) = &|| guarded(arrived.fetch_add(1, Relaxed));
        // SAFETY: the runtime calls `enter` on each thread and returns when all of them have.
        unsafe { parallel(enter, (&raw const numbered).cast_mut().cast(), threads as c_uint, 0) };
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
