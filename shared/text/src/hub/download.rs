//! Downloads one file from the hub into the cache. It gets its final name only once it is complete
//! and verified.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sha2::{Digest, Sha256};

use super::cache::{Snapshot, create};
use super::client::{Client, RemoteFile, with_retries};
use crate::{Error, Result};

const CHUNK_BYTES: usize = 1 << 20;
const LOCK_POLL: Duration = Duration::from_millis(50);
const ANNOUNCED_BYTES: u64 = 10 << 20;

pub(super) fn store(
    client: &Client,
    snapshot: &Snapshot,
    file: &str,
    remote: &RemoteFile,
) -> Result<()> {
    let blob = snapshot.blobs().join(&remote.etag);
    let _lock = lock(client, snapshot, file, remote)?;
    if !blob.is_file() {
        // A fixed name lets the next attempt, or the next run, continue where this one stops.
        let partial = snapshot.blobs().join(format!("{}.reroll.incomplete", remote.etag));
        let progress = progress_bar(file, remote.size);
        with_retries(|| {
            append_rest(client, remote, &partial, &progress)?;
            verify(client, file, remote, &partial)
        })?;
        fs::rename(&partial, &blob).map_err(|error| Error::disk(&blob, error))?;
    }
    snapshot.link(file, &remote.etag)
}

/// Waits for another process's download of the same blob for as long as it makes progress.
fn lock(client: &Client, snapshot: &Snapshot, file: &str, remote: &RemoteFile) -> Result<File> {
    let path = snapshot.lock_path(&remote.etag);
    let lock = create(&path, |path| File::options().create(true).append(true).open(path))?;
    let (mut seen_bytes, mut seen_at) = (None, Instant::now());
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => return Err(Error::disk(&path, error)),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL),
        }
        if seen_bytes.is_none() {
            eprintln!("waiting for another process that is downloading {file}");
        }
        let bytes = Some(downloaded_bytes(&snapshot.blobs(), &remote.etag));
        if bytes != seen_bytes {
            (seen_bytes, seen_at) = (bytes, Instant::now());
        } else if seen_at.elapsed() > client.patience() {
            return Err(client
                .unreachable(format!("another process holds {} and has stalled", path.display())));
        }
    }
}

fn downloaded_bytes(blobs: &Path, etag: &str) -> u64 {
    let entries = fs::read_dir(blobs).into_iter().flatten().flatten();
    let partials = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(etag));
    partials.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum()
}

fn append_rest(
    client: &Client,
    remote: &RemoteFile,
    partial: &Path,
    progress: &ProgressBar,
) -> Result<()> {
    let disk = |error| Error::disk(partial, error);
    let mut output = create(partial, |path| File::options().create(true).append(true).open(path))?;
    let held = output.metadata().map_err(disk)?.len();
    let mut offset = if remote.size.is_some_and(|size| held < size) { held } else { 0 };
    let mut body = client.open(remote, offset)?;
    if body.status() != 206 {
        offset = 0;
    }
    output.set_len(offset).map_err(disk)?;
    progress.set_position(offset);

    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        let count = body
            .read(&mut chunk)
            .map_err(|error| client.unreachable(reroll_http::cause(&error)))?;
        if count == 0 {
            return output.sync_all().map_err(disk);
        }
        output.write_all(&chunk[..count]).map_err(disk)?;
        progress.inc(count as u64);
    }
}

/// Deletes a download that is not the file that the hub described.
fn verify(client: &Client, file: &str, remote: &RemoteFile, partial: &Path) -> Result<()> {
    let disk = |error| Error::disk(partial, error);
    let size = fs::metadata(partial).map_err(disk)?.len();
    // The ETag of a large file is its SHA-256; that of a small one is a shorter git object id.
    let has_checksum = remote.etag.len() == 64;
    if remote.size.is_none_or(|expected| expected == size)
        && (!has_checksum || sha256(partial).map_err(disk)? == remote.etag)
    {
        return Ok(());
    }
    fs::remove_file(partial).map_err(disk)?;
    Err(client.unreachable(format!("{file} arrived damaged")))
}

fn sha256(path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut io::BufReader::with_capacity(CHUNK_BYTES, File::open(path)?), &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}

fn progress_bar(file: &str, size: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template(
        "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta} left",
    )
    .expect("the template is valid");
    let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new);
    // No bar is drawn into a pipe, where a long silence would look like a hang.
    if let Some(size @ ANNOUNCED_BYTES..) = size
        && bar.is_hidden()
    {
        eprintln!("downloading {file} ({})", indicatif::HumanBytes(size));
    }
    bar.with_style(style)
        .with_message(format!("downloading {file}"))
        .with_finish(ProgressFinish::AndClear)
}
