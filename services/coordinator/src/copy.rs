//! Copies parts of a run into another folder, checking each against its digest.

use crate::housekeeping::{delete, own_entries};
use crate::{launch::canonical, read_log};
use anyhow::{Context, Result, ensure};
use reroll_journal::{FileBlobs, Head, Lease, Writer, holds_run, sync};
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

/// The checkpoint must have been verified.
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

/// Brings `target` up to date as a whole run that can be resumed: log, blobs and kept checkpoints.
pub fn mirror(source: &RunFolder, target: &RunFolder) -> Result<()> {
    let context = || format!("cannot copy the run to {}", target.0.display());
    if canonical(target).is_ok_and(|target| target == *source) {
        return Ok(());
    }
    update_mirror(source, target).with_context(context)
}

fn update_mirror(source: &RunFolder, target: &RunFolder) -> Result<()> {
    let lease = Lease::acquire(target)?;
    let mut last_copied = None;
    let mut copied = Head::default();
    if holds_run(target) {
        let keep_last = |_: Option<&_>, record: &Record| {
            last_copied = Some(record.clone());
            Ok(())
        };
        copied = read_log(target, keep_last)?.whole()?.1;
    }
    let (mut seen, mut missing) = (0, Vec::new());
    let compare = |_: Option<&_>, record: &Record| {
        seen += 1;
        if seen > copied.events {
            missing.push(record.clone());
        } else if seen == copied.events {
            ensure!(last_copied.as_ref() == Some(record), "the copy has gone on by itself");
        }
        Ok(())
    };
    let (state, _) = read_log(source, compare)?.whole()?;
    ensure!(seen >= copied.events, "the copy has gone on by itself");

    missing.iter().try_for_each(|record| copy_blobs(source, target, record))?;
    for checkpoint in
        state.checkpoints().iter().filter(|kept| !target.checkpoint(kept.policy).exists())
    {
        verify_checkpoint(source, checkpoint)?;
        copy_checkpoint(source, target, checkpoint)?;
    }
    if holds_run(target) {
        Writer::resume(lease, copied)?.append(&missing)?;
    } else {
        Writer::create(lease, &missing)?;
    }
    let kept: Vec<_> =
        state.checkpoints().iter().map(|kept| target.checkpoint(kept.policy)).collect();
    own_entries(&target.checkpoints())
        .filter(|path| !kept.contains(path))
        .for_each(|path| delete(&path));
    Ok(())
}
