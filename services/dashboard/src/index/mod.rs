//! What the page needs from a log, in a form that answers its questions at once.

mod curves;
mod groups;
mod notes;
mod rows;
mod timeline;

pub use curves::Series;
pub use groups::{GroupEntry, Outcome};
pub use notes::Note;

use crate::{Interpret, Interpreter};
use anyhow::{Result, bail};
use reroll_protocol::{Event, Record, RunId, Setup, Step};

pub struct Index {
    pub run: RunId,
    /// The run that this one was forked from, and after how many steps.
    pub fork: Option<(RunId, Step)>,
    pub events: u64,
    pub last_event_ms: u64,
    pub interpreter: Box<dyn Interpreter>,
    pub curves: curves::Curves,
    pub groups: groups::Groups,
    pub notes: notes::Notes,
    pub rows: rows::Rows,
    pub timeline: timeline::Timeline,
}

impl Index {
    pub fn start(record: &Record, interpret: Interpret) -> Result<Self> {
        let Event::RunStarted { run, .. } = &record.event else {
            bail!("the log does not begin with RunStarted");
        };
        let mut index = Self {
            run: run.clone(),
            fork: None,
            events: 1,
            last_event_ms: record.time_ms,
            interpreter: interpret(record)?,
            curves: Default::default(),
            groups: Default::default(),
            notes: Default::default(),
            rows: Default::default(),
            timeline: Default::default(),
        };
        index.notes.absorb(record, &*index.interpreter);
        Ok(index)
    }

    pub fn absorb(&mut self, record: &Record) -> Result<()> {
        // This comes first, since a note on a change of settings needs the old values.
        self.notes.absorb(record, &*self.interpreter);
        match (&record.event, self.interpreter.absorb(record)?) {
            (Event::StepTrained { step, .. }, Some(metrics)) => self.curves.add(*step, &metrics),
            (Event::Evaluated { step, evaluation }, _) => {
                self.curves.add(*step, &evaluation.metrics)
            }
            (Event::PromptsSampled { round, shards, .. }, _) => self.rows.expect(*round, shards),
            (Event::Forked { parent, step, .. }, _) => self.fork = Some((parent.clone(), *step)),
            _ => {}
        }
        self.groups.absorb(&record.event);
        self.timeline.absorb(record);
        self.events += 1;
        self.last_event_ms = record.time_ms;
        Ok(())
    }

    /// The setup with every change so far.
    pub fn latest_setup(&self) -> &Setup {
        self.interpreter.setup_at(Step(u64::MAX))
    }
}
