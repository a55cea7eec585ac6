//! How far a validation has come, and how long the rest will take.

use indicatif::HumanDuration;
use std::time::{Duration, Instant};

/// A validation that is over sooner gets no line.
const LINE_PERIOD: Duration = Duration::from_secs(20);

pub struct Pace {
    /// When it was first seen, and how many tasks were done then.
    first: (Instant, usize),
    /// The same for the latest task that ended.
    latest: (Instant, usize),
    told: Instant,
}

impl Pace {
    pub fn new(now: Instant, done: usize) -> Self {
        Self { first: (now, done), latest: (now, done), told: now }
    }

    /// The progress in words, and whether it is time for a line that stays.
    pub fn describe(&mut self, now: Instant, done: usize, all: usize) -> (String, bool) {
        let has_moved = done > self.latest.1;
        if has_moved {
            self.latest = (now, done);
        }
        let is_due = has_moved && done < all && now - self.told >= LINE_PERIOD;
        if is_due {
            self.told = now;
        }
        let each =
            (self.latest.0 - self.first.0).checked_div((self.latest.1 - self.first.1) as u32);
        let left =
            each.map(|each| (each * (all - done) as u32).saturating_sub(now - self.latest.0));
        let left = left.map(|left| format!(", {} left", HumanDuration(left))).unwrap_or_default();
        (format!("{}% done{left}", 100 * done / all.max(1)), is_due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_the_tasks_that_were_seen_to_end() {
        let start = Instant::now();
        let mut pace = Pace::new(start, 2);
        let mut at = |seconds, done| pace.describe(start + Duration::from_secs(seconds), done, 10);
        assert_eq!(at(5, 2), ("20% done".to_owned(), false));
        assert_eq!(at(10, 3), ("30% done, 70 seconds left".to_owned(), false));
        assert_eq!(at(20, 4), ("40% done, 60 seconds left".to_owned(), true));
        assert_eq!(at(45, 4), ("40% done, 35 seconds left".to_owned(), false));
    }
}
