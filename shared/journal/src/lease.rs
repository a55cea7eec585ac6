//! One run, one writer: a file lock, which the kernel releases however the holder dies.

use crate::{JournalError, error::failed};
use reroll_protocol::RunFolder;
use std::fs::{self, File, TryLockError};
use std::{io::Write, thread, time::Duration};

pub struct Lease {
    folder: RunFolder,
    _lock: File,
}

impl Lease {
    /// Creates the folder if need be. Waits a second, since a killed holder takes a moment to die.
    pub fn acquire(folder: &RunFolder) -> Result<Self, JournalError> {
        fs::create_dir_all(&folder.0).map_err(failed("create", &folder.0))?;
        let path = folder.0.join("lease");
        let open = File::options().create(true).append(true).open(&path);
        let mut file = open.map_err(failed("open", &path))?;
        for _ in 0..50 {
            match file.try_lock() {
                Ok(()) => {
                    // The process id only serves a message, so a full disk may lose it.
                    let _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
                    return Ok(Self { folder: folder.clone(), _lock: file });
                }
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => return Err(failed("lock", &path)(error)),
            }
        }
        let holder = fs::read_to_string(&path).unwrap_or_default();
        Err(JournalError::Held { folder: folder.0.clone(), holder })
    }

    pub fn folder(&self) -> &RunFolder {
        &self.folder
    }
}
