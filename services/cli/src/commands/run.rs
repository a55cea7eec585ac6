//! `run` and `fork`: a coordinator, and the workers that share its process.

use super::serve::{export_metrics, interrupted};
use super::{load_runnable, parse_overrides};
use crate::args::Hosting;
use crate::progress::{Progress, before_and_after};
use crate::terminal::{notice, print, say};
use anyhow::{Result, bail};
use clap::ValueEnum;
use reroll_bus::{Bus, LocalBus, NatsBus, serve_blobs};
use reroll_config::{Changes, Config};
use reroll_coordinator::*;
use reroll_journal::{FileBlobs, holds_run};
use reroll_launch::WorkerKind;
use reroll_launch::engine::{self, Engine};
use reroll_launch::estimate::{self, Hosted};
use reroll_launch::{preflight::LocalFiles, system_envs, trust, workers::Workers};
use reroll_protocol::{Failure, Inputs, RunFolder, Setup, Step};
use std::{fs::File, io, os::fd::AsFd, path::Path, sync::Arc, time::Duration};
use tokio::{runtime::Runtime, sync::mpsc};

pub fn run(path: &Path, overrides: &[String], hosting: Hosting, files: LocalFiles) -> Result<()> {
    let folder = RunFolder(path.to_owned());
    let files = hosted_by(&hosting, files);
    if holds_run(&folder) {
        if !overrides.is_empty() {
            bail!(Failure::invalid(format!(
                "a run's folder takes no overrides: change it with `reroll set {} KEY=VALUE`",
                folder.quoted()
            )));
        }
        let run = Opened::existing(&folder)?;
        files.authorize(&folder, &run.state)?;
        // This finds the config file, for its secrets. `go_on` looks for the files again, since the
        // variables that are exported here may name another hub cache.
        let mut found = run.state.clone();
        found.relocate(&folder, &files)?;
        // SAFETY: the first threads are those that `host` starts.
        unsafe { system_envs::export_logged(found.latest(), &hosting.workers())? };
        let admit = |run: &State| admit(&run.latest().config, Some(&run.latest().inputs), &files);
        return host(hosting, || run.go_on(&files, admit));
    }
    let loaded = load_runnable(path, overrides)?;
    // SAFETY: the first threads are those that `host` starts.
    unsafe { system_envs::export((&loaded.config, loaded.secrets), &hosting.workers(), None)? };
    host(hosting, || {
        loaded.notices.into_iter().for_each(notice);
        let config = super::export::with_runs_exported(loaded.config, &files)?;
        let files = LocalFiles { open_sizes: loaded.open_sizes, ..files.launching(path, &config)? };
        admit(&config, None, &files)?;
        launch(config, &files, &notice)
    })
}

pub fn fork(
    folder: RunFolder,
    step: Step,
    overrides: &[String],
    hosting: Hosting,
    files: LocalFiles,
) -> Result<()> {
    let (mut parent, files) = (Parent::read(folder.clone(), step)?, hosted_by(&hosting, files));
    files.authorize(&folder, &parent.state)?;
    parent.state.relocate(&folder, &files)?;
    let mut changes = parse_overrides(&parent.state, step, overrides)?;
    let Some(serde_json::Value::String(target)) = changes.remove("output_dir") else {
        bail!(Failure::invalid("a fork needs a folder of its own: add output_dir=..."));
    };
    let Setup { config, inputs } = parent.state.setup_at(step);
    let setup = Setup { config: config.with_changes(&changes)?, inputs: inputs.clone() };
    // SAFETY: the first threads are those that `host` starts.
    unsafe { system_envs::export_logged(&setup, &hosting.workers())? };
    admit(&setup.config, Some(&setup.inputs), &files)?;
    host(hosting, || parent.fork(&RunFolder(target.into()), &changes, &files, &notice))
}

/// Refuses a run whose folders cannot be written, or which would not fit in memory. `logged` are
/// the inputs that a log has settled, engines included.
fn admit(config: &Config, logged: Option<&Inputs>, files: &LocalFiles) -> Result<(), Failure> {
    check_tracking_folders(config)?;
    if let Some(inputs) = logged {
        return estimate::admit_found(config, inputs, files.hosted);
    }
    let plan = files.plan(config);
    plan.stand_ins().into_iter().for_each(notice);
    estimate::admit(config, files.hosted.built_in(&plan.engines()))
}

fn hosted_by(hosting: &Hosting, files: LocalFiles) -> LocalFiles {
    let kinds = hosting.workers();
    let grades = kinds.contains(&WorkerKind::Reward);
    let plays = kinds.contains(&WorkerKind::Environment);
    LocalFiles { grades, plays, hosted: Hosted::new(&kinds), ..files }
}

