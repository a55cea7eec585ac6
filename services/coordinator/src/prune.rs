//! Deletes the checkpoints whose weights the log can rebuild.

use crate::copy::verify_checkpoint;
use crate::folders::{canonical, delete};
use crate::housekeeping::leftovers;
use crate::{Command, Opened, Preflight, State, load_state, read_log, send_command};
use anyhow::{Context, Result, bail};
use reroll_journal::FileBlobs;
use reroll_protocol::{Blobs, Failure, RunFolder, Setup, Step};
use serde::Serialize;
use std::{os::unix::fs::MetadataExt, path::Path};
use walkdir::WalkDir;

#[derive(Serialize)]
pub struct Pruned {
    pub freed_bytes: u64,
    /// The steps whose checkpoints are gone.
    pub deleted: Vec<Step>,
    pub kept: Vec<Step>,
}

/// Keeps the latest checkpoint and the best. With `inexact` it also deletes weights that a rebuild
/// gives only up to rounding.
pub fn prune(folder: &RunFolder, inexact: bool, preflight: &dyn Preflight) -> Result<Pruned> {
    let folder = &canonical(folder)?;
    let mut state = load_state(folder)?.whole()?;
    let mut policies = Vec::from_iter(state.prunable_checkpoints());
    if let Some(end) = policies.iter().map(|policy| policy.version.step()).max() {
        if let Some(why) = why_inexact(&state).filter(|_| !inexact) {
            bail!(Failure::invalid(format!(
                "{why}, so rebuilt weights may differ in their last bits; --inexact prunes all the same"
            )));
        }
        let mut verify = || {
            state.relocate(folder, preflight)?;
            verify_sources(folder, &state, end)
        };
        verify().context("nothing is pruned, since it could not be rebuilt")?;
    }
    let (_, is_live) = send_command(folder, &Command::Prune(policies.clone()))?;
    // The lease keeps a coordinator from starting while its unfinished files are deleted.
    let held = (!is_live).then(|| Opened::existing(folder)).transpose()?;
    let state =
        held.as_ref().map_or_else(|| load_state(folder)?.whole(), |it| Ok(it.state.clone()))?;
    policies.retain(|policy| state.checkpoints_on_disk().all(|kept| kept != *policy));
    let paths = match held {
        Some(_) => leftovers(folder, &state, true),
        None => policies.iter().map(|policy| folder.checkpoint(*policy)).collect(),
    };
    Ok(Pruned {
        freed_bytes: paths.iter().map(|path| free(path)).sum::<Result<_>>()?,
        deleted: policies.iter().map(|policy| policy.version.step()).collect(),
        kept: state.checkpoints().iter().map(|kept| kept.policy.version.step()).collect(),
    })
}

fn why_inexact(state: &State) -> Option<&'static str> {
    let is_off_the_cpu = |Setup { config, inputs }: &Setup| {
        let mut roles = config.model_roles().into_iter();
        !inputs.engines.is_empty() || roles.any(|role| !config.placement(role).gpus.is_empty())
    };
    let reasons = [
        (state.setups().any(is_off_the_cpu), "the run is written for GPUs or outside engines"),
        // Only that version's runs have this mark.
        (state.latest().inputs.sums_components, "the run began on the kernels of reroll 0.1.0"),
        (state.was_rebased, "a rebuild of this run has ended on other weights before"),
    ];
    reasons.into_iter().find_map(|(holds, why)| holds.then_some(why))
}

/// Reads all that stands in for the checkpoints up to step `end`.
fn verify_sources(folder: &RunFolder, state: &State, end: Step) -> Result<()> {
    state.checkpoints().last().map_or(Ok(()), |latest| verify_checkpoint(folder, latest))?;
    state.setup_at(Step(0)).inputs.models().try_for_each(|model| model.verify(|_| true))?;
    let blobs = FileBlobs(folder.clone());
    let folded = read_log(folder, |_, record| {
        let is_needed = record.event.step().is_some_and(|step| step < end);
        let mut needed = record.event.blobs().into_iter().filter(|_| is_needed);
        Ok(needed.try_for_each(|digest| blobs.get(digest).map(drop))?)
    });
    folded?.whole().map(drop)
}

/// Deletes `path`, and counts the bytes of the files that have no other name.
fn free(path: &Path) -> Result<u64> {
    let files = WalkDir::new(path).into_iter().flatten().filter_map(|it| it.metadata().ok());
    let bytes = files.filter(|it| it.is_file() && it.nlink() == 1).map(|it| it.len()).sum();
    delete(path);
    anyhow::ensure!(!path.exists(), "cannot delete {}", path.display());
    Ok(bytes)
}
