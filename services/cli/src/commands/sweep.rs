//! `run -m`. Each run is a process of its own, since a run sets its process's variables and threads.

use super::{load_runnable, runs::runs};
use crate::terminal::say;
use anyhow::{Result, bail};
use reroll_config::Combination;
use reroll_journal::holds_run;
use reroll_protocol::{Digest, Failure, RunFolder};
use std::{env, path::Path, process::Command};

const NAME_CHARS_MAX: usize = 160;

pub fn sweep(path: &Path, overrides: &[String]) -> Result<()> {
    if holds_run(&RunFolder(path.to_owned())) {
        bail!(Failure::invalid(
            "a sweep starts from a YAML file, which `reroll config RUN` prints"
        ));
    }
    // A mistake in the last combination should not wait for all the others.
    let (mut planned, mut root) = (Vec::new(), None);
    for combination in reroll_config::sweep(overrides)? {
        let parent = load_runnable(path, &combination.overrides)?.config.output_dir;
        let folder = Path::new(&parent).join(folder_name(&combination));
        planned.push((combination, folder));
        if *root.get_or_insert_with(|| parent.clone()) != parent {
            bail!(Failure::invalid(
                "a sweep has one output_dir, and gives each run a folder in it"
            ));
        }
    }
    let is_swept =
        |word: &String| overrides.contains(word) || ["-m", "--multirun"].contains(&&**word);
    let others = Vec::from_iter(env::args().skip(1).filter(|word| !is_swept(word)));
    let mut failed = Vec::new();
    for (index, (combination, folder)) in planned.iter().enumerate() {
        say(&format!(
            "sweep: run {} of {}: {}",
            index + 1,
            planned.len(),
            combination.varied.join(" ")
        ));
        let quoted = folder.display().to_string().replace('\'', r"\'");
        let mut run = Command::new(env::current_exe()?);
        run.args(&others).args(&combination.overrides).arg(format!("output_dir='{quoted}'"));
        // A run that outlived the sweep would keep its lease.
        reroll_sandbox::kill_with_parent(&mut run);
        if !run.status()?.success() {
            failed.push(folder.display().to_string());
        }
    }
    if failed.len() < planned.len() {
        runs(Path::new(&root.unwrap_or_default()), false)?;
    }
    if !failed.is_empty() {
        bail!("{} of {} runs failed: {}", failed.len(), planned.len(), failed.join(", "));
    }
    Ok(())
}

/// It depends on the run's own values alone, so a sweep may be given more values later.
fn folder_name(combination: &Combination) -> String {
    let mut varied = combination.varied.clone();
    varied.sort();
    let whole = if varied.is_empty() { "run".to_owned() } else { varied.join("+") };
    let safe = |c: char| if c.is_ascii_alphanumeric() || "=+-._".contains(c) { c } else { '_' };
    let name = String::from_iter(whole.chars().take(NAME_CHARS_MAX).map(safe));
    if name == whole {
        name
    } else {
        format!("{name}-{:.8}", Digest::of(whole.as_bytes()).to_string())
    }
}
