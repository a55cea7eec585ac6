//! Parquet and Arrow. A small file may unpack to any size, so its declared size is checked against
//! the limits before anything is unpacked.

use std::fmt::Display;
use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_array::RecordBatch;
use arrow_ipc::reader::{FileReader, StreamReader, read_footer_length};
use arrow_schema::ArrowError;
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::metadata::ColumnChunkMetaData;

use super::{Columns, FILE_GIB_MAX, Fault, RowLocation, Table, arrow_values, check_row_count};

/// Batches are small, so that a file which does not declare its size cannot get far past the limit.
const PARQUET_BATCH_ROWS: usize = 128;
/// The least that a value takes in memory, be it a number or the offset of a string.
const VALUE_BYTES: i64 = 4;
const ARROW_FILE_MAGIC: &[u8] = b"ARROW1";
const MESSAGE_MARKER: [u8; 4] = [0xff; 4];
const CUT_OFF: &str = "it is cut off, damaged or of another format";

#[derive(Default)]
pub(super) struct ColumnarTable {
    /// The batches, each with the index of its first row. Empty ones are left out.
    batches: Vec<(usize, RecordBatch)>,
    rows: usize,
}

impl ColumnarTable {
    fn push(&mut self, batch: RecordBatch) -> Result<(), String> {
        let first = self.rows;
        self.rows = first.saturating_add(batch.num_rows());
        if self.rows > first {
            self.batches.push((first, batch));
        }
        check_row_count(self.rows)
    }
}

impl Table for ColumnarTable {
    fn row_count(&self) -> usize {
        self.rows
    }

    fn place(&self, index: usize) -> RowLocation {
        RowLocation::Row(index + 1)
    }

    fn columns(&self, index: usize) -> Result<Columns, Fault> {
        let following = self.batches.partition_point(|(first, _)| *first <= index);
        let (first, batch) = &self.batches[following - 1];
        arrow_values::row(batch, index - first).map_err(|cause| self.place(index).fault(cause))
    }
}

pub(super) fn read_parquet(bytes: Vec<u8>) -> Result<ColumnarTable, String> {
    let invalid = |error: &dyn Display| unreadable("Parquet", error);
    without_panic("Parquet", || {
        let builder = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(bytes))
            .map_err(|error| invalid(&format!("{CUT_OFF} ({error})")))?;
        let groups = builder.metadata().row_groups();
        let rows = total(groups.iter().map(|group| group.num_rows()));
        check_row_count(usize::try_from(rows).unwrap_or(usize::MAX))?;
        check_unpacked(total(groups.iter().flat_map(|group| group.columns()).map(chunk_size)))?;

        let reader = builder.with_batch_size(PARQUET_BATCH_ROWS).build();
        let (mut table, mut unpacked) = (ColumnarTable::default(), 0);
        for batch in reader.map_err(|error| invalid(&error))? {
            let batch = batch.map_err(|error| invalid(&error))?;
            // Not the capacity, which is often twice as much.
            let sizes = batch.columns().iter().map(|array| array.to_data().get_slice_memory_size());
            unpacked += sizes.flatten().sum::<usize>() as u64;
            check_unpacked(unpacked)?;
            table.push(batch)?;
        }
        Ok(table)
    })
}

/// Estimates the unpacked size. `uncompressed_size` alone is too low if a dictionary is used.
fn chunk_size(chunk: &ColumnChunkMetaData) -> i64 {
    let strings = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
    chunk.uncompressed_size().max(strings).max(chunk.num_values().saturating_mul(VALUE_BYTES))
}

