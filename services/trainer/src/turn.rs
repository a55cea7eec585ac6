//! The trainer's turn on GPUs that it shares with rollout servers. Moving a model to the host and
//! back takes seconds, so a turn lasts over several tasks, until somebody else wants the GPUs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::{thread, time::Duration};

use reroll_engines::EngineLock;
use reroll_protocol::{Failure, Job};

use crate::cache::RunCache;

const POLL: Duration = Duration::from_millis(20);
/// Another run has another lock, and cannot ask for the GPUs. So an idle trainer frees them unasked.
const IDLE_POLLS_MAX: u32 = 1500;

pub fn lock(cache: &Mutex<RunCache>) -> MutexGuard<'_, RunCache> {
    cache.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for the GPUs, if they are shared and `held`, the content of `cache`, does not have them.
pub fn take(
    cache: &Arc<Mutex<RunCache>>,
    held: &mut RunCache,
    job: &Job<'_>,
) -> Result<(), Failure> {
    held.idle_polls = 0;
    if held.turn.is_none()
        && let Some(turn) = EngineLock::on_devices(job)?
    {
        let watched = Arc::downgrade(cache);
        let watcher = thread::Builder::new().name("gpu-turn".into()).spawn(move || watch(&watched));
        watcher.map_err(|error| Failure::fatal(format!("cannot start a thread: {error}")))?;
        held.turn = Some(turn);
    }
    Ok(())
}

/// Ends the turn when that is due. A task holds the cache's lock, so this acts only between tasks.
fn watch(cache: &Weak<Mutex<RunCache>>) {
    loop {
        thread::sleep(POLL);
        let Some(cache) = cache.upgrade() else { return };
        let mut held = lock(&cache);
        held.idle_polls += 1;
        if held.idle_polls > IDLE_POLLS_MAX || held.turn.as_ref().is_none_or(EngineLock::is_wanted)
        {
            return held.end_turn();
        }
    }
}
