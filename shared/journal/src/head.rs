//! The end of the log, kept outside sled so that a lost tail cannot pass for a shorter run.

use reroll_protocol::Digest;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::{io, path::Path};

const FILE: &str = "head";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub events: u64,
    /// The hash of the last frame.
    pub hash: Digest,
}

/// What the head file says.
#[derive(Clone, Copy)]
pub(crate) struct HeadFile {
    pub head: Head,
    /// While a writer has the log open: the inode of the folder that it writes in.
    open_in: Option<u64>,
}

impl HeadFile {
    pub fn closed(head: Head) -> Self {
        Self { head, open_in: None }
    }

    pub fn open(head: Head, log: &Path) -> io::Result<Self> {
        Ok(Self { head, open_in: Some(log.metadata()?.ino()) })
    }

    /// Whether `log` was copied from a run that was still being written. The files of such a copy
    /// are from different moments, so its head may be ahead of its events, and those of its blobs.
    pub fn is_of_live_copy(&self, log: &Path) -> bool {
        self.open_in.is_some_and(|inode| log.metadata().is_ok_and(|own| own.ino() != inode))
    }

    fn line(self) -> String {
        let inode = self.open_in.map(|inode| format!(" {inode}")).unwrap_or_default();
        let text = format!("{:020} {}{inode}", self.head.events, self.head.hash);
        format!("{text} {}\n", Digest::of(text.as_bytes()).short())
    }

    pub fn read(log: &Path) -> io::Result<Self> {
        let line = fs::read_to_string(log.join(FILE))?;
        let parse = || {
            let words = Vec::from_iter(line.split(' '));
            let (events, hash, open_in) = match words[..] {
                [events, hash, _] => (events, hash, None),
                [events, hash, inode, _] => (events, hash, Some(inode.parse().ok()?)),
                _ => return None,
            };
            let head = Head { events: events.parse().ok()?, hash: hash.parse().ok()? };
            Some(Self { head, open_in })
        };
        let found = parse().filter(|found| found.line() == line);
        found.ok_or_else(|| io::Error::other("its checksum does not match"))
    }

    /// Writes a new file, so that a snapshot which hard-links the old one keeps its own head.
    pub fn replace(self, log: &Path) -> io::Result<File> {
        let draft = log.join(".tmp-head");
        let _ = fs::remove_file(&draft);
        let file = File::create_new(&draft)?;
        self.overwrite(&file)?;
        file.sync_data()?;
        fs::rename(draft, log.join(FILE))?;
        crate::sync(log).map(|()| file)
    }

    /// Writes in place. The line has a fixed length and fits one sector, so it needs no free space.
    /// It is written after the events are durable, and may lag behind them.
    pub fn overwrite(self, file: &File) -> io::Result<()> {
        file.write_all_at(self.line().as_bytes(), 0)
    }
}
