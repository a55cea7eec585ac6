//! Appends to the log. Each launch writes a new sled database, a segment, and none is opened
//! twice: sled's recovery never gets the chance to drop what it cannot read.

use crate::segments::{Chain, large_pages, segment_path, segments};
use crate::{
    FileBlobs, Head, JournalError, Lease, error::failed, frame, head::HeadFile, log_path, sync,
};
use reroll_protocol::{Record, RunFolder};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{collections::HashSet, io};

/// sled's memory grows with what it has written, whatever its cache size, and a reader holds one
/// segment at a time.
const SEGMENT_BYTES_MAX: usize = 16 << 20;
const BATCH_RECORDS_MAX: usize = 1024;
/// In `log/`: the segments of a live copy that held events whose blobs were never copied.
const UNCOPIED_FOLDER: &str = "without-blobs";

pub struct Writer {
    log: PathBuf,
    head: Head,
    head_file: File,
    segment: Option<Segment>,
    lease: Lease,
}

impl Writer {
    /// Creates the run with all of these records, or leaves no run.
    pub fn create(lease: Lease, records: &[Record]) -> Result<Self, JournalError> {
        let (draft, log) = (lease.folder().0.join(".tmp-log"), log_path(lease.folder()));
        if draft.exists() {
            fs::remove_dir_all(&draft).map_err(failed("remove", &draft))?;
        }
        for folder in [&draft, &lease.folder().blobs()] {
            fs::create_dir_all(folder).map_err(failed("create", folder))?;
        }
        let mut writer = Self::at(lease, draft.clone(), Head::default())?;
        records.chunks(BATCH_RECORDS_MAX).try_for_each(|batch| writer.append(batch))?;
        writer.segment = None;
        writer.head_file.sync_all().map_err(failed("write", &draft))?;
        let publish = fs::rename(&draft, &log).and_then(|()| sync(&writer.folder().0));
        publish.map_err(failed("create", &log))?;
        writer.log = log;
        Ok(writer)
    }

    /// Goes on from `head`, where a [`Reader`](crate::Reader) ended while this lease was held.
    pub fn resume(lease: Lease, head: Head) -> Result<Self, JournalError> {
        let log = log_path(lease.folder());
        if HeadFile::read(&log).is_ok_and(|file| file.is_of_live_copy(&log)) {
            end_copy_at(&log, head)?;
        }
        // A writer that was killed may have left events that are readable but not yet durable.
        if let Some(last) = segments(&log).map_err(failed("list", &log))?.pop() {
            let path = segment_path(&log, last);
            sync_segment(&path, &mut HashSet::new()).map_err(failed("write", &path))?;
        }
        Self::at(lease, log, head)
    }

    fn at(lease: Lease, log: PathBuf, head: Head) -> Result<Self, JournalError> {
        let head_file = HeadFile::open(head, &log).and_then(|file| file.replace(&log));
        let head_file = head_file.map_err(failed("write the log in", &log))?;
        Ok(Self { log, head, head_file, segment: None, lease })
    }

    pub fn folder(&self) -> &RunFolder {
        self.lease.folder()
    }

    pub fn head(&self) -> Head {
        self.head
    }

    /// Durable when it returns; the records share one flush. After an error, some may be stored all
    /// the same, so the writer must not be used again.
    pub fn append(&mut self, records: &[Record]) -> Result<(), JournalError> {
        let mut head = self.head;
        let mut frames = Vec::with_capacity(records.len());
        for record in records {
            let (bytes, next) = frame::build(head, record, &FileBlobs(self.folder().clone()))?;
            frames.push((head.events, bytes));
            head = next;
        }
        self.store(frames, head).map_err(failed("write the log in", &self.log))?;
        self.head = head;
        Ok(())
    }

    fn store(&mut self, frames: Vec<(u64, Vec<u8>)>, head: Head) -> io::Result<()> {
        // A snapshot shares these files by hard links, so they are left as they are from now on.
        let is_shared = |file: io::Result<fs::Metadata>| file.is_ok_and(|file| file.nlink() > 1);
        self.segment.take_if(|segment| {
            segment.bytes >= SEGMENT_BYTES_MAX || is_shared(segment.path.join("db").metadata())
        });
        if is_shared(self.head_file.metadata()) {
            self.head_file = HeadFile::open(self.head, &self.log)?.replace(&self.log)?;
        }
        let segment = match &mut self.segment {
            Some(segment) => segment,
            slot => slot.insert(Segment::create(&self.log)?),
        };
        segment.store(frames)?;
        HeadFile::open(head, &self.log)?.overwrite(&self.head_file)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.segment = None;
        // If this fails, the log is left as a kill would have left it.
        let _ = HeadFile::closed(self.head).replace(&self.log);
    }
}

/// Makes `end` the end of a copy's log. The events after it are set aside, since the chain would
/// otherwise lead into them and not into those that are appended next.
fn end_copy_at(log: &Path, end: Head) -> Result<(), JournalError> {
    let (numbers, mut head) = (segments(log).map_err(failed("list", log))?, Head::default());
    for (at, number) in numbers.iter().enumerate() {
        let chain = Chain::read(&segment_path(log, *number), Vec::new(), &mut head)?;
        if head.events <= end.events {
            continue;
        }
        let kept = chain.links.iter().take_while(|link| link.head.events <= end.events);
        let kept =
            kept.map(|link| (link.head.events - 1, chain.bytes[link.frame.clone()].to_vec()));
        let set_aside = || {
            Segment::create(log)?.store(kept.collect())?;
            fs::create_dir_all(log.join(UNCOPIED_FOLDER))?;
            // The newest first, so that a crash on the way leaves no gap.
            for number in numbers[at..].iter().rev() {
                let aside = segment_path(&log.join(UNCOPIED_FOLDER), *number);
                fs::rename(segment_path(log, *number), aside)?;
            }
            sync(log)
        };
        return set_aside().map_err(failed("write the log in", log));
    }
    Ok(())
}

struct Segment {
    db: sled::Db,
    path: PathBuf,
    bytes: usize,
    synced_pages: HashSet<PathBuf>,
}

impl Segment {
    fn create(log: &Path) -> io::Result<Self> {
        let path = segment_path(log, segments(log)?.last().map_or(0, |last| last + 1));
        let db = sled::Config::new().path(&path).create_new(true).flush_every_ms(None).open()?;
        sync(&path)?;
        sync(log)?;
        Ok(Self { db, path, bytes: 0, synced_pages: HashSet::new() })
    }

    fn store(&mut self, frames: Vec<(u64, Vec<u8>)>) -> io::Result<()> {
        for (seq, bytes) in frames {
            self.bytes += bytes.len();
            self.db.insert(seq.to_be_bytes(), bytes)?;
        }
        self.db.flush()?;
        sync_segment(&self.path, &mut self.synced_pages)
    }
}

/// sled's `flush` is no fsync, and it never syncs its large pages.
fn sync_segment(segment: &Path, synced_pages: &mut HashSet<PathBuf>) -> io::Result<()> {
    let mut paths = large_pages(segment);
    paths.retain(|page| synced_pages.insert(page.clone()));
    if !paths.is_empty() {
        paths.push(segment.join("blobs"));
    }
    paths.push(segment.join("db"));
    paths.iter().try_for_each(|path| match sync(path) {
        // sled deletes a large page once it has been superseded.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    })
}
