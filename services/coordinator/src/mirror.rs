//! The copy of a run under `checkpoint_config.output_dir`: a whole run, which can be resumed.

use crate::copy::{copy_blobs, copy_checkpoint, verify_checkpoint};
use crate::folders::{delete, own_entries};
use crate::{State, folders::canonical, load_state};
use anyhow::{Context, Result, ensure};
use reroll_journal::{Head, JournalError, Lease, Reader, Writer, holds_run};
use reroll_protocol::{Record, RunFolder};

const DIVERGED: &str = "the copy has gone on by itself";

pub struct Mirror {
    source: RunFolder,
    pub target: RunFolder,
    /// Kept between updates, so that each reads only what is new. None before the first, and after
    /// one that failed.
    copied: Option<Copied>,
}

struct Copied {
    source: Reader,
    target: Reader,
    state: State,
}

impl Mirror {
    pub fn new(source: RunFolder, target: RunFolder) -> Self {
        Self { source, target, copied: None }
    }

    /// Brings the log, the blobs and the kept checkpoints up to date.
    pub fn update(&mut self) -> Result<()> {
        if canonical(&self.target).is_ok_and(|target| target == self.source) {
            return Ok(());
        }
        self.copy().with_context(|| format!("cannot copy the run to {}", self.target.0.display()))
    }

    fn copy(&mut self) -> Result<()> {
        let (source, target) = (&self.source, &self.target);
        let lease = Lease::acquire(target)?;
        let (mut reader, mut state, mut written, mut last_copied) = match self.copied.take() {
            Some(copied) if holds_run(target) => {
                ensure!(!copied.target.is_behind(), DIVERGED);
                (copied.source, Some(copied.state), Some(copied.target), None)
            }
            _ => (Reader::open(source)?, None, None, None),
        };
        if written.is_none() && holds_run(target) {
            load_state(target)?.whole()?;
            written.insert(Reader::open(target)?).read(|_, record| {
                last_copied = Some(record);
                Ok::<_, JournalError>(())
            })?;
        }
        let end = written.as_ref().map_or(Head::default(), Reader::head);

        let mut missing = Vec::<Record>::new();
        reader.read(|seq, record| {
            match &mut state {
                Some(state) => state.apply(&record)?,
                None => state = Some(State::start(&record)?),
            }
            if seq >= end.events {
                missing.push(record);
            } else if seq + 1 == end.events {
                ensure!(last_copied == Some(record), DIVERGED);
            }
            Ok(())
        })?;
        ensure!(reader.head().events >= end.events, DIVERGED);
        let state = state.context("its log is empty")?;

        missing.iter().try_for_each(|record| copy_blobs(source, target, record))?;
        let kept = state.checkpoints();
        for checkpoint in kept.iter().filter(|it| !target.checkpoint(it.policy).exists()) {
            verify_checkpoint(source, checkpoint)?;
            copy_checkpoint(source, target, checkpoint)?;
        }
        let mut written = match written {
            Some(written) => Writer::resume(lease, end)?.append(&missing).map(|()| written)?,
            None => Writer::create(lease, &missing).and_then(|_| Reader::open(target))?,
        };
        written.read(|_, _| Ok::<_, JournalError>(()))?;
        let needed = Vec::from_iter(state.checkpoints_on_disk().map(|it| target.checkpoint(it)));
        let unneeded = own_entries(&target.checkpoints()).filter(|path| !needed.contains(path));
        unneeded.for_each(|path| delete(&path));
        self.copied = Some(Copied { source: reader, target: written, state });
        Ok(())
    }
}
