//! Keeps an [`Index`] up to date with a folder, from a thread of its own.

use crate::{Interpret, index::Index};
use anyhow::{Context, Result};
use reroll_journal::{FileBlobs, Reader, holds_run};
use reroll_protocol::{Prompts, Record, RunFolder, get_blob};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, thread};

const POLL_PERIOD: Duration = Duration::from_millis(400);
/// Each try reads all segments from the damage on.
const RETRY_AFTER_DAMAGE: Duration = Duration::from_secs(10);
/// Requests wait while this many records are indexed.
const RECORDS_PER_LOCK: usize = 1024;
/// Of text. A larger run is not read whole just because someone looks at its curves.
const READ_AHEAD_BYTES_MAX: usize = 1 << 30;

pub struct Followed {
    pub folder: RunFolder,
    known: RwLock<Known>,
    /// Whether its blobs are indexed too. A run that only lends its curves does not need that.
    is_opened: AtomicBool,
}

#[derive(Default)]
pub struct Known {
    /// None until the log's first record is read.
    pub index: Option<Index>,
    /// Whether the folder has been read to its end once.
    pub loaded: bool,
    /// What keeps the rest of the log from being read.
    pub damage: Option<String>,
}

impl Followed {
    /// The thread ends when the result is dropped.
    pub fn start(folder: RunFolder, interpret: Interpret) -> io::Result<Arc<Self>> {
        let followed = Arc::new(Self { folder, known: RwLock::default(), is_opened: false.into() });
        let watched = Arc::downgrade(&followed);
        thread::Builder::new().name("follow".into()).spawn(move || follow(&watched, interpret))?;
        Ok(followed)
    }

    /// Call it when the run's own page is looked at.
    pub fn open(&self) {
        self.is_opened.store(true, Ordering::Relaxed);
    }

    pub fn known(&self) -> RwLockReadGuard<'_, Known> {
        self.known.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self) -> RwLockWriteGuard<'_, Known> {
        self.known.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Learns which data rows were drawn when. Returns at the deadline, or when there are no more.
    fn index_prompts(&self, deadline: Instant) {
        let blobs = FileBlobs(self.folder.clone());
        while Instant::now() < deadline {
            let next = self.known().index.as_ref().and_then(|index| index.rows.next_unread());
            let Some(digest) = next else { return };
            let prompts = get_blob::<Prompts>(&blobs, digest).ok();
            if let Some(index) = &mut self.update().index {
                index.rows.mark_read(prompts);
            }
        }
    }

    /// Reads groups ahead of the first search, until the deadline or the end of the `budget` of text.
    fn sketch_groups(&self, deadline: Instant, budget: &mut usize) {
        let blobs = FileBlobs(self.folder.clone());
        while Instant::now() < deadline && *budget > 0 {
            let next = self.update().index.as_mut().and_then(|Index { groups, .. }| {
                groups
                    .unsketched
                    .pop()
                    .map(|(round, index)| groups.rounds.get(&round)?.groups.get(&index).cloned())
            });
            let Some(entry) = next else { return };
            if let Some(entry) = entry.filter(|it| it.sketch.get().is_none())
                && let Ok(group) = get_blob(&blobs, entry.blob)
            {
                *budget = budget.saturating_sub(entry.searched_text(&group).len());
            }
        }
    }
}

fn follow(watched: &Weak<Followed>, interpret: Interpret) {
    let (mut log, mut budget) = (None::<OpenLog>, READ_AHEAD_BYTES_MAX);
    while let Some(followed) = watched.upgrade() {
        let metadata = fs::metadata(followed.folder.0.join("log")).ok();
        let identity = metadata.map(|log| (log.ino(), log.created().ok()));
        if log.as_ref().is_some_and(|log| log.identity != identity) {
            log = None;
            *followed.update() = Known::default();
        }
        if log.is_none() && holds_run(&followed.folder) {
            followed.update().loaded = false;
            log = Reader::open(&followed.folder).ok().map(|reader| OpenLog {
                reader,
                identity,
                interpret,
                contradicted: false,
                failed_at: None,
            });
        }
        if let Some(log) = &mut log {
            log.catch_up(&followed);
        }
        followed.update().loaded = true;
        let next_poll = Instant::now() + POLL_PERIOD;
        if followed.is_opened.load(Ordering::Relaxed) {
            followed.index_prompts(next_poll);
            followed.sketch_groups(next_poll, &mut budget);
        }
        thread::sleep(next_poll.saturating_duration_since(Instant::now()));
    }
}

/// Tells a log from one that was made in its place, as when a run is deleted and started afresh.
type Identity = Option<(u64, Option<SystemTime>)>;

struct OpenLog {
    reader: Reader,
    identity: Identity,
    interpret: Interpret,
    /// Unlike a failed read, an event that contradicts the others cannot mend.
    contradicted: bool,
    failed_at: Option<Instant>,
}

impl OpenLog {
    fn catch_up(&mut self, followed: &Followed) {
        let is_due = match self.failed_at {
            Some(failed_at) => !self.contradicted && failed_at.elapsed() > RETRY_AFTER_DAMAGE,
            None => self.reader.head().events == 0 || self.reader.is_behind(),
        };
        if !is_due {
            return;
        }
        let mut records = Vec::new();
        let mut absorb = |records: &mut Vec<Record>| {
            let absorbed = followed.update().absorb(records, self.interpret);
            records.clear();
            absorbed.inspect_err(|_| self.contradicted = true)
        };
        let read = self.reader.read(|_, record| {
            records.push(record);
            if records.len() < RECORDS_PER_LOCK { Ok(()) } else { absorb(&mut records) }
        });
        let end = absorb(&mut records).and(read);
        self.failed_at = end.is_err().then(Instant::now);
        followed.update().damage = end.err().map(|error| format!("{error:#}"));
    }
}

impl Known {
    fn absorb(&mut self, records: &[Record], interpret: Interpret) -> Result<()> {
        for record in records {
            match &mut self.index {
                None => self.index = Some(Index::start(record, interpret)?),
                Some(index) => index.absorb(record).with_context(|| {
                    format!("event {} contradicts those before it", index.events)
                })?,
            }
        }
        Ok(())
    }
}
