//! TensorBoard's event file: TFRecord frames around `tensorflow.Event` protocol buffers.
//!
//! Its bytes follow from the log alone. A launch therefore compares them with what is there and
//! mends the file in place, which a TensorBoard that has it open keeps following.

use super::points::Point;
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// TensorBoard reads the files that have `tfevents` in their name.
const NAME: &str = "events.out.tfevents.reroll";

// A field's key is its number, shifted left by three, and its wire type.
const EVENT_WALL_TIME: u8 = 1 << 3 | 1;
const EVENT_STEP: u8 = 2 << 3;
const EVENT_FILE_VERSION: u8 = 3 << 3 | 2;
const EVENT_SUMMARY: u8 = 5 << 3 | 2;
const SUMMARY_VALUE: u8 = 1 << 3 | 2;
const VALUE_TAG: u8 = 1 << 3 | 2;
const VALUE_SIMPLE: u8 = 2 << 3 | 5;

pub struct EventFile {
    path: PathBuf,
    file: File,
    /// The file is right up to here.
    offset: u64,
}

impl EventFile {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(NAME);
        let file = fs::create_dir_all(folder).and_then(|()| {
            File::options().read(true).write(true).create(true).truncate(false).open(&path)
        });
        let mut events = Self { file: file.with_context(|| failure(&path))?, path, offset: 0 };
        // With this version, TensorBoard keeps a point that arrives after one of a later step.
        events.put(&delimited(EVENT_FILE_VERSION, b"brain.Event:2"))?;
        Ok(events)
    }

    pub fn add(&mut self, point: &Point) -> Result<()> {
        let mut summary = Vec::new();
        for (name, value) in &point.metrics {
            let mut entry = delimited(VALUE_TAG, name.as_bytes());
            entry.push(VALUE_SIMPLE);
            entry.extend((*value as f32).to_le_bytes());
            summary.extend(delimited(SUMMARY_VALUE, &entry));
        }
        let mut event = vec![EVENT_WALL_TIME];
        event.extend((point.time_ms as f64 / 1000.0).to_le_bytes());
        event.push(EVENT_STEP);
        push_varint(&mut event, point.step.0);
        event.extend(delimited(EVENT_SUMMARY, &summary));
        self.put(&event)
    }

    /// Drops whatever lies past the points that have been added.
    pub fn cut(&self) -> Result<()> {
        self.file.set_len(self.offset).with_context(|| failure(&self.path))
    }

    fn put(&mut self, event: &[u8]) -> Result<()> {
        let length = (event.len() as u64).to_le_bytes();
        let frame = [&length[..], &checksum(&length), event, &checksum(event)].concat();
        let mut present = vec![0; frame.len()];
        if self.file.read_exact_at(&mut present, self.offset).is_err() || present != frame {
            self.file.write_all_at(&frame, self.offset).with_context(|| failure(&self.path))?;
        }
        self.offset += frame.len() as u64;
        Ok(())
    }
}

fn failure(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// CRC-32C, masked as TFRecord wants it.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn delimited(key: u8, bytes: &[u8]) -> Vec<u8> {
    let mut field = vec![key];
    push_varint(&mut field, bytes.len() as u64);
    field.extend(bytes);
    field
}

fn push_varint(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}
