//! The process's health: it is healthy while none of its checks reports a problem.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

type Check = Arc<dyn Fn() -> Option<String> + Send + Sync>;

static CHECKS: Mutex<Vec<Check>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Why the process cannot do its job; empty if it can.
pub(crate) fn problems() -> Vec<String> {
    let mut all: Vec<_> = lock(&CHECKS).iter().filter_map(|check| check()).collect();
    all.dedup();
    all
}

/// A health check, which counts until it is dropped.
#[must_use]
pub struct Watch(Check);

impl Watch {
    /// `check` returns the problem while there is one.
    pub fn new(check: impl Fn() -> Option<String> + Send + Sync + 'static) -> Self {
        let check: Check = Arc::new(check);
        lock(&CHECKS).push(check.clone());
        Self(check)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // After a panic the check stays, so that the dead loop makes the process unhealthy.
        if !thread::panicking() {
            lock(&CHECKS).retain(|other| !Arc::ptr_eq(other, &self.0));
        }
    }
}

/// A loop's sign of life. The process is unhealthy once it has been missing for too long.
pub struct Pulse {
    last: Arc<Mutex<Beat>>,
    _watch: Watch,
}

struct Beat {
    at: Instant,
    excuse: &'static str,
}

impl Beat {
    fn now() -> Self {
        Self { at: Instant::now(), excuse: "has not run" }
    }
}

impl Pulse {
    pub fn new(name: String, silence_max: Duration) -> Self {
        let last = Arc::new(Mutex::new(Beat::now()));
        let watched = last.clone();
        let watch = Watch::new(move || {
            let Beat { at, excuse } = *lock(&watched);
            let silence = at.elapsed();
            (silence > silence_max).then(|| format!("{name} {excuse} for {} s", silence.as_secs()))
        });
        Self { last, _watch: watch }
    }

    pub fn beat(&self) {
        *lock(&self.last) = Beat::now();
    }

    /// Says why this beat is left out, as in "NAME `excuse` for 20 s".
    pub fn skip(&self, excuse: &'static str) {
        lock(&self.last).excuse = excuse;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects(words: &str) -> bool {
        problems().iter().any(|check| check.contains(words))
    }

    #[test]
    fn a_silent_loop_is_named_with_its_excuse_until_it_ends() {
        let lively = Pulse::new("the lively loop".into(), Duration::from_secs(3600));
        let silent = Pulse::new("the silent loop".into(), Duration::ZERO);
        lively.skip("has dawdled");
        silent.skip("has been stuck");
        thread::sleep(Duration::from_millis(2));
        assert!(objects("the silent loop has been stuck for") && !objects("lively"));
        drop(silent);
        assert!(!objects("silent"));
    }

    #[test]
    fn a_loop_that_panics_stays_missed() {
        let doomed = thread::spawn(|| {
            let _pulse = Pulse::new("the doomed loop".into(), Duration::ZERO);
            panic!("on purpose");
        });
        assert!(doomed.join().is_err());
        thread::sleep(Duration::from_millis(2));
        assert!(objects("the doomed loop has not run"));
    }
}
