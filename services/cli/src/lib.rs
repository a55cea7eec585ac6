//! Arguments and terminal output.

mod args;
mod commands;
mod named_step;
mod progress;
mod terminal;
mod validating;

use clap::Parser;
use reroll_config::ConfigError;
use reroll_journal::JournalError;
use reroll_protocol::{Failure, FailureKind};
use std::io::{self, Write};

/// Tokenizing is mostly small allocations. In a process that runs a model, glibc's would all take
/// one lock, since its arenas cannot hold large arrays.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FAILED: i32 = 1;
const BAD_INPUT: i32 = 2;

pub fn main() -> ! {
    reroll_launch::show_notices_with(terminal::notice);
    let status = match commands::dispatch(args::Args::parse()) {
        Ok(()) => 0,
        // As with `reroll log RUN | head`.
        Err(error) if is_broken_pipe(&error) => 0,
        Err(error) => {
            terminal::say(&format!("error: {error:#}"));
            exit_status(&error)
        }
    };
    exit(status)
}

/// Skips the C++ destructors, which crash if a compute thread is still inside libtorch. Whatever
/// matters is in the log by now.
fn exit(status: i32) -> ! {
    let _ = io::stdout().flush();
    reroll_sandbox::remove_temporary_folders();
    // SAFETY: `_exit` takes no pointers and does not return.
    unsafe { libc::_exit(status) }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn exit_status(error: &anyhow::Error) -> i32 {
    let bad_input = error.is::<ConfigError>()
        || matches!(error.downcast_ref(), Some(Failure { kind: FailureKind::Invalid, .. }))
        || matches!(error.downcast_ref(), Some(JournalError::NoRun(_)))
        || matches!(error.downcast_ref(), Some(reroll_bus::BusError::BadAddress(_)));
    if bad_input { BAD_INPUT } else { FAILED }
}
