//! Finds the run that a fork came from. Its log names that run, but not where it lies now.

use reroll_journal::Reader;
use reroll_protocol::{Event, RunFolder, RunId};
use std::{fs, path::Path};

/// Looks in the folder that the fork's first settings name, and then beside the fork and beside that
/// folder.
pub fn find(parent: &RunId, fork: &RunFolder, first_output_dir: &Path) -> Option<RunFolder> {
    let beside = |path: &Path| {
        let entries = path.parent().and_then(|above| fs::read_dir(above).ok());
        entries.into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let candidates = [first_output_dir.to_owned()]
        .into_iter()
        .chain(beside(&fork.0))
        .chain(beside(first_output_dir));
    candidates.map(RunFolder).find(|folder| run_in(folder).as_ref() == Some(parent))
}

fn run_in(folder: &RunFolder) -> Option<RunId> {
    let mut found = None;
    let _ = Reader::open(folder).ok()?.read(|_, record| {
        if let Event::RunStarted { run, .. } = record.event {
            found = Some(run);
        }
        Err(anyhow::anyhow!("the first record is enough"))
    });
    found
}
