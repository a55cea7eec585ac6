//! Threads that help another thread, their owner, with its loops.
//!
//! A loop never waits for a helper that has not joined it. So when another program takes a core,
//! the loop goes on with the threads that are running, where OpenMP's would stop at a barrier.
//!
//! A thread that loses its core in the middle of a job does hold the loop up, for milliseconds. The
//! thread that waits for it then lends it its own core. The two now share that core, and it is
//! the helper that leaves, because loops can go on without a helper but not without the owner.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use super::cores::{Movable, core};
use crate::lock;

/// Waking a thread takes about this long, and most gaps between two loops are shorter.
const SPIN: Duration = Duration::from_micros(100);
/// A thread whose clock stands still for so long has lost its core.
const WATCH: Duration = Duration::from_micros(20);
const DISMISSED: u64 = u64::MAX;

/// It is given the number of its thread, which is 0 for the owner.
type Work<'a> = &'a (dyn Fn(usize) + Sync);

pub(super) struct Pool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
}

struct Shared {
    owner: Thread,
    movable_owner: Option<Movable>,
    /// Where the owner was last seen.
    owner_core: AtomicUsize,
    /// The loop that may still be joined.
    open: Mutex<Option<Work<'static>>>,
    /// How many loops there have been.
    loops: AtomicU64,
    helpers: Vec<Helper>,
}

#[derive(Default)]
struct Helper {
    movable: OnceLock<Option<Movable>>,
    /// Whether it is inside a loop.
    is_busy: AtomicBool,
}

impl Pool {
    /// Starts up to so many helpers for the calling thread.
    pub fn new(count: usize) -> Self {
        let (owner_core, open, loops) = Default::default();
        let (owner, movable_owner) = (thread::current(), Movable::current());
        let helpers = (0..count).map(|_| Helper::default()).collect();
        let shared = Arc::new(Shared { owner, movable_owner, owner_core, open, loops, helpers });
        let start = |index| {
            let shared = shared.clone();
            thread::Builder::new().spawn(move || shared.help(index)).ok()
        };
        Self { helpers: (0..count).map_while(start).collect(), shared }
    }

    /// Runs `work`, which must not panic, on this thread and on each helper that comes in time.
    pub fn run(&self, work: Work<'_>) {
        // SAFETY: only the lifetime changes. No helper holds the reference once this returns.
        *lock(&self.shared.open) =
            Some(unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) });
        self.shared.note_owner_here();
        self.shared.loops.fetch_add(1, SeqCst);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
        work(0);
        *lock(&self.shared.open) = None;
        for Helper { movable, is_busy } in &self.shared.helpers {
            let is_done = || !is_busy.load(SeqCst);
            let movable = movable.get().and_then(Option::as_ref);
            if let Some((helper, here)) = wait_until(is_done, movable).zip(core()) {
                helper.move_to(|core| core == here);
                while !is_done() {
                    thread::park();
                }
                helper.move_to(|core| core != here);
            }
        }
    }
}

impl Shared {
    fn note_owner_here(&self) {
        self.owner_core.store(core().unwrap_or_default(), SeqCst);
    }

    fn help(&self, index: usize) {
        let Helper { movable, is_busy } = &self.helpers[index];
        let (movable, mut seen) = (movable.get_or_init(Movable::current), 0);
        let leave_owner = || {
            let here = core().filter(|&here| here == self.owner_core.load(SeqCst));
            if let Some((own, here)) = movable.as_ref().zip(here) {
                own.move_to(|core| core != here);
            }
        };
        while seen != DISMISSED {
            let is_next = || self.loops.load(SeqCst) != seen;
            if let Some((owner, here)) =
                wait_until(is_next, self.movable_owner.as_ref()).zip(core())
            {
                // Outside a loop the owner may start a thread, which would inherit the single core.
                let open = lock(&self.open);
                if open.is_some() {
                    owner.move_to(|core| core == here);
                    drop(open);
                    self.note_owner_here();
                    leave_owner();
                }
            }
            wait_until(is_next, None);
            seen = self.loops.load(SeqCst);
            leave_owner();
            // It counts as busy before the owner can close the loop.
            let joined = lock(&self.open).inspect(|_| is_busy.store(true, SeqCst));
            if let Some(work) = joined {
                work(index + 1);
                is_busy.store(false, SeqCst);
                self.owner.unpark();
                leave_owner();
            }
        }
    }
}

/// Spins and then sleeps until `is_done`, and returns None. If the `awaited` thread turns out not to be
/// running, this returns that thread at once instead.
fn wait_until(is_done: impl Fn() -> bool, awaited: Option<&Movable>) -> Option<&Movable> {
    let started = Instant::now();
    let spin = |until: Duration| {
        while !is_done() && started.elapsed() < until {
            std::hint::spin_loop();
        }
        is_done()
    };
    if let Some(awaited) = awaited.filter(|_| !spin(WATCH)) {
        let before = awaited.time();
        if !spin(started.elapsed() + WATCH) && awaited.time() == before {
            return Some(awaited);
        }
    }
    while !spin(SPIN) {
        thread::park();
    }
    None
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.loops.store(DISMISSED, SeqCst);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn allowed_cores() -> String {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap().to_owned()
    }

    #[test]
    fn threads_that_stall_finish_their_work_and_keep_their_cores() {
        let (before, pool) = (allowed_cores(), Pool::new(3));
        let (begun, ended) = (AtomicUsize::new(0), AtomicUsize::new(0));
        for turn in 0..200 {
            pool.run(&|thread| {
                begun.fetch_add(1, SeqCst);
                // A sleeping thread's clock stands still, as a displaced one's does.
                thread::sleep(SPIN * if thread == turn % 4 { 5 } else { 1 });
                ended.fetch_add(1, SeqCst);
            });
            assert_eq!(begun.load(SeqCst), ended.load(SeqCst));
            assert_eq!(allowed_cores(), before);
        }
        assert!(ended.load(SeqCst) > 200, "no helper ever joined");
    }
}
