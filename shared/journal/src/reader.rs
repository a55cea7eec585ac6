//! Reads the log out of sled's files without opening them as a database.
//!
//! Opening one takes an exclusive lock and runs a recovery that, on damage, panics or drops events
//! without a word. sled stores values whole and uncompressed, so the reader looks for frames in the
//! bytes and follows the hash chain. That works on a live, read-only or damaged run alike.

use crate::frame::{FORMAT, Frame};
use crate::{Head, JournalError, error::failed, holds_run, log_path};
use reroll_protocol::{Record, RunFolder, decode};
use std::path::{Path, PathBuf};
use std::{fs, io, thread, time::Duration};

pub struct Reader {
    log: PathBuf,
    head: Head,
    /// The last segment that gave a record. Earlier ones hold nothing new.
    segment: u64,
}

impl Reader {
    pub fn open(folder: &RunFolder) -> Result<Self, JournalError> {
        if !holds_run(folder) {
            return Err(JournalError::NoRun(folder.0.clone()));
        }
        Ok(Self { log: log_path(folder), head: Head::default(), segment: 0 })
    }

    /// The end of what has been read.
    pub fn head(&self) -> Head {
        self.head
    }

    /// Whether the log has grown since the last read. Cheap enough to poll.
    pub fn is_behind(&self) -> bool {
        Head::read(&self.log).is_ok_and(|head| head.events > self.head.events)
    }

    /// Visits, in order, each record that has not been visited yet. Damage is reported after all
    /// the records before it.
    pub fn read<E: From<JournalError>>(
        &mut self,
        mut visit: impl FnMut(u64, Record) -> Result<(), E>,
    ) -> Result<(), E> {
        // A live sled moves pages while they are read, so one miss proves nothing.
        let mut tries_left = 5;
        loop {
            let expected = Head::read(&self.log);
            self.scan(&mut visit)?;
            let Some(cause) = self.shortfall(expected) else { return Ok(()) };
            tries_left -= 1;
            if tries_left == 0 {
                return Err(self.damaged(cause).into());
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn scan<E: From<JournalError>>(
        &mut self,
        visit: &mut impl FnMut(u64, Record) -> Result<(), E>,
    ) -> Result<(), E> {
        for segment in segments(&self.log).map_err(failed("list", &self.log))? {
            if segment < self.segment {
                continue;
            }
            let files = read_segment(&segment_path(&self.log, segment))?;
            let mut frames: Vec<_> = files.iter().flat_map(|file| Frame::find_all(file)).collect();
            frames.sort_unstable_by_key(|frame| frame.seq);
            for frame in frames {
                let Some(head) = frame.follows(self.head) else { continue };
                visit(frame.seq, self.decode(&frame)?)?;
                (self.head, self.segment) = (head, segment);
            }
        }
        Ok(())
    }

    fn decode(&self, frame: &Frame<'_>) -> Result<Record, JournalError> {
        let (seq, format) = (frame.seq, frame.format);
        if format > FORMAT {
            return Err(JournalError::NewerFormat { seq, format });
        }
        decode(frame.body()).map_err(|error| self.damaged(format!("event {seq}: {error}")))
    }

    fn shortfall(&self, expected: io::Result<Head>) -> Option<String> {
        let intact = self.head.events;
        match expected {
            Err(error) => Some(format!("its head file is unreadable ({error})")),
            Ok(head) if intact < head.events => Some(format!(
                "event {intact} is missing or corrupt, and {} were written",
                head.events
            )),
            Ok(head) if intact == head.events && head != self.head => {
                Some("its events are not the ones that its head file names".to_owned())
            }
            Ok(_) => None,
        }
    }

    fn damaged(&self, cause: String) -> JournalError {
        JournalError::Damaged { log: self.log.clone(), cause }
    }
}

pub(crate) fn segment_path(log: &Path, segment: u64) -> PathBuf {
    log.join(format!("{segment:06}"))
}

pub(crate) fn segments(log: &Path) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(log)? {
        numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// The files in which sled keeps pages too large for its `db` file.
pub(crate) fn large_pages(segment: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(segment.join("blobs")).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

fn read_segment(segment: &Path) -> Result<Vec<Vec<u8>>, JournalError> {
    let mut files = Vec::new();
    for path in large_pages(segment).into_iter().chain([segment.join("db")]) {
        match fs::read(&path) {
            Ok(bytes) => files.push(bytes),
            // The chain tells whether anything is missing.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(failed("read", &path)(error)),
        }
    }
    Ok(files)
}
