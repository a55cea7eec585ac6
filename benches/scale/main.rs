//! What coordinator, log and bus cost in a large run. `ops/bench scale [steps|log]` runs it.

mod long_log;
#[path = "../../tests/support/nats.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod nats;
mod wide_steps;

use std::process::{Command, Stdio};

fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, bench) in [("steps", wide_steps::run as fn()), ("log", long_log::run)] {
        if named.is_empty() || named.iter().any(|word| word == name) {
            bench();
        }
    }
}

fn reroll(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_reroll"));
    command.args(args).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// On the disk that holds the build, since `/tmp` may be memory.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}
