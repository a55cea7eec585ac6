//! The log's segments as files, and the frames in them.

use crate::frame::Frame;
use crate::{Head, JournalError, error::failed};
use std::path::{Path, PathBuf};
use std::{fs, io, io::Read, ops::Range};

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
pub(crate) struct Chain {
    pub bytes: Vec<u8>,
    pub links: Vec<Link>,
    /// Whether there are frames beyond one that is missing or corrupt.
    pub has_gap: bool,
}

pub(crate) struct Link {
    pub format: u16,
    pub frame: Range<usize>,
    /// The log's head after this frame.
    pub head: Head,
}

impl Chain {
    pub fn read(segment: &Path, mut bytes: Vec<u8>, head: &mut Head) -> Result<Self, JournalError> {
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
            Some(Link { format: frame.format, frame: frame.place(), head: *head })
        };
        let links = frames.iter().filter_map(link).collect();
        let has_gap = frames.last().is_some_and(|last| last.seq > head.events);
        Ok(Self { bytes, links, has_gap })
    }
}
