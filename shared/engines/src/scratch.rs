//! Folders that every node can reach, and that last as long as their owner.

use std::fs::{self, File};
use std::path::Path;

use reroll_protocol::{Failure, RunFolder};
use tempfile::TempDir;

const PREFIX: &str = ".tmp";
const LOCK_FILE: &str = ".owner";

pub struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    /// Makes a new folder, and deletes any that killed processes have left behind.
    pub fn new(run: &RunFolder) -> Result<Self, Failure> {
        let parent = run.engines();
        let create = || {
            fs::create_dir_all(&parent)?;
            for folder in fs::read_dir(&parent)?.flatten().map(|entry| entry.path()) {
                let lock = File::options().write(true).open(folder.join(LOCK_FILE));
                if lock.is_ok_and(|lock| lock.try_lock().is_ok()) {
                    let _ = fs::remove_dir_all(folder);
                }
            }
            let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(&parent)?;
            // It gets its name only once it is locked, or another's sweep could take it.
            let lock = tempfile::NamedTempFile::new_in(&folder)?;
            lock.as_file().lock()?;
            let _lock = lock.persist(folder.path().join(LOCK_FILE))?;
            Ok(Self { folder, _lock })
        };
        create().map_err(crate::unwritable(&parent))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, text: &str) -> Result<(), Failure> {
        let path = self.path().join(name);
        let parent = path.parent().unwrap_or(self.path());
        fs::create_dir_all(parent)
            .and_then(|()| fs::write(&path, text))
            .map_err(crate::unwritable(&path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_abandoned_folders_are_swept() {
        let parent = tempfile::tempdir().unwrap();
        let run = RunFolder(parent.path().to_owned());
        let (live, Scratch { folder, _lock }) =
            (Scratch::new(&run).unwrap(), Scratch::new(&run).unwrap());
        let abandoned = folder.keep();
        drop(_lock);
        Scratch::new(&run).unwrap();
        assert!(live.path().exists() && !abandoned.exists());
    }
}
