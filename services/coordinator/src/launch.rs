//! Opens a run for its coordinator: creates it, or resumes it.

use crate::graders::pin_graders;
use crate::opened::{Opened, new_run_id, store_graders_of};
use crate::origin::{Origin, check_origin};
use crate::relaunch::Relaunch;
use crate::{Preflight, folders::own_entries, load_state};
use crate::{clock::record_now, folders::canonical};
use anyhow::Result;
use reroll_config::{Changes, Config};
use reroll_journal::{Lease, holds_run};
use reroll_protocol::*;
use std::path::PathBuf;

/// Starts the config's run, or resumes the one in its `output_dir`.
pub fn launch(
    config: Config,
    preflight: &dyn Preflight,
    notify: &dyn Fn(String),
) -> Result<Opened> {
    let folder = canonical(&RunFolder(PathBuf::from(&config.output_dir)))?;
    if holds_run(&folder) {
        let run = Opened::existing(&folder)?;
        check_origin(&run.state, &config, notify)?;
        return Relaunch::plan(&run.state, &folder, &config, preflight)?.log(run, notify);
    }
    if let Some(origin) = Origin::find(&config)? {
        return origin.resume_in(&folder, &config, preflight, notify);
    }
    check_vacant(&folder)?;
    let started = started(config, preflight)?;
    let lease = Lease::acquire(&folder)?;
    store_graders_of(&started.event, &folder, &folder)?;
    Opened::create(lease, &[started])
}

/// Refuses what [`launch`] would, and writes nothing.
pub fn check_launch(config: Config, preflight: &dyn Preflight) -> Result<()> {
    let folder = canonical(&RunFolder(PathBuf::from(&config.output_dir)))?;
    if holds_run(&folder) {
        let state = load_state(&folder)?.whole()?;
        return Relaunch::plan(&state, &folder, &config, preflight).map(drop);
    }
    check_vacant(&folder)?;
    started(config, preflight).map(drop)
}

/// Refuses a folder with another run's checkpoints, which a new run would delete as leftovers.
fn check_vacant(folder: &RunFolder) -> Result<(), Failure> {
    let is_whole = |path: &PathBuf| {
        path.file_name().is_some_and(|it| !it.as_encoded_bytes().starts_with(b"."))
    };
    match own_entries(&folder.checkpoints()).find(is_whole) {
        Some(path) => Err(Failure::invalid(format!(
            "{} is a checkpoint of a run whose log is gone: choose a new output_dir",
            path.display()
        ))),
        None => Ok(()),
    }
}

/// The first record of a new run.
pub(crate) fn started(config: Config, preflight: &dyn Preflight) -> Result<Record> {
    let found = Setup { inputs: preflight.resolve(&config)?, config };
    let mut setup = Box::new(pin_graders(found, &Changes::new())?);
    preflight.inspect(&setup)?;
    setup.config = setup.config.with_changes(&preflight.batch_sizes(&setup))?;
    let threads = std::thread::available_parallelism()?.get();
    Ok(record_now(Event::RunStarted { run: new_run_id(), setup, threads }))
}
