//! What `cargo install` and the archive call `reroll`. The loader ends a program whose libraries are
//! missing before any of its code runs, so this one links none, checks for them and hands over.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

const PROGRAM: &str = "reroll-torch";
/// The versions of `ops/setup.sh`.
const WHEELS: &str = "torch==2.11.0 nvidia-cuda-cupti==13.0.85 nvidia-cuda-runtime==13.0.96";

pub fn main() -> ExitCode {
    let complaint = match env::current_exe() {
        Ok(launcher) => hand_over(&launcher.with_file_name(PROGRAM)),
        Err(error) => format!("cannot tell where reroll is installed: {error}"),
    };
    eprintln!("error: {complaint}");
    ExitCode::FAILURE
}

/// Returns only if the program cannot start, with the reason.
fn hand_over(program: &Path) -> String {
    let missing = missing_libraries(program);
    if !missing.is_empty() {
        return instructions(program, &missing);
    }
    let error = Command::new(program).arg0("reroll").args(env::args_os().skip(1)).exec();
    format!("cannot start {}, which belongs beside reroll: {error}", program.display())
}

/// Asks the loader, as `ldd` does, so that every place it searches counts.
fn missing_libraries(program: &Path) -> Vec<String> {
    let mut trace = Command::new(program);
    trace.env("LD_TRACE_LOADED_OBJECTS", "1").stdin(Stdio::null());
    let listing = trace.output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listing)
        .lines()
        .filter_map(|line| Some(line.trim().strip_suffix(" => not found")?.to_owned()))
        .collect()
}

fn instructions(program: &Path, missing: &[String]) -> String {
    // The folder that build.rs puts first on the search path.
    let folder = program.ancestors().nth(2).unwrap_or(Path::new("/")).join("lib/reroll");
    let quoted = folder.display().to_string().replace('\'', r"'\''");
    format!(
        "reroll needs libtorch, and cannot find {}. Install it (1.2 GB) with:\n\n    \
         python3 -m pip install --upgrade --no-deps --only-binary=:all: --python-version 3.11 \
         --target '{quoted}' {WHEELS}\n\n\
         If that version is here already, add its `lib` folder to LD_LIBRARY_PATH.",
        missing.join(", ")
    )
}
