//! Reads the log out of sled's files without opening them as a database.
//!
//! Opening one takes an exclusive lock and runs a recovery that, on damage, panics or drops events
//! without a word. sled stores values whole and uncompressed, so the reader looks for frames in the
//! bytes and follows the hash chain. That works on a live, read-only or damaged run alike.

use crate::frame::{FORMAT, Frame};
use crate::{Head, JournalError, error::failed, holds_run, log_path};
use reroll_protocol::{Record, RunFolder, decode};
use std::path::{Path, PathBuf};
use std::{fs, io, io::Read, ops::Range, sync::mpsc, thread, time::Duration};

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

    /// A second thread reads and checks the next segment while this one decodes.
    fn scan<E: From<JournalError>>(
        &mut self,
        visit: &mut impl FnMut(u64, Record) -> Result<(), E>,
    ) -> Result<(), E> {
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
            for (number, chain) in to_decode {
                let Chain { bytes, links } = chain?;
                for link in links {
                    visit(link.head.events - 1, self.decode(&link, &bytes)?)?;
                    (self.head, self.segment) = (link.head, number);
                }
                let _ = used.send(bytes);
            }
            Ok(())
        })
    }

    fn decode(&self, link: &Link, bytes: &[u8]) -> Result<Record, JournalError> {
        let (seq, format) = (link.head.events - 1, link.format);
        if format > FORMAT {
            return Err(JournalError::NewerFormat { seq, format });
        }
        decode(&bytes[link.body.clone()])
            .map_err(|error| self.damaged(format!("event {seq}: {error}")))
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

/// A segment's files, end to end, and the frames in them that continue the log.
struct Chain {
    bytes: Vec<u8>,
    links: Vec<Link>,
}

struct Link {
    format: u16,
    body: Range<usize>,
    /// After this frame.
    head: Head,
}

impl Chain {
    fn read(segment: &Path, mut bytes: Vec<u8>, head: &mut Head) -> Result<Self, JournalError> {
        bytes.clear();
        for path in large_pages(segment).into_iter().chain([segment.join("db")]) {
            match fs::File::open(&path).and_then(|mut file| file.read_to_end(&mut bytes)) {
                // The chain tells whether anything is missing.
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(failed("read", &path)(error));
                }
                _ => {}
            }
        }
        let mut frames: Vec<_> = Frame::find_all(&bytes).collect();
        frames.sort_unstable_by_key(|frame| frame.seq);
        let link = |frame: &Frame<'_>| {
            *head = frame.follows(*head)?;
            Some(Link { format: frame.format, body: frame.body(), head: *head })
        };
        let links = frames.iter().filter_map(link).collect();
        Ok(Self { bytes, links })
    }
}
