//! One file of rollouts for each step.

use crate::{State, rollouts::visit_batch};
use anyhow::{Context, Result};
use reroll_journal::FileBlobs;
use reroll_protocol::{Event, Record, RunFolder};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

/// Writes the batch that `record` logs, if any, into `folder`. `state` is the one before `record`.
pub fn dump(folder: &Path, run: &RunFolder, state: &State, record: &Record) -> Result<()> {
    let Event::AdvantagesComputed { step, .. } = record.event else { return Ok(()) };
    let path = folder.join(format!("step-{:06}.jsonl", step.0));
    // A file gets its name only once it is complete.
    if path.is_file() {
        return Ok(());
    }
    let write = || {
        fs::create_dir_all(folder)?;
        // Always the same name, so that kills leave no heap of drafts.
        let draft = folder.join(".tmp-dump");
        let mut out = BufWriter::new(File::create(&draft)?);
        visit_batch(&FileBlobs(run.clone()), state, record, |rollout| {
            serde_json::to_writer(&mut out, &rollout)?;
            Ok(out.write_all(b"\n")?)
        })?;
        out.into_inner()?.sync_all()?;
        anyhow::Ok(fs::rename(draft, &path)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
