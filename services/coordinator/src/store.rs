//! The coordinator's disk and clock, behind a trait so that a simulation can replace them.

use crate::clock::now_ms;
use crate::{State, housekeeping::Housekeeper, tracking::Tracking};
use anyhow::Result;
use async_trait::async_trait;
use reroll_journal::{FileBlobs, Writer};
use reroll_protocol::{Blobs, Digest, Record, RunFolder};
use std::io::Write;
use tokio::task::block_in_place;

#[async_trait]
pub trait Store: Send {
    fn folder(&self) -> &RunFolder;
    /// Milliseconds since the Unix epoch.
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
    /// None once the store is closed.
    tracking: Option<Tracking>,
}

impl DiskStore {
    /// `warn` is told of background work that failed without harming the run.
    pub fn new(
        writer: Writer,
        state: &State,
        stdout: impl Write + Send + 'static,
        warn: fn(String),
    ) -> Result<Self> {
        let housekeeper = Housekeeper::start(writer.folder().clone(), state, warn)?;
        let tracking = Some(Tracking::start(&writer, state, stdout, warn)?);
        Ok(Self { writer, housekeeper, tracking })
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
        self.tracking.iter().for_each(|tracking| block_in_place(|| tracking.send(records)));
        Ok(())
    }

    async fn put_blob(&mut self, bytes: Vec<u8>) -> Result<Digest> {
        Ok(block_in_place(|| FileBlobs(self.writer.folder().clone()).put(&bytes))?)
    }

    async fn close(&mut self) -> Result<()> {
        if let Some(tracking) = self.tracking.take() {
            tracking.finish().await;
        }
        let copied = block_in_place(|| self.housekeeper.finish());
        reroll_telemetry::await_last_scrape().await;
        copied
    }
}
