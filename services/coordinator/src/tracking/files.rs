//! Where the tracked files go, and keeping one that fails from harming the other.

use super::{dumps::dump, event_file::EventFile, newest_config, points::Point, wandb::Target};
use crate::State;
use anyhow::{Error, Result};
use reroll_config::{Config, Tracker};
use reroll_protocol::{Failure, Record, RunFolder};
use std::io;
use std::path::{Path, PathBuf};

/// Where a run's tracking goes. Runs may share a configured folder, so each gets a subfolder.
#[derive(PartialEq)]
pub struct Destinations {
    events: Option<PathBuf>,
    dumps: Option<PathBuf>,
    pub wandb: Option<Target>,
}

impl Destinations {
    pub fn of(state: &State, folder: &RunFolder) -> Self {
        let (config, run) = (newest_config(state), &state.run().0);
        let events = (config.track_with == Tracker::Tensorboard).then(|| {
            match &config.tracker_kwargs.log_dir {
                Some(root) => Path::new(root).join(&config.exp_name).join(run),
                None => folder.0.join("tensorboard"),
            }
        });
        Self {
            events,
            dumps: config.rollout_dump_dir.as_ref().map(|root| Path::new(root).join(run)),
            wandb: Target::of(state, folder),
        }
    }
}

/// Refuses a config that names an output folder which cannot be written. It leaves nothing behind.
pub fn check_tracking_folders(config: &Config) -> Result<(), Failure> {
    let tracked = config.tracker_kwargs.log_dir.as_ref().and_then(|root| match config.track_with {
        Tracker::Tensorboard => Some(Path::new(root).join(&config.exp_name)),
        Tracker::Wandb => Some(Path::new(root).join("wandb")),
        _ => None,
    });
    let logs = config.logging_dir.as_ref().map(|root| Path::new(root).join(&config.exp_name));
    let copies = config.checkpoint_config.output_dir.as_ref().map(PathBuf::from);
    let folders = [
        ("tracker_kwargs.log_dir", tracked),
        ("logging_dir", logs),
        ("checkpoint_config.output_dir", copies),
        ("rollout_dump_dir", config.rollout_dump_dir.as_ref().map(PathBuf::from)),
    ];
    for (key, folder) in folders {
        let Some(folder) = folder else { continue };
        probe(&folder).map_err(|error| {
            Failure::invalid(format!("{key}: cannot write to {}: {error}", folder.display()))
        })?;
    }
    Ok(())
}

/// Makes and removes a file in `folder`, or in the nearest of its parents that exists.
fn probe(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let nearest = folder.ancestors().find(|path| path.symlink_metadata().is_ok());
    tempfile::tempfile_in(nearest.unwrap_or(&folder)).map(drop)
}

pub struct Files {
    /// `None` if it is not wanted, or has failed.
    events: Option<EventFile>,
    dumps: Option<PathBuf>,
    run: RunFolder,
    failures: Vec<Error>,
}

impl Files {
    /// Feed the result the log from its start. It writes only what the files lack.
    pub fn open(destinations: &Destinations, run: &RunFolder) -> Self {
        let mut failures = Vec::new();
        let events = destinations
            .events
            .as_ref()
            .and_then(|folder| EventFile::open(folder).map_err(|error| failures.push(error)).ok());
        Self { events, dumps: destinations.dumps.clone(), run: run.clone(), failures }
    }

    /// `state` is the one before `record`.
    pub fn add(&mut self, state: &State, record: &Record, point: Option<&Point>) {
        if let Some(point) = point {
            self.failures.extend(attempt(&mut self.events, |events| events.add(point)));
        }
        self.failures.extend(attempt(&mut self.dumps, |to| dump(to, &self.run, state, record)));
    }

    /// Call at the log's end, to drop whatever the event file holds beyond it.
    pub fn caught_up(&mut self) {
        self.failures.extend(attempt(&mut self.events, |events| events.cut()));
    }

    pub fn take_failures(&mut self) -> Vec<Error> {
        std::mem::take(&mut self.failures)
    }
}

/// Gives up on the file if `work` fails.
fn attempt<T>(file: &mut Option<T>, work: impl FnOnce(&mut T) -> Result<()>) -> Option<Error> {
    let error = work(file.as_mut()?).err()?;
    *file = None;
    Some(error)
}
