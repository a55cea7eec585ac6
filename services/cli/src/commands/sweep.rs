//! `run -m`. Each run is a process of its own, since a run sets its process's variables and threads.

use super::{load_runnable, runs::runs};
use crate::terminal::say;
use anyhow::{Result, bail};
use reroll_config::Combination;
use reroll_coordinator::History;
use reroll_journal::holds_run;
use reroll_protocol::{Digest, Failure, RunFolder, Step};
use std::{collections::BTreeSet, env, path::Path, process::Command};

const NAME_CHARS_MAX: usize = 160;

struct Trial {
    combination: Combination,
    folder: RunFolder,
}

struct Sweep {
    /// The words of this command that every run gets.
    arguments: Vec<String>,
    failed: Vec<String>,
}

pub fn sweep(path: &Path, overrides: &[String], halves: bool) -> Result<()> {
    if holds_run(&RunFolder(path.to_owned())) {
        bail!(Failure::invalid(
            "a sweep starts from a YAML file, which `reroll config RUN` prints"
        ));
    }
    // A mistake in the last combination should not wait for all the others.
    let (mut trials, mut roots, mut periods) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for combination in reroll_config::sweep(overrides)? {
        let config = load_runnable(path, &combination.overrides)?.config;
        let folder = RunFolder(Path::new(&config.output_dir).join(folder_name(&combination)));
        trials.push(Trial { combination, folder });
        periods.insert(config.has_validation().then_some(config.eval_steps));
        roots.insert(config.output_dir);
    }
    let ([root], periods) = (&Vec::from_iter(roots)[..], Vec::from_iter(periods)) else {
        bail!(Failure::invalid("a sweep has one output_dir, and gives each run a folder in it"));
    };
    let is_own = |word: &String| {
        overrides.contains(word) || ["-m", "--multirun", "--halve"].contains(&&**word)
    };
    let arguments = env::args().skip(1).filter(|word| !is_own(word)).collect();
    let (mut sweep, count) = (Sweep { arguments, failed: Vec::new() }, trials.len());
    match periods[..] {
        _ if !halves => {}
        [Some(period)] => trials = sweep.halve(trials, period)?,
        _ => bail!(Failure::invalid(
            "--halve needs validation data, and one eval_steps for all runs"
        )),
    }
    for (index, trial) in trials.iter().enumerate() {
        say(&format!("sweep: run {} of {}: {}", index + 1, trials.len(), trial.name()));
        sweep.run(trial, None)?;
    }
    if sweep.failed.len() < count {
        runs(Path::new(root), false)?;
    }
    if !sweep.failed.is_empty() {
        bail!("{} of {count} runs failed: {}", sweep.failed.len(), sweep.failed.join(", "));
    }
    Ok(())
}

impl Sweep {
    /// Trains the trial to its end, or until it has the validation `until`. False if it fails.
    fn run(&mut self, trial: &Trial, until: Option<Step>) -> Result<bool> {
        let folder = trial.folder.0.display().to_string();
        let mut run = Command::new(env::current_exe()?);
        run.args(&self.arguments).args(&trial.combination.overrides);
        run.arg(format!("output_dir='{}'", folder.replace('\'', r"\'")));
        run.args(until.map(|step| format!("--until-validated={step}")));
        // A run that outlived the sweep would keep its lease.
        reroll_sandbox::kill_with_parent(&mut run);
        let has_worked = run.status()?.success();
        self.failed.extend((!has_worked).then_some(folder));
        Ok(has_worked)
    }

    /// Successive halving, down to one trial. It ranks by logged validations alone, so a sweep that is
    /// resumed drops the same trials.
    fn halve(&mut self, mut trials: Vec<Trial>, period: u64) -> Result<Vec<Trial>> {
        let mut step = Step(0);
        while trials.len() > 1 {
            step.0 += period;
            let mut ranked = Vec::new();
            for trial in trials {
                if trial.merit_at(step)?.is_none() {
                    say(&format!("sweep: up to {step} steps: {}", trial.name()));
                    if !self.run(&trial, Some(step))? {
                        continue;
                    }
                }
                let Some(merit) = trial.merit_at(step)? else {
                    bail!("the run {} was stopped; run the same command to go on", trial.name());
                };
                ranked.push((merit, trial));
            }
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            for (_, trial) in ranked.split_off(ranked.len().div_ceil(2)) {
                say(&format!("sweep: dropped after {step} steps: {}", trial.name()));
            }
            trials = ranked.into_iter().map(|(_, trial)| trial).collect();
        }
        Ok(trials)
    }
}

impl Trial {
    fn name(&self) -> String {
        self.combination.varied.join(" ")
    }

    /// The merit of its validation after `step` steps, or of its last if it finished before. None if
    /// it has not come that far.
    fn merit_at(&self, step: Step) -> Result<Option<f64>> {
        if !holds_run(&self.folder) {
            return Ok(None);
        }
        let (folded, History { validations, .. }) = History::read(&self.folder)?;
        let has_come = folded.state.is_finished() || validations.iter().any(|it| it.step >= step);
        let found = validations.iter().rfind(|it| has_come && it.step <= step);
        Ok(found.map(|it| it.evaluation.merit().unwrap_or(f64::NEG_INFINITY)))
    }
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
