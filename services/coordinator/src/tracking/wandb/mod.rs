//! `track_with: wandb`. Rows go into a spool file, which a child process reads at its own pace, so
//! nothing that W&B does can hold up the run. Every launch spools the whole log again, and the
//! child skips what W&B already has.

mod supervisor;

use super::{Warn, newest_config};
use crate::State;
use anyhow::{Context, Result};
use reroll_config::{Config, Tracker};
use reroll_protocol::RunFolder;
use serde_json::{Value, json};
use std::fs::{self, File};
use std::{io::Write, path::PathBuf};
use supervisor::Supervisor;

/// The arguments of `wandb.init`.
#[derive(Clone, PartialEq)]
pub struct Target(Value);

impl Target {
    pub fn of(state: &State, folder: &RunFolder) -> Option<Self> {
        let config = newest_config(state);
        let given = &config.tracker_kwargs;
        let filled = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        (config.track_with == Tracker::Wandb).then(|| {
            Self(json!({
                "id": state.run(),
                "dir": given.log_dir.clone().unwrap_or_else(|| folder.0.display().to_string()),
                "project": filled(&given.project),
                "entity": filled(&given.entity),
                "name": filled(&given.name).unwrap_or_else(|| config.exp_name.clone()),
                "notes": filled(&given.notes),
                "tags": Some(&given.tags).filter(|tags| !tags.is_empty()),
                "mode": filled(&given.mode),
                "settings": given.settings,
            }))
        })
    }
}

pub struct Wandb {
    pub target: Target,
    path: PathBuf,
    spool: File,
    spooled: u64,
    /// The rows seen since the last rewind. Those up to `spooled` are in the spool already.
    position: u64,
    supervisor: Supervisor,
}

impl Wandb {
    pub fn start(target: Target, folder: &RunFolder, warn: Warn) -> Result<Self> {
        let path = folder.0.join("wandb/spool.jsonl");
        let start = || {
            fs::create_dir_all(folder.0.join("wandb"))?;
            // Not truncated, since the previous launch's client may still be reading it.
            let _ = fs::remove_file(&path);
            let mut spool = File::create_new(&path)?;
            spool.write_all(format!("{}\n", target.0).as_bytes())?;
            Supervisor::start(path.clone(), warn).map(|supervisor| (spool, supervisor))
        };
        let (spool, supervisor) =
            start().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { target, path, spool, spooled: 0, position: 0, supervisor })
    }

    /// The rows that follow start from the log's first again.
    pub fn rewind(&mut self) {
        self.position = 0;
    }

    pub fn add_row(&mut self, line: &str) -> Result<()> {
        self.position += 1;
        if self.position > self.spooled {
            self.write(line)?;
            self.spooled += 1;
            self.supervisor.expect_row();
        }
        Ok(())
    }

    pub fn set_config(&mut self, config: &Config) -> Result<()> {
        self.write(&format!("{}\n", json!({ "config": config })))
    }

    fn write(&mut self, line: &str) -> Result<()> {
        let written = self.spool.write_all(line.as_bytes());
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Gives the client a limited time for the last rows.
    pub fn finish(self) {
        self.supervisor.finish();
        let _ = fs::remove_file(self.path);
    }
}
