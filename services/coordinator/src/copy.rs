//! Copies parts of a run into another folder, checking each against its digest.

use crate::folders::delete;
use anyhow::{Context, Result, ensure};
use reroll_journal::{FileBlobs, sync};
use reroll_protocol::{Blobs, Checkpoint, Digest, Record, RunFolder};
use std::fs;

pub fn copy_blobs(source: &RunFolder, target: &RunFolder, record: &Record) -> Result<()> {
    fs::create_dir_all(target.blobs())?;
    for digest in record.event.blobs() {
        FileBlobs(target.clone()).put(&FileBlobs(source.clone()).get(digest)?)?;
    }
    Ok(())
}

/// Refuses a checkpoint with a file that is missing or damaged.
pub fn verify_checkpoint(folder: &RunFolder, checkpoint: &Checkpoint) -> Result<()> {
    for (name, logged) in &checkpoint.files {
        let path = folder.checkpoint(checkpoint.policy).join(name);
        let found =
            Digest::of_file(&path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            found == *logged,
            "{} is damaged: its content does not match its digest",
            path.display()
        );
    }
    Ok(())
}

/// Copies a checkpoint whole or not at all. Call [`verify_checkpoint`] first.
pub fn copy_checkpoint(
    source: &RunFolder,
    target: &RunFolder,
    checkpoint: &Checkpoint,
) -> Result<()> {
    let (from, to) = (source.checkpoint(checkpoint.policy), target.checkpoint(checkpoint.policy));
    let draft = target.checkpoints().join(".tmp-copy");
    let copy = || {
        delete(&draft);
        fs::create_dir_all(&draft)?;
        for name in checkpoint.files.keys() {
            let file = draft.join(name);
            let parent = file.parent().unwrap_or(&draft);
            fs::create_dir_all(parent)?;
            fs::copy(from.join(name), &file)?;
            sync(&file)?;
            sync(parent)?;
        }
        sync(&draft)?;
        delete(&to);
        fs::rename(&draft, &to)?;
        sync(&target.checkpoints())
    };
    copy().inspect_err(|_| delete(&draft)).with_context(|| format!("cannot write {}", to.display()))
}
