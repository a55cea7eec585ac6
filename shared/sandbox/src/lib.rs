//! Runs untrusted programs in bubblewrap.
//!
//! A program sees the system's programs and libraries, an empty `/tmp`, and nothing else: no
//! network, no other process, none of the caller's files or environment. The kernel bounds each
//! process, and the caller, while it waits for output, bounds all of them together.

mod janitor;
mod json_lines;
mod launch;
mod running;
mod seccomp;
mod trusted;
mod usage;

pub use janitor::{Janitor, remove_temporary_folders, temporary_folder};
pub use json_lines::{Process, Unanswered};
pub use running::{Ending, Limit, Output, Running};
pub use trusted::{Trusted, kill_with_parent};

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

/// The system's interpreter. One in a home folder is out of the sandbox's sight.
pub const PYTHON: &str = "/usr/bin/python3";

const WALL_TIME_PER_CPU_TIME: u32 = 3;
const WALL_TIME_EXTRA: Duration = Duration::from_secs(5);

/// What a program and all its children may use together.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub cpu_time: Duration,
    /// Ends a program that sleeps. Keep it generous, so that load changes no result.
    pub wall_time: Duration,
    /// Files in `/tmp` may take a further quarter of this.
    pub memory_bytes: u64,
    /// Threads count too.
    pub processes: u64,
    /// The limit on standard output and standard error together.
    pub output_bytes: u64,
}

impl Limits {
    /// A wall time that a program within this CPU time does not reach, even on a busy machine.
    pub fn generous_wall_time(cpu_time: Duration) -> Duration {
        cpu_time * WALL_TIME_PER_CPU_TIME + WALL_TIME_EXTRA
    }
}

/// Starts programs, in bubblewrap unless it is [`unconfined`](Self::unconfined).
#[derive(Clone, Debug)]
pub struct Sandbox {
    bubblewrap: Option<PathBuf>,
}

impl Sandbox {
    /// Runs a program to see that the sandbox works here. The error says why it does not.
    pub fn new() -> Result<Self, String> {
        let sandbox = Self { bubblewrap: Some(launch::find_bubblewrap()?) };
        let limits = Limits {
            cpu_time: Duration::from_secs(10),
            wall_time: Duration::from_secs(60),
            memory_bytes: 64 << 20,
            processes: 4,
            output_bytes: 1 << 16,
        };
        // It forks, because before Linux 5.14 the limit counts the user's processes outside too.
        let trial = sandbox.start(&["/bin/sh", "-c", "(:) && :"], Vec::new(), limits);
        let output = trial.map_err(|error| error.to_string())?.finish(|| false);
        if output.ending == Ending::Exited(0) { Ok(sandbox) } else { Err(output.complaint()) }
    }

    /// Limits without isolation: the program can do whatever the user can, and so evade them.
    pub fn unconfined() -> Self {
        Self { bubblewrap: None }
    }

    /// [`Self::unconfined`], with a warning that says why there is no sandbox.
    pub fn unconfined_because(cause: &str) -> Self {
        let warning = "the model's code runs without a sandbox, since none works here";
        let _ = writeln!(io::stderr(), "warning: {warning}: {cause}");
        Self::unconfined()
    }

    /// `command` begins with an absolute path. The program dies with the calling thread.
    pub fn start(&self, command: &[&str], input: Vec<u8>, limits: Limits) -> io::Result<Running> {
        let launch = match &self.bubblewrap {
            Some(bubblewrap) => launch::confined(bubblewrap, command, &limits)?,
            None => launch::unconfined(command, &limits)?,
        };
        Running::start(launch, input, limits)
    }
}
