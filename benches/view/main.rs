//! How long the pages of `reroll view` take to open on a run of a million responses.
//! `ops/bench view [STEPS]` runs it.

mod large_run;

use reroll_protocol::RunFolder;
use std::{env, process::Command, time::Instant};

const STEPS: u64 = 500;

fn main() {
    let named = env::args().skip(1).find(|word| !word.starts_with('-'));
    let steps = named.map_or(STEPS, |steps| steps.parse().expect("STEPS is a number"));
    // On the disk that holds the build, since `/tmp` may be memory.
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (folder, started) = (RunFolder(dir.path().join("run")), Instant::now());
    let responses = large_run::write(&folder, steps);
    // Or the kernel would write the blobs back during the timings.
    assert!(Command::new("sync").arg("-f").arg(&folder.0).status().unwrap().success());
    println!(
        "{steps} steps and {responses} responses, written in {:.0} s",
        started.elapsed().as_secs_f64()
    );

    let python = env::var("REROLL_BROWSER_PYTHON").unwrap_or_else(|_| "python3".to_owned());
    let mut timings = Command::new(python);
    timings.args(["benches/view/open_pages.py", env!("CARGO_BIN_EXE_reroll")]).arg(&folder.0);
    assert!(timings.arg(steps.to_string()).args(large_run::RARE_WORDS).status().unwrap().success());
}
