//! Lets `eval` and `replay` run a run's tasks without writing to its folder.

use anyhow::{Context, Result};
use reroll_journal::FileBlobs;
use reroll_protocol::*;
use std::sync::atomic::AtomicBool;

/// Reads the run's blobs, and keeps new ones in memory.
pub struct Overlay {
    pub stored: FileBlobs,
    pub fresh: MemoryBlobs,
}

impl Overlay {
    pub fn new(folder: &RunFolder) -> Self {
        Self { stored: FileBlobs(folder.clone()), fresh: MemoryBlobs::default() }
    }

    /// Runs the task. Returns any side events, such as TaskFailed, and the result.
    pub fn compute(
        &self,
        service: &mut dyn Service,
        assignment: &Assignment,
    ) -> Result<(Vec<Event>, Event)> {
        let mut events =
            service.handle(&Job { assignment, blobs: self, cancelled: &AtomicBool::new(false) })?;
        let result = events.pop().context("the service gave no result")?;
        Ok((events, result))
    }
}

impl Blobs for Overlay {
    fn get(&self, digest: Digest) -> Result<Vec<u8>, Failure> {
        self.fresh.get(digest).or_else(|_| self.stored.get(digest))
    }

    fn put(&self, bytes: &[u8]) -> Result<Digest, Failure> {
        self.fresh.put(bytes)
    }
}
