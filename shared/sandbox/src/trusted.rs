//! The user's own programs, which get no sandbox and yet must never outlive their worker.

use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

/// Dropping it kills the program and its children. The program also dies with the thread that
/// started it.
pub struct Trusted(Child);

impl Trusted {
    pub fn spawn(command: &mut Command) -> Result<(Self, ChildStdin, ChildStdout), String> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        // One that hangs never reads the end of its input.
        #[cfg(target_os = "linux")]
        // SAFETY: `prctl` is async-signal-safe, and takes no pointers here.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        let mut child = command.spawn().map_err(|error| {
            format!("cannot start {}: {error}", command.get_program().display())
        })?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        Ok((Self(child), input, output))
    }
}

impl Drop for Trusted {
    fn drop(&mut self) {
        // SAFETY: `kill` takes no pointers, and the group's leader has not been reaped.
        unsafe { libc::kill(-(self.0.id() as i32), libc::SIGKILL) };
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
