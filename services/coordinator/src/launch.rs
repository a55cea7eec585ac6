//! Opens a run for its coordinator: creates it, or resumes it.

use crate::graders::{pin_graders, store_graders};
use crate::origin::{Origin, check_origin};
use crate::{Command, Preflight, State, housekeeping::own_entries, load_state};
use crate::{relaunch::Relaunch, store::now_ms};
use anyhow::{Context, Result};
use reroll_config::{Changes, Config};
use reroll_journal::{FileBlobs, JournalError, Lease, Writer, holds_run};
use reroll_protocol::*;
use std::path::PathBuf;

/// A run whose lease is held, and whose state is that of its log.
pub struct Opened {
    pub writer: Writer,
    pub state: State,
}

/// Workers in other folders must find the run, so its path is absolute.
pub(crate) fn canonical(folder: &RunFolder) -> Result<RunFolder> {
    let path = folder.0.canonicalize().or_else(|_| std::path::absolute(&folder.0));
    Ok(RunFolder(path.with_context(|| format!("cannot find {}", folder.0.display()))?))
}

pub(crate) fn new_run_id() -> RunId {
    RunId(format!("{:016x}", rand::random::<u64>()))
}

pub(crate) fn record_now(event: Event) -> Record {
    Record { time_ms: now_ms(), event, work: None }
}

/// Makes the event's grader files durable in `target`, as they must be before it is logged there.
pub(crate) fn store_graders_of(
    event: &Event,
    source: &RunFolder,
    target: &RunFolder,
) -> Result<()> {
    let Some(inputs) = event.inputs() else { return Ok(()) };
    std::fs::create_dir_all(target.blobs())?;
    Ok(store_graders(inputs, &FileBlobs(source.clone()), &FileBlobs(target.clone()))?)
}

impl Opened {
    pub fn existing(folder: &RunFolder) -> Result<Self> {
        let folder = canonical(folder)?;
        if !holds_run(&folder) {
            return Err(JournalError::NoRun(folder.0).into());
        }
        let lease = Lease::acquire(&folder)?;
        let folded = load_state(&folder)?;
        if let Some(damage) = folded.damage {
            let (run, steps) = (folder.quoted(), folded.state.steps_done());
            anyhow::bail!(
                "{damage:#}\n{steps} steps are intact: go on from them with `reroll fork {run} --step {steps} output_dir=...`"
            );
        }
        Ok(Self { writer: Writer::resume(lease, folded.head)?, state: folded.state })
    }

    /// The records must make a consistent run, or nothing is written.
    pub(crate) fn create(lease: Lease, records: &[Record]) -> Result<Self> {
        let mut state = State::start(&records[0])?;
        records[1..].iter().try_for_each(|record| state.apply(record))?;
        Ok(Self { writer: Writer::create(lease, records)?, state })
    }

    pub(crate) fn log(&mut self, event: Event) -> Result<()> {
        let folder = self.writer.folder();
        store_graders_of(&event, folder, folder)?;
        let record = record_now(event);
        self.state.apply(&record)?;
        Ok(self.writer.append(&[record])?)
    }

    pub(crate) fn command(&mut self, command: Command) -> Result<String> {
        let (event, answer) = command.decide(&self.state);
        event.map_or(Ok(()), |event| self.log(event))?;
        answer.into_message()
    }

    /// Goes on under the settings that the log names, with its files wherever they are by now.
    /// If `admit` refuses the run, nothing is logged.
    pub fn go_on(
        mut self,
        preflight: &dyn Preflight,
        admit: impl FnOnce(&State) -> Result<(), Failure>,
    ) -> Result<Self> {
        let mut state = self.state.clone();
        let moves = state.relocate(self.writer.folder(), preflight)?;
        let inputs = &state.latest().inputs;
        inputs.models().try_for_each(|model| model.verify(|_| true))?;
        inputs.files().try_for_each(FileSource::verify)?;
        admit(&state)?;
        moves.into_iter().try_for_each(|event| self.log(event))?;
        self.lift_stop()
    }

    /// Launching a stopped run means that it should go on. A pause has to be ended by name.
    pub(crate) fn lift_stop(mut self) -> Result<Self> {
        if self.state.is_stopping() || self.state.is_stopped() {
            self.log(Event::Resumed {})?;
        }
        Ok(self)
    }
}

/// Starts the config's run, or resumes the one in its `output_dir`.
pub fn launch(
    config: Config,
    preflight: &dyn Preflight,
    notify: &dyn Fn(String),
) -> Result<Opened> {
    let folder = canonical(&RunFolder(PathBuf::from(&config.output_dir)))?;
    if holds_run(&folder) {
        let run = Opened::existing(&folder)?;
        check_origin(&run.state, &config, notify)?;
        return Relaunch::plan(&run.state, &folder, &config, preflight)?.log(run, notify);
    }
    if let Some(origin) = Origin::find(&config)? {
        return origin.resume_in(&folder, &config, preflight, notify);
    }
    check_vacant(&folder)?;
    let started = started(config, preflight)?;
    let lease = Lease::acquire(&folder)?;
    store_graders_of(&started.event, &folder, &folder)?;
    Opened::create(lease, &[started])
}

/// Refuses what [`launch`] would, and writes nothing.
pub fn check_launch(config: Config, preflight: &dyn Preflight) -> Result<()> {
    let folder = canonical(&RunFolder(PathBuf::from(&config.output_dir)))?;
    if holds_run(&folder) {
        let (state, _) = load_state(&folder)?.whole()?;
        return Relaunch::plan(&state, &folder, &config, preflight).map(drop);
    }
    check_vacant(&folder)?;
    started(config, preflight).map(drop)
}

/// A new run would take another's checkpoints for leftovers of its own, and delete them.
fn check_vacant(folder: &RunFolder) -> Result<(), Failure> {
    let is_whole = |path: &PathBuf| {
        path.file_name().is_some_and(|it| !it.as_encoded_bytes().starts_with(b"."))
    };
    match own_entries(&folder.checkpoints()).find(is_whole) {
        Some(path) => Err(Failure::invalid(format!(
            "{} is a checkpoint of a run whose log is gone: choose a new output_dir",
            path.display()
        ))),
        None => Ok(()),
    }
}

/// The first record of a new run.
pub(crate) fn started(config: Config, preflight: &dyn Preflight) -> Result<Record> {
    let found = Setup { inputs: preflight.resolve(&config)?, config };
    let setup = Box::new(pin_graders(found, &Changes::new())?);
    preflight.inspect(&setup)?;
    let threads = std::thread::available_parallelism()?.get();
    Ok(record_now(Event::RunStarted { run: new_run_id(), setup, threads }))
}
