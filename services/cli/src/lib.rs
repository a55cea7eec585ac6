//! Arguments, terminal output and wiring.

mod args;
mod commands;
#[cfg(feature = "torch")]
mod devices;
#[cfg_attr(not(feature = "torch"), path = "no_engine.rs")]
mod engine;
mod estimate;
mod graders;
mod in_process;
mod judges;
mod model_folder;
mod outside;
mod preflight;
mod progress;
mod system_envs;
mod terminal;
mod trust;
mod workers;

use clap::Parser;
use reroll_config::ConfigError;
use reroll_journal::JournalError;
use reroll_protocol::{Failure, FailureKind};
use std::io::{self, Write};

const FAILED: i32 = 1;
const BAD_INPUT: i32 = 2;

pub fn main() -> ! {
    let status = match commands::dispatch(args::Args::parse()) {
        Ok(()) => 0,
        // As with `reroll log RUN | head`.
        Err(error) if is_broken_pipe(&error) => 0,
        Err(error) => {
            terminal::error(&format!("{error:#}"));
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
