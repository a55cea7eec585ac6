//! The time at which an event is logged.

use reroll_protocol::{Event, Record};
use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

pub(crate) fn record_now(event: Event) -> Record {
    Record { time_ms: now_ms(), event, work: None }
}
