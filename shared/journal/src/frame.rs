//! One record as stored: `magic | format | seq | length | previous hash | record | hash`, with
//! big-endian numbers. The hash covers all before it.

use crate::{Head, JournalError};
use reroll_protocol::{Blobs, Digest, MESSAGE_BYTES_MAX, Record, encode};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Not valid UTF-8, so no text inside a record can pass for a frame.
const MAGIC: &[u8; 8] = b"\xffreroll\xfe";
pub const FORMAT: u16 = 2;
const HEADER_BYTES: usize = 8 + 2 + 8 + 4 + 32;
const HASH_BYTES: usize = 32;

/// What a frame holds in place of a record that is too large for one, such as a list of thousands of
/// data files.
#[derive(Serialize, Deserialize)]
pub struct Spilled {
    pub record_blob: Digest,
}

/// The frame that follows `head`, and the head after it.
pub fn build(
    head: Head,
    record: &Record,
    blobs: &dyn Blobs,
) -> Result<(Vec<u8>, Head), JournalError> {
    let mut body = encode(record);
    if body.len() > MESSAGE_BYTES_MAX {
        body = encode(&Spilled { record_blob: blobs.put(&body)? });
    }
    let (format, seq) = (FORMAT.to_be_bytes(), head.events.to_be_bytes());
    let length = (body.len() as u32).to_be_bytes();
    let mut frame = [MAGIC, &format[..], &seq, &length, &head.hash.0, &body].concat();
    let hash = Digest::of(&frame);
    frame.extend(hash.0);
    Ok((frame, Head { events: head.events + 1, hash }))
}

/// Bytes that look like a frame. Only [`Frame::follows`] tells whether they are one.
pub struct Frame<'a> {
    pub format: u16,
    pub seq: u64,
    start: usize,
    hashed: &'a [u8],
    hash: &'a [u8; HASH_BYTES],
}

impl<'a> Frame<'a> {
    pub fn find_all(bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        memchr::memmem::find_iter(bytes, MAGIC)
            .filter_map(|start| Self::parse(&bytes[start..], start))
    }

    fn parse(bytes: &'a [u8], start: usize) -> Option<Self> {
        let (format, rest) = bytes[MAGIC.len()..].split_first_chunk()?;
        let (seq, rest) = rest.split_first_chunk()?;
        let length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        let (hashed, rest) = bytes.split_at_checked(HEADER_BYTES + length)?;
        let (format, seq) = (u16::from_be_bytes(*format), u64::from_be_bytes(*seq));
        Some(Self { format, seq, start, hashed, hash: rest.first_chunk()? })
    }

    /// The head after this frame, if it is whole and comes next.
    pub fn follows(&self, head: Head) -> Option<Head> {
        let previous = &self.hashed[HEADER_BYTES - HASH_BYTES..HEADER_BYTES];
        let next = self.seq == head.events && previous == head.hash.0;
        let whole = next && Digest::of(self.hashed).0 == *self.hash;
        whole.then(|| Head { events: self.seq + 1, hash: Digest(*self.hash) })
    }

    /// Where it lies in the bytes that were searched.
    pub fn place(&self) -> Range<usize> {
        self.start..self.start + self.hashed.len() + HASH_BYTES
    }
}

/// The record in a whole frame.
pub fn body(frame: &[u8]) -> &[u8] {
    &frame[HEADER_BYTES..frame.len() - HASH_BYTES]
}
