//! One file of rollouts for each step.

use crate::{State, rollouts::visit_batch};
use anyhow::{Context, Result};
use reroll_journal::FileBlobs;
use reroll_protocol::{Event, Record, RunFolder};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

pub struct Dumps {
    folder: PathBuf,
    blobs: FileBlobs,
}

impl Dumps {
    pub fn new(folder: PathBuf, run: &RunFolder) -> Self {
        Self { folder, blobs: FileBlobs(run.clone()) }
    }

    /// `state` is the one before `record`. A file that is there is whole, and stays.
    pub fn add(&self, state: &State, record: &Record) -> Result<()> {
        let Event::AdvantagesComputed { step, .. } = record.event else { return Ok(()) };
        let path = self.folder.join(format!("step-{:06}.jsonl", step.0));
        if path.is_file() {
            return Ok(());
        }
        self.write(&path, state, record).with_context(|| format!("cannot write {}", path.display()))
    }

    fn write(&self, path: &Path, state: &State, record: &Record) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        // Always the same name, so that kills leave no heap of drafts.
        let draft = self.folder.join(".tmp-dump");
        let mut out = BufWriter::new(File::create(&draft)?);
        visit_batch(&self.blobs, state, record, |rollout| {
            serde_json::to_writer(&mut out, &rollout)?;
            Ok(out.write_all(b"\n")?)
        })?;
        out.into_inner()?.sync_all()?;
        Ok(fs::rename(draft, path)?)
    }
}
