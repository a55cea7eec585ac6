//! Outside engines: real ranks, real servers where one is installed, and mocks for servers' faults.

mod choice;
mod mock;
mod ranks;
mod servers;

use crate::harness::*;
use std::process::Command;

const NAMED: &str = "engines=named";

fn metric(run: &Run, step: usize, name: &str) -> f64 {
    run.status()["metrics"][step][name].as_f64().unwrap_or_else(|| panic!("there is no {name}"))
}

fn export(run: &Run, flags: &[&str]) -> String {
    let folder = run.dir.path().join(format!("export{}", flags.concat())).display().to_string();
    run.command("export", &[flags, &["--force", &folder]].concat()).ok();
    folder
}

fn python(script: &str, arguments: &[&str]) -> String {
    let output = Command::new("python3")
        .arg(format!("tests/e2e/engines/{script}"))
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The processes whose command line has all these words.
fn processes_with(words: &[&str]) -> Vec<i32> {
    let has_words = |folder: &std::path::PathBuf| {
        let line =
            String::from_utf8_lossy(&std::fs::read(folder.join("cmdline")).unwrap_or_default())
                .into_owned();
        words.iter().all(|word| line.contains(word))
    };
    entries("/proc")
        .into_iter()
        .filter(has_words)
        .filter_map(|it| it.file_name()?.to_str()?.parse().ok())
        .collect()
}

fn kill(process: i32) {
    // SAFETY: `kill` takes no pointers.
    assert_eq!(unsafe { libc::kill(process, libc::SIGKILL) }, 0);
}
