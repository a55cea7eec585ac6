//! The user's own programs, which get no sandbox and yet must never outlive their worker.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::Janitor;

/// Every descendant inherits this variable, and so is found even outside the process group, as a
/// server does that makes itself a daemon.
const OWNER_VARIABLE: &str = "REROLL_OWNER";
/// `$1` is the process group and `$2` the variable. It scans twice, as a process may be forking.
const KILL_DESCENDANTS: &str = r#"kill -KILL "-$1"
for _ in 1 2; do
  for file in $(grep -lszxF "$2" /proc/[0-9]*/environ); do
    process=${file#/proc/}
    kill -KILL "${process%/environ}"
  done
done"#;

/// The program and all its descendants are killed when this is dropped, or this process ends. The
/// program also dies with the thread that started it.
pub struct Trusted {
    child: Child,
    janitor: Option<Janitor>,
}

/// Has the kernel kill the program when the thread that starts it ends.
pub fn kill_with_parent(command: &mut Command) {
    #[cfg(target_os = "linux")]
    // SAFETY: `prctl` is async-signal-safe, and takes no pointers here.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
}

impl Trusted {
    pub fn spawn(command: &mut Command) -> Result<(Self, ChildStdin, ChildStdout), String> {
        let owner = format!("{:016x}", RandomState::new().hash_one(std::process::id()));
        command.env(OWNER_VARIABLE, &owner);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        // A program that hangs would not notice its stdin closing, so the kernel kills it.
        kill_with_parent(command);
        let mut child = command.spawn().map_err(|error| {
            format!("cannot start {}: {error}", command.get_program().display())
        })?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let (group, mark) = (child.id().to_string(), format!("{OWNER_VARIABLE}={owner}"));
        let mut trusted = Self { child, janitor: None };
        let janitor = Janitor::spawn(KILL_DESCENDANTS, &[group.as_ref(), mark.as_ref()]);
        trusted.janitor = Some(janitor.map_err(|error| format!("cannot start /bin/sh: {error}"))?);
        Ok((trusted, input, output))
    }

    pub fn take_stderr(&mut self) -> Option<ChildStderr> {
        self.child.stderr.take()
    }

    /// None while it runs. It is reaped only when this is dropped.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.child)), options).ok()??;
        let raw = status.exit_status().map(|code| code << 8).or(status.terminating_signal());
        raw.map(ExitStatus::from_raw)
    }
}

impl Drop for Trusted {
    fn drop(&mut self) {
        let _ = self.child.kill();
        // Before the leader is reaped, so that the group's id cannot be another's by then.
        self.janitor = None;
        let _ = self.child.wait();
    }
}
