//! Deletes what the run no longer needs, and keeps its copy elsewhere up to date. Both can take
//! long, so they run on a thread of their own, in order.

use crate::{State, copy::mirror};
use anyhow::{Result, anyhow};
use reroll_protocol::{Event, Record, RunFolder, is_own_name};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::{fs, sync::mpsc};

enum Chore {
    Delete(Vec<PathBuf>),
    Mirror(RunFolder),
}

pub struct Housekeeper {
    folder: RunFolder,
    /// The thread ends with the outcome of the last copy.
    running: Option<(mpsc::Sender<Chore>, JoinHandle<Result<()>>)>,
}

impl Housekeeper {
    pub fn start(
        folder: RunFolder,
        state: &State,
        warn: impl Fn(String) + Send + 'static,
    ) -> Result<Self> {
        let (chores, inbox) = mpsc::channel();
        let source = folder.clone();
        let thread = thread::Builder::new().name("housekeeping".to_owned()).spawn(move || {
            let mut copied = Ok(());
            for chore in inbox {
                match chore {
                    Chore::Delete(paths) => paths.iter().for_each(|path| delete(path)),
                    Chore::Mirror(target) => {
                        copied = mirror(&source, &target)
                            .inspect_err(|error| warn(format!("{error:#}")));
                    }
                }
            }
            copied
        })?;
        let housekeeper = Self { folder, running: Some((chores, thread)) };
        // The previous launch may have been killed in the middle of a copy.
        if !state.checkpoints().is_empty() {
            housekeeper.mirror(state);
        }
        Ok(housekeeper)
    }

    /// Call once the records are durable and before any new task goes out. After a trainer's result
    /// no trainer has a task, so whatever the state does not name is left over.
    pub fn after(&self, records: &[Record], state: &State) {
        let has = |wanted: fn(&Event) -> bool| records.iter().any(|record| wanted(&record.event));
        let ended = state.is_finished() || state.is_stopped();
        let saved = has(|event| matches!(event, Event::CheckpointSaved(_)));
        if !(ended || saved || has(|event| matches!(event, Event::StepTrained { .. }))) {
            return;
        }
        let folder = &self.folder;
        let mut needed: Vec<_> =
            state.checkpoints().iter().map(|kept| folder.checkpoint(kept.policy)).collect();
        let mut found: Vec<_> =
            own_entries(&folder.checkpoints()).chain(own_entries(&folder.weights())).collect();
        if ended {
            found.extend(own_entries(&folder.blobs()).chain(own_entries(&folder.engines())));
        } else {
            let places = |policy| [folder.published(policy), folder.published_folder(policy)];
            needed.extend(state.policies_in_use().flat_map(places));
        }
        found.retain(|path| !needed.contains(path));
        self.order(Chore::Delete(found));
        if ended || saved {
            self.mirror(state);
        }
    }

    fn mirror(&self, state: &State) {
        if let Some(root) = &state.latest().config.checkpoint_config.output_dir {
            self.order(Chore::Mirror(RunFolder(Path::new(root).join(&state.run().0))));
        }
    }

    fn order(&self, chore: Chore) {
        let _ = self.running.as_ref().map(|(chores, _)| chores.send(chore));
    }

    pub fn finish(&mut self) -> Result<()> {
        let Some((chores, thread)) = self.running.take() else { return Ok(()) };
        drop(chores);
        thread.join().map_err(|_| anyhow!("the housekeeping thread panicked"))?
    }
}

pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub(crate) fn own_entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder)
        .filter(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_own_name))
}

/// What cannot be deleted now is found again the next time.
pub(crate) fn delete(path: &Path) {
    let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
}
