//! Threads that help one other with its loops.
//!
//! A loop never waits for a helper that has not joined it. So when another program takes a core,
//! the loop goes on with the threads that are running, where OpenMP's would stop at a barrier.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use crate::lock;

/// Waking a thread takes about this long, and most gaps between two loops are shorter.
const SPIN: Duration = Duration::from_micros(100);
const DISMISSED: u64 = u64::MAX;

type Work<'a> = &'a (dyn Fn(usize) + Sync);

pub(super) struct Pool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
}

struct Shared {
    owner: Thread,
    /// The loop that may still be joined.
    open: Mutex<Option<Work<'static>>>,
    /// How many loops there have been.
    loops: AtomicU64,
    /// The helpers that are inside one.
    busy: AtomicUsize,
}

impl Pool {
    /// Starts up to so many helpers for the calling thread.
    pub fn new(count: usize) -> Self {
        let (open, loops, busy) = Default::default();
        let shared = Arc::new(Shared { owner: thread::current(), open, loops, busy });
        let start = |number| {
            let shared = shared.clone();
            thread::Builder::new().spawn(move || shared.help(number)).ok()
        };
        Self { helpers: (1..=count).map_while(start).collect(), shared }
    }

    /// Runs `work`, which must not panic, on this thread and on each helper that comes in time.
    pub fn run(&self, work: Work<'_>) {
        // SAFETY: only the lifetime changes. No helper holds the reference once this returns.
        *lock(&self.shared.open) =
            Some(unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) });
        self.shared.loops.fetch_add(1, SeqCst);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
        work(0);
        *lock(&self.shared.open) = None;
        wait_until(|| self.shared.busy.load(SeqCst) == 0);
    }
}

impl Shared {
    fn help(&self, number: usize) {
        let mut seen = 0;
        while seen != DISMISSED {
            wait_until(|| self.loops.load(SeqCst) != seen);
            seen = self.loops.load(SeqCst);
            // It counts as busy before the owner can close the loop.
            let joined = lock(&self.open).inspect(|_| _ = self.busy.fetch_add(1, SeqCst));
            if let Some(work) = joined {
                work(number);
                self.busy.fetch_sub(1, SeqCst);
                self.owner.unpark();
            }
        }
    }
}

fn wait_until(is_done: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_done() {
        if started.elapsed() < SPIN { std::hint::spin_loop() } else { thread::park() }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.loops.store(DISMISSED, SeqCst);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
    }
}