/// Everything that can be refused at once is checked before `open` creates or changes the run.
fn host(hosting: Hosting, open: impl FnOnce() -> Result<Opened>) -> Result<()> {
    let kinds = hosting.workers();
    if hosting.nats.is_none() && kinds.len() < WorkerKind::value_variants().len() {
        bail!(Failure::invalid(
            "--services leaves services out, and without --nats nobody else can run them",
        ));
    }
    let engine = Engine::new(hosting.nats.is_none());
    let computes = kinds.iter().any(|kind| kind.runs_a_model());
    if computes {
        Engine::prepare()?;
    }
    let runtime = Runtime::new()?;
    let bus: Arc<dyn Bus> = match &hosting.nats {
        Some(url) => Arc::new(runtime.block_on(NatsBus::connect(url))?),
        None => Arc::new(LocalBus::default()),
    };
    export_metrics(hosting.metrics)?;
    let run = open()?;
    run.state.setups().for_each(trust::allow);
    let folder = run.writer.folder().clone();
    edited_graders(run.state.latest(), &Changes::new()).into_iter().for_each(notice);
    if computes {
        engine::announce_devices(run.state.latest());
    }

    let ending = runtime.block_on(async {
        let mut workers = Workers::new(bus.clone(), engine);
        kinds.iter().try_for_each(|kind| workers.host(*kind, run.state.latest()))?;
        let ending = coordinate(run, bus, hosting.until_validated.map(Step)).await;
        workers.leave().await;
        ending
    });
    // A compute thread may still be waiting for a blob, and would panic without the timers.
    std::mem::forget(runtime);
    let again = format!(
        "everything so far is in the log; run the same command, or `reroll run {}`, to go on",
        folder.quoted()
    );
    let mend =
        "mend the cause below and run the same command again, or `reroll fork` an earlier step";
    match ending.inspect_err(|_| notice(format!("everything so far is in the log: {mend}")))? {
        Ok(Ending::Finished) => summarize(&folder),
        Ok(Ending::Stopped) if hosting.until_validated.is_some() => Ok(()),
        Ok(Ending::Stopped) => conclude(&load_state(&folder)?.state, &format!("stopped: {again}")),
        Err(signal) => {
            say(&format!("interrupted: {again}"));
            crate::exit(128 + signal)
        }
    }
}

/// Runs the coordinator to its end. The inner error is the number of a signal that interrupted it.
async fn coordinate(
    Opened { writer, state }: Opened,
    bus: Arc<dyn Bus>,
    last_validation: Option<Step>,
) -> Result<Result<Ending, i32>> {
    let folder = writer.folder().clone();
    if is_coordinated(&*bus, state.run()).await {
        bail!(
            "a copy of this run already has a coordinator on this NATS server; `reroll fork` makes a run of its own"
        );
    }
    let interrupted = interrupted()?;
    let blob_requests = bus.subscribe(state.run().blob_subject()).await?;
    let (blob_bus, blobs) = (bus.clone(), FileBlobs(folder.clone()));
    tokio::spawn(async move { serve_blobs(&*blob_bus, blob_requests, &blobs).await });

    let (updates, mut shown) = mpsc::channel(UPDATES_UNSHOWN_MAX);
    let mut progress = Progress::new(&state, folder.clone());
    progress.line(&opening_line(&state, &folder));
    // A thread of its own, so that a blocked terminal cannot hold up heartbeats.
    let display = tokio::task::spawn_blocking(move || {
        while let Some(update) = shown.blocking_recv() {
            progress.show(update);
        }
        progress.clear();
    });
    // This bypasses std's lock on stdout. Held during a stalled write, it would block the exit.
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let store = DiskStore::new(writer, &state, stdout, |text| say(&format!("warning: {text}")))?;
    let coordinator =
        Coordinator::new(state, store, bus, updates).stopping_after_validation(last_validation);
    let coordinating = tokio::spawn(coordinator.run(listen(&folder)?));
    let abort = coordinating.abort_handle();
    let ending = tokio::select! {
        ending = coordinating => ending?.map(Ok),
        signal = interrupted => Ok(Err(signal)),
    };
    abort.abort();
    // The coordinator may be deep in a copy, which must not hold up Ctrl-C.
    let _ = tokio::time::timeout(Duration::from_secs(2), display).await;
    ending
}

fn opening_line(state: &State, folder: &RunFolder) -> String {
    let (run, place, done, planned) =
        (state.run(), folder.0.display(), state.steps_done(), state.steps_planned());
    match state.paused() {
        Some(reason) => {
            format!(
                "run {run} in {place} is paused: {reason}\ngo on with `reroll resume {}`",
                folder.quoted()
            )
        }
        None if state.is_finished() && state.has_stalled() => {
            format!(
                "run {run} in {place} has finished; a higher early_stopping_patience extends it"
            )
        }
        None if state.is_finished() => {
            format!("run {run} in {place} has finished; a higher max_steps extends it")
        }
        None if done == Step(0) => {
            format!("run {run} in {place}: {planned} steps of {}", state.config().policy_model())
        }
        None => format!("run {run} in {place}: resuming after {done} of {planned} steps"),
    }
}

fn summarize(folder: &RunFolder) -> Result<()> {
    let (folded, history) = History::read(folder)?;
    let state = folded.whole()?;
    let mut validations = before_and_after(&history.validations, &state);
    if state.has_stopped_early() {
        validations += "stopped early, since validation no longer improves\n";
    }
    let (steps, digest) = (state.steps_done(), state.head().digest);
    conclude(&state, &format!("{validations}finished {steps} steps; weights_digest {digest}"))
}

/// Prints the closing text: to stdout, or to stderr if stdout carries the metrics.
fn conclude(state: &State, text: &str) -> Result<()> {
    match state.latest().config.track_with {
        reroll_config::Tracker::Stdout => say(text),
        _ => print(text)?,
    }
    Ok(())
}