/// Reads the file format (Feather) and the stream format, which share an extension.
pub(super) fn read_arrow(bytes: &[u8]) -> Result<ColumnarTable, String> {
    type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + 'a>;
    let invalid = |error: ArrowError| unreadable("Arrow", &error);
    without_panic("Arrow", || {
        let is_file = bytes.starts_with(ARROW_FILE_MAGIC);
        let size = if is_file { file_size(bytes) } else { stream_size(bytes) };
        check_unpacked(size.ok_or_else(|| unreadable("Arrow", &CUT_OFF))?)?;
        let batches: Batches<'_> = match is_file {
            true => Box::new(FileReader::try_new(Cursor::new(bytes), None).map_err(invalid)?),
            false => Box::new(StreamReader::try_new(bytes, None).map_err(invalid)?),
        };
        let mut table = ColumnarTable::default();
        for batch in batches {
            table.push(batch.map_err(invalid)?)?;
        }
        Ok(table)
    })
}

/// The unpacked size, or `None` if a part lies outside the file.
fn file_size(bytes: &[u8]) -> Option<u64> {
    let (rest, trailer) = bytes.split_last_chunk()?;
    let footer_start = rest.len().checked_sub(read_footer_length(*trailer).ok()?)?;
    let footer = arrow_ipc::root_as_footer(&rest[footer_start..]).ok()?;
    let mut blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
    blocks.try_fold(0_u64, |size, block| {
        let length = block.bodyLength().checked_add(block.metaDataLength().into())?;
        let (message, body, _) = split_message(part(bytes, block.offset(), length)?)?;
        Some(size.saturating_add(unpacked_size(message, body)?))
    })
}

fn stream_size(mut bytes: &[u8]) -> Option<u64> {
    let mut size = 0_u64;
    // A length of 0 marks the end, and may be left out.
    while !bytes.is_empty() && !without_marker(bytes).starts_with(&[0; 4]) {
        let (message, body, rest) = split_message(bytes)?;
        size = size.saturating_add(unpacked_size(message, body)?);
        bytes = rest;
    }
    Some(size)
}

fn without_marker(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(&MESSAGE_MARKER).unwrap_or(bytes)
}

/// The first message, its body, and the bytes after that.
fn split_message(bytes: &[u8]) -> Option<(arrow_ipc::Message<'_>, &[u8], &[u8])> {
    let (length, rest) = without_marker(bytes).split_first_chunk()?;
    let (metadata, rest) = rest.split_at_checked(i32::from_le_bytes(*length).try_into().ok()?)?;
    let message = arrow_ipc::root_as_message(metadata).ok()?;
    let (body, rest) = rest.split_at_checked(message.bodyLength().try_into().ok()?)?;
    Some((message, body, rest))
}

fn unpacked_size(message: arrow_ipc::Message<'_>, body: &[u8]) -> Option<u64> {
    let batch =
        message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
    let Some(batch) = batch else { return Some(0) };
    let size = |buffer: &arrow_ipc::Buffer| {
        let bytes = part(body, buffer.offset(), buffer.length())?;
        // A compressed buffer starts with its unpacked length.
        let declared = bytes.first_chunk().filter(|_| batch.compression().is_some());
        Some(declared.map_or(0, |length| i64::from_le_bytes(*length)).max(buffer.length()))
    };
    Some(total(batch.buffers()?.iter().map(size).collect::<Option<Vec<_>>>()?))
}

fn part(bytes: &[u8], offset: i64, length: i64) -> Option<&[u8]> {
    bytes.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(length).ok()?)
}

fn total(counts: impl IntoIterator<Item = i64>) -> u64 {
    counts.into_iter().map(i64::unsigned_abs).fold(0, u64::saturating_add)
}

fn check_unpacked(bytes: u64) -> Result<(), String> {
    if bytes > FILE_GIB_MAX << 30 {
        return Err(format!(
            "unpacked, it is larger than the limit of {FILE_GIB_MAX} GiB; split it"
        ));
    }
    Ok(())
}

fn unreadable(format: &str, cause: &dyn Display) -> String {
    format!("cannot read it as {format}: {cause}")
}

/// Both libraries panic on some damaged files.
fn without_panic<T>(format: &str, read: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(unreadable(format, &CUT_OFF)))
}
