//! Folds a stored log into a [`State`].

use super::State;
use anyhow::{Context, Result};
use reroll_journal::{Head, Reader};
use reroll_protocol::{Record, RunFolder, Step};

/// A log as far as it could be read.
pub struct Folded {
    pub state: State,
    pub head: Head,
    /// What cut the reading short.
    pub damage: Option<anyhow::Error>,
}

impl Folded {
    /// The state with the step asked for, or the latest. Damage after that step does not matter.
    pub fn up_to(self, steps: Option<Step>) -> Result<(State, Step)> {
        let is_intact = steps.is_some_and(|steps| steps <= self.state.steps_done());
        let state = if is_intact { self.state } else { self.whole()? };
        let steps = steps.unwrap_or(state.steps_done());
        state.check_has(steps)?;
        Ok((state, steps))
    }

    pub fn whole(self) -> Result<State> {
        self.damage.map_or(Ok(self.state), Err)
    }
}

/// Shows each record to `visit` beside the state before it; the first has none.
pub fn read_log(
    folder: &RunFolder,
    mut visit: impl FnMut(Option<&State>, &Record) -> Result<()>,
) -> Result<Folded> {
    let mut reader = Reader::open(folder)?;
    let mut state: Option<State> = None;
    let end = reader.read(|seq, record| {
        visit(state.as_ref(), &record)?;
        let folded = match &mut state {
            Some(state) => state.apply(&record),
            None => State::start(&record).map(|first| state = Some(first)),
        };
        folded.with_context(|| {
            format!("event {seq} of {} contradicts those before it", folder.0.display())
        })
    });
    match (state, end) {
        (Some(state), end) => Ok(Folded { state, head: reader.head(), damage: end.err() }),
        (None, Err(error)) => Err(error),
        (None, Ok(())) => anyhow::bail!("the log of {} is empty", folder.0.display()),
    }
}

pub fn load_state(folder: &RunFolder) -> Result<Folded> {
    read_log(folder, |_, _| Ok(()))
}
