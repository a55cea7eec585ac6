//! The end of the log, kept outside sled so that a lost tail cannot pass for a shorter run.

use reroll_protocol::Digest;
use std::{fs, io, os::unix::fs::FileExt, path::Path};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub events: u64,
    /// Of the last frame.
    pub hash: Digest,
}

impl Head {
    pub(crate) const FILE: &str = "head";

    fn line(self) -> String {
        let text = format!("{:020} {}", self.events, self.hash);
        format!("{text} {}\n", Digest::of(text.as_bytes()).short())
    }

    pub(crate) fn read(log: &Path) -> io::Result<Self> {
        let line = fs::read_to_string(log.join(Self::FILE))?;
        let parse = || {
            let mut words = line.split(' ');
            Some(Self { events: words.next()?.parse().ok()?, hash: words.next()?.parse().ok()? })
        };
        let head = parse().filter(|head| head.line() == line);
        head.ok_or_else(|| io::Error::other("its checksum does not match"))
    }

    /// In place: the line has a fixed length and fits one sector, so it needs no free disk space.
    /// It is written after the events are durable, and may lag behind them.
    pub(crate) fn write(self, file: &fs::File) -> io::Result<()> {
        file.write_all_at(self.line().as_bytes(), 0)
    }
}
