//! Deletes what the run no longer needs, and keeps its copy elsewhere up to date. Both can take
//! long, so they run on a thread of their own, in order.

use crate::folders::{delete, own_entries};
use crate::{State, mirror::Mirror};
use anyhow::{Result, anyhow};
use reroll_protocol::{Event, Record, RunFolder, SPARE_WEIGHTS};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

/// The work that waits for the thread. A newer request replaces an older one of its kind, so
/// nothing piles up behind a slow disk.
#[derive(Default)]
struct Work {
    delete: Vec<PathBuf>,
    /// Published weights to keep as [`SPARE_WEIGHTS`].
    spare: Option<PathBuf>,
    mirror: Option<RunFolder>,
}

pub struct Housekeeper {
    folder: RunFolder,
    work: Arc<Mutex<Work>>,
    /// The channel wakes the thread, which ends with the outcome of the last copy.
    running: Option<(mpsc::SyncSender<()>, JoinHandle<Result<()>>)>,
}

/// What the state does not name. If the run has `ended`, no task needs anything either.
pub(crate) fn leftovers(folder: &RunFolder, state: &State, ended: bool) -> Vec<PathBuf> {
    let mut needed: Vec<_> =
        state.checkpoints_on_disk().map(|policy| folder.checkpoint(policy)).collect();
    let mut found: Vec<_> =
        own_entries(&folder.checkpoints()).chain(own_entries(&folder.weights())).collect();
    if ended {
        found.extend(own_entries(&folder.blobs()).chain(own_entries(&folder.engines())));
    } else {
        let places = |policy| [folder.published(policy), folder.published_folder(policy)];
        needed.extend(state.policies_in_use().flat_map(places));
        needed.push(folder.weights().join(SPARE_WEIGHTS));
    }
    found.retain(|path| !needed.contains(path));
    found
}

/// Published weights are not synced to disk, so a machine that went down may have lost parts of them.
fn predates_boot(path: &Path) -> bool {
    let age = path.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
    age.is_some_and(|age| age.as_secs() > rustix::system::sysinfo().uptime as u64)
}

impl Housekeeper {
    pub fn start(folder: RunFolder, state: &State, warn: fn(String)) -> Result<Self> {
        own_entries(&folder.weights()).filter(|it| predates_boot(it)).for_each(|it| delete(&it));
        let (wake, woken) = mpsc::sync_channel(1);
        let work = Arc::<Mutex<Work>>::default();
        let (source, requested) = (folder.clone(), work.clone());
        let thread = thread::Builder::new().name("housekeeping".to_owned()).spawn(move || {
            let (mut copied, mut mirror) = (Ok(()), None::<Mirror>);
            for () in woken {
                let due =
                    std::mem::take(&mut *requested.lock().unwrap_or_else(PoisonError::into_inner));
                due.delete.iter().for_each(|path| delete(path));
                if let Some(path) = due.spare {
                    // If this fails, the next clean-up finds the file again.
                    let _ = fs::rename(&path, path.with_file_name(SPARE_WEIGHTS));
                }
                if let Some(target) = due.mirror {
                    mirror.take_if(|mirror| mirror.target != target);
                    let mirror = mirror.get_or_insert_with(|| Mirror::new(source.clone(), target));
                    copied = mirror.update().inspect_err(|error| warn(format!("{error:#}")));
                }
            }
            copied
        })?;
        let housekeeper = Self { folder, work, running: Some((wake, thread)) };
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
        let mut delete = leftovers(&self.folder, state, ended);
        let is_published = |path: &PathBuf| path.extension().is_some_and(|it| it == "safetensors");
        let spare = delete.iter().position(is_published).filter(|_| !ended);
        let spare = spare.map(|at| delete.remove(at));
        self.request(|work| (work.delete, work.spare) = (delete, spare));
        if ended || saved {
            self.mirror(state);
        }
    }

    fn mirror(&self, state: &State) {
        if let Some(root) = &state.latest().config.checkpoint_config.output_dir {
            let target = RunFolder(Path::new(root).join(&state.run().0));
            self.request(|work| work.mirror = Some(target));
        }
    }

    fn request(&self, change: impl FnOnce(&mut Work)) {
        change(&mut self.work.lock().unwrap_or_else(PoisonError::into_inner));
        // If the channel is full, the thread is about to look anyway.
        let _ = self.running.as_ref().map(|(wake, _)| wake.try_send(()));
    }

    pub fn finish(&mut self) -> Result<()> {
        let Some((wake, thread)) = self.running.take() else { return Ok(()) };
        drop(wake);
        thread.join().map_err(|_| anyhow!("the housekeeping thread panicked"))?
    }
}
