//! A run whose lease this process holds, so that it may write the log.

use crate::{
    Command, Preflight, State, clock::record_now, folders::canonical, load_state, store_graders,
};
use anyhow::Result;
use reroll_journal::{FileBlobs, JournalError, Lease, Writer, holds_run};
use reroll_protocol::*;

/// A run whose lease is held, and whose state is that of its log.
pub struct Opened {
    pub writer: Writer,
    pub state: State,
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

    /// Launching a stopped run resumes it. A paused run stays paused until `reroll resume`.
    pub(crate) fn lift_stop(mut self) -> Result<Self> {
        if self.state.is_stopping() || self.state.is_stopped() {
            self.log(Event::Resumed {})?;
        }
        Ok(self)
    }
}

pub(crate) fn new_run_id() -> RunId {
    RunId(format!("{:016x}", rand::random::<u64>()))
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
