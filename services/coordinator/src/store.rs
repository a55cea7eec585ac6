//! The coordinator's disk and clock, behind a trait so that a simulation can replace them.

use crate::clock::now_ms;
use crate::{State, housekeeping::Housekeeper};
use anyhow::Result;
use async_trait::async_trait;
use reroll_journal::{FileBlobs, Writer};
use reroll_protocol::{Blobs, Digest, Record, RunFolder};
use tokio::task::block_in_place;

#[async_trait]
pub trait Store: Send {
    fn folder(&self) -> &RunFolder;
    /// Since the Unix epoch.
    fn now_ms(&self) -> u64;
    /// Durable when it returns. `state` includes the records.
    async fn append(&mut self, records: &[Record], state: &State) -> Result<()>;
    async fn put_blob(&mut self, bytes: Vec<u8>) -> Result<Digest>;
    async fn get_blob(&mut self, digest: Digest) -> Result<Vec<u8>> {
        Ok(block_in_place(|| FileBlobs(self.folder().clone()).get(digest))?)
    }
    /// Waits for whatever still goes on in the background.
    async fn close(&mut self) -> Result<()>;
}

pub struct DiskStore {
    writer: Writer,
    housekeeper: Housekeeper,
}

impl DiskStore {
    /// `warn` hears of background work that failed without harming the run.
    pub fn new(
        writer: Writer,
        state: &State,
        warn: impl Fn(String) + Send + 'static,
    ) -> Result<Self> {
        Ok(Self { housekeeper: Housekeeper::start(writer.folder().clone(), state, warn)?, writer })
    }
}

#[async_trait]
impl Store for DiskStore {
    fn folder(&self) -> &RunFolder {
        self.writer.folder()
    }

    fn now_ms(&self) -> u64 {
        now_ms()
    }

    async fn append(&mut self, records: &[Record], state: &State) -> Result<()> {
        block_in_place(|| self.writer.append(records))?;
        self.housekeeper.after(records, state);
        Ok(())
    }

    async fn put_blob(&mut self, bytes: Vec<u8>) -> Result<Digest> {
        Ok(block_in_place(|| FileBlobs(self.writer.folder().clone()).put(&bytes))?)
    }

    async fn close(&mut self) -> Result<()> {
        block_in_place(|| self.housekeeper.finish())
    }
}
