//! One run, one writer: a file lock, which the kernel releases however the holder dies.

use crate::{JournalError, error::failed};
use reroll_protocol::RunFolder;
use std::fs::{self, File, TryLockError};
use std::{io::Write, os::unix::fs::MetadataExt, thread, time::Duration};

pub struct Lease {
    folder: RunFolder,
    _lock: File,
}

impl Lease {
    /// Creates the folder if need be. Waits a second, since a killed holder takes a moment to die.
    pub fn acquire(folder: &RunFolder) -> Result<Self, JournalError> {
        fs::create_dir_all(&folder.0).map_err(failed("create", &folder.0))?;
        let path = folder.0.join("lease");
        let inode = folder.0.metadata().map_err(failed("open", &folder.0))?.ino();
        let read = || {
            let text = fs::read_to_string(&path).unwrap_or_default();
            let mut words = text.split(' ').map(str::to_owned);
            (words.next().unwrap_or_default(), words.next())
        };
        // A snapshot that is made of hard links would otherwise share the lock of its original.
        if path.metadata().is_ok_and(|file| file.nlink() > 1)
            && read().1.is_some_and(|owner| owner != inode.to_string())
        {
            fs::remove_file(&path).map_err(failed("remove", &path))?;
        }
        let open = File::options().create(true).append(true).open(&path);
        let mut file = open.map_err(failed("open", &path))?;
        for _ in 0..50 {
            match file.try_lock() {
                Ok(()) => {
                    // The lock holds even if a full disk keeps these from being written.
                    let pid = std::process::id();
                    let _ = file.set_len(0).and_then(|()| write!(file, "{pid} {inode}"));
                    return Ok(Self { folder: folder.clone(), _lock: file });
                }
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => return Err(failed("lock", &path)(error)),
            }
        }
        Err(JournalError::Held { folder: folder.0.clone(), holder: read().0 })
    }

    pub fn folder(&self) -> &RunFolder {
        &self.folder
    }
}
