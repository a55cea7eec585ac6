//! Reads the log out of sled's files without opening them as a database.
//!
//! Opening one takes an exclusive lock and runs a recovery that, on damage, panics or drops events
//! without a word. sled stores values whole and uncompressed, so the reader looks for frames in the
//! bytes and follows the hash chain. That works on a live, read-only or damaged run alike.

use crate::frame::{self, FORMAT, Spilled};
use crate::segments::{Chain, Link, segment_path, segments};
use crate::{FileBlobs, Head, JournalError, error::failed, head::HeadFile, holds_run, log_path};
use reroll_protocol::{Digest, Record, RunFolder, decode, get_blob};
use std::{io, path::PathBuf, sync::mpsc, thread, time::Duration};

pub struct Reader {
    log: PathBuf,
    blobs: FileBlobs,
    head: Head,
    /// The last segment that gave a record. Earlier ones hold nothing new.
    segment: u64,
}

impl Reader {
    pub fn open(folder: &RunFolder) -> Result<Self, JournalError> {
        if !holds_run(folder) {
            return Err(JournalError::NoRun(folder.0.clone()));
        }
        Ok(Self {
            log: log_path(folder),
            blobs: FileBlobs(folder.clone()),
            head: Head::default(),
            segment: 0,
        })
    }

    /// The end of what has been read.
    pub fn head(&self) -> Head {
        self.head
    }

    /// Whether the log has grown since the last read. Cheap enough to poll.
    pub fn is_behind(&self) -> bool {
        HeadFile::read(&self.log).is_ok_and(|file| file.head.events > self.head.events)
    }

    /// Visits, in order, each record that has not been visited yet. Damage is reported after all
    /// the records before it. A copy that was made of a live run ends with the last record that it
    /// has whole, blobs included.
    pub fn read<E: From<JournalError>>(
        &mut self,
        mut visit: impl FnMut(u64, Record) -> Result<(), E>,
    ) -> Result<(), E> {
        // A live sled moves pages while they are read, so one miss proves nothing.
        let mut tries_left = 5;
        loop {
            let expected = HeadFile::read(&self.log);
            let is_live_copy = expected.as_ref().is_ok_and(|file| file.is_of_live_copy(&self.log));
            let has_gap = self.scan(is_live_copy, &mut visit)?;
            let shortfall = self.shortfall(expected.map(|file| file.head));
            let Some(cause) = shortfall.filter(|_| has_gap || !is_live_copy) else { return Ok(()) };
            tries_left -= 1;
            if tries_left == 0 {
                return Err(self.damaged(cause).into());
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// A second thread reads and checks the next segment while this one decodes. Says whether the
    /// log goes on beyond a frame that is missing or corrupt.
    fn scan<E: From<JournalError>>(
        &mut self,
        is_live_copy: bool,
        visit: &mut impl FnMut(u64, Record) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut numbers = segments(&self.log).map_err(failed("list", &self.log))?;
        numbers.retain(|number| *number >= self.segment);
        let (log, mut head) = (self.log.clone(), self.head);
        thread::scope(|scope| {
            let (checked, to_decode) = mpsc::sync_channel(0);
            // Buffers go back and forth, since faulting in new ones costs more than filling them.
            let (used, spare) = mpsc::channel();
            scope.spawn(move || {
                numbers.into_iter().try_for_each(|number| {
                    let segment = Chain::read(
                        &segment_path(&log, number),
                        spare.try_recv().unwrap_or_default(),
                        &mut head,
                    );
                    checked.send((number, segment)).ok()
                })
            });
            // A copy of the log alone is still good for its curves.
            let (folder, mut has_any_gap) = (self.blobs.0.clone(), false);
            let ends_with_blobs = is_live_copy && folder.blobs().exists();
            let lacks = |digest: Digest| ends_with_blobs && !folder.blob(digest).exists();
            for (number, chain) in to_decode {
                let Chain { bytes, links, has_gap } = chain?;
                for link in links {
                    let Some(record) = self.decode(&link, &bytes, lacks)? else { return Ok(false) };
                    if ends_with_blobs && record.event.blobs().into_iter().any(lacks) {
                        return Ok(false);
                    }
                    visit(link.head.events - 1, record)?;
                    (self.head, self.segment) = (link.head, number);
                }
                has_any_gap |= has_gap;
                let _ = used.send(bytes);
            }
            Ok(has_any_gap)
        })
    }

    /// None if the record is in a blob that the copy `lacks`.
    fn decode(
        &self,
        link: &Link,
        bytes: &[u8],
        lacks: impl Fn(Digest) -> bool,
    ) -> Result<Option<Record>, JournalError> {
        let (seq, format) = (link.head.events - 1, link.format);
        if format > FORMAT {
            return Err(JournalError::NewerFormat { seq, format });
        }
        let body = frame::body(&bytes[link.frame.clone()]);
        let record = decode(body).map(Some).or_else(|error| match decode(body) {
            Ok(Spilled { record_blob }) if lacks(record_blob) => Ok(None),
            Ok(Spilled { record_blob }) => {
                get_blob(&self.blobs, record_blob).map(Some).map_err(|failure| failure.message)
            }
            Err(_) => Err(error.to_string()),
        });
        record.map_err(|cause| self.damaged(format!("event {seq}: {cause}")))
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
