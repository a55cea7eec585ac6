//! Cleans up after this process however it ends, even by SIGKILL.
//!
//! A janitor is a shell that waits on a pipe from this process. The kernel closes that pipe when
//! the process dies, and the shell then does its one job.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use tempfile::TempDir;

/// Dropping it runs the clean-up at once, and waits for it.
pub struct Janitor(Child);

impl Janitor {
    /// `script` gets `arguments` as `$1` and so on.
    pub(crate) fn spawn(script: &str, arguments: &[&std::ffi::OsStr]) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        let script = format!("trap '' HUP INT TERM; read -r _; {script}");
        shell.args(["-c", &script, "reroll-janitor"]).args(arguments);
        shell.env_clear().env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin");
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // In a group of its own, so that a signal to this process's group spares it.
        shell.process_group(0).spawn().map(Self)
    }

    /// Removes a file or folder of reroll's own.
    pub fn removing(path: &Path) -> io::Result<Self> {
        Self::spawn(r#"rm -rf -- "$1""#, &[path.as_os_str()])
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}

/// Holds all of this process's temporary folders.
static ROOT: Mutex<Option<(TempDir, Janitor)>> = Mutex::new(None);

/// A private folder that outlives neither its owner nor this process.
pub fn temporary_folder() -> io::Result<TempDir> {
    let mut slot = ROOT.lock().unwrap_or_else(PoisonError::into_inner);
    // A worker may run for longer than the system keeps idle temporary folders.
    let (root, janitor) = match slot.take().filter(|(root, _)| root.path().exists()) {
        Some(existing) => existing,
        None => {
            let root = TempDir::with_prefix("reroll-")?;
            let janitor = Janitor::removing(root.path())?;
            (root, janitor)
        }
    };
    TempDir::new_in(&slot.insert((root, janitor)).0)
}

/// Removes this process's temporary folders now, so that they are gone by the time it has exited.
pub fn remove_temporary_folders() {
    *ROOT.lock().unwrap_or_else(PoisonError::into_inner) = None;
}
