//! Large values as files, named by digest and checked on every read.

use crate::sync;
use reroll_protocol::{Blobs, CHUNK_BYTES_MAX, Chunk, Digest, Failure, RunFolder};
use std::fs::{self, File};
use std::io::{self, Write};
use std::{os::unix::fs::FileExt, path::Path};

#[derive(Clone)]
pub struct FileBlobs(pub RunFolder);

impl Blobs for FileBlobs {
    fn get(&self, digest: Digest) -> Result<Vec<u8>, Failure> {
        let path = self.0.blob(digest);
        let bytes = fs::read(&path).map_err(|error| unreadable(&path, &error))?;
        if Digest::of(&bytes) != digest {
            return Err(Failure::damaged_blob(path.display()));
        }
        Ok(bytes)
    }

    fn put(&self, bytes: &[u8]) -> Result<Digest, Failure> {
        let digest = Digest::of(bytes);
        let write = || {
            let mut draft =
                tempfile::Builder::new().make_in(self.0.blobs(), |path| File::create_new(path))?;
            draft.as_file_mut().write_all(bytes)?;
            self.publish(draft.as_file(), draft.path(), digest)
        };
        write().map_err(|error| self.unwritable(&error))?;
        Ok(digest)
    }
}

impl FileBlobs {
    /// Part of a blob, unchecked: whoever assembles the parts checks the whole.
    pub fn get_chunk(&self, digest: Digest, offset: u64) -> Result<Chunk, Failure> {
        let path = self.0.blob(digest);
        let read = || {
            let file = File::open(&path)?;
            let total = file.metadata()?.len();
            let mut bytes = vec![0; (total.saturating_sub(offset) as usize).min(CHUNK_BYTES_MAX)];
            file.read_exact_at(&mut bytes, offset)?;
            Ok(Chunk { total, bytes })
        };
        read().map_err(|error| unreadable(&path, &error))
    }

    /// Chunks may repeat, and two senders may overlap: they write the same bytes.
    pub fn put_chunk(
        &self,
        digest: Digest,
        offset: u64,
        total: u64,
        bytes: &[u8],
    ) -> Result<(), Failure> {
        let draft = self.0.blobs().join(format!(".tmp-{digest}"));
        let write = || {
            let file = File::options().create(true).truncate(false).write(true).open(&draft)?;
            file.write_all_at(bytes, offset)?;
            if offset.saturating_add(bytes.len() as u64) < total {
                return Ok(true);
            }
            if Digest::of_file(&draft)? != digest {
                return fs::remove_file(&draft).map(|()| false);
            }
            self.publish(&file, &draft, digest).map(|()| true)
        };
        match write() {
            Ok(true) => Ok(()),
            // Another sender has finished first, and taken the draft away.
            _ if self.get(digest).is_ok() => Ok(()),
            Ok(false) => Err(Failure::transient(format!("blob {digest} arrived incomplete"))),
            Err(error) => Err(self.unwritable(&error)),
        }
    }

    fn publish(&self, file: &File, draft: &Path, digest: Digest) -> io::Result<()> {
        let path = self.0.blob(digest);
        let shard = path.parent().expect("a blob lies in a folder");
        if !shard.is_dir() {
            fs::create_dir_all(shard)?;
            sync(&self.0.blobs())?;
        }
        file.sync_data()?;
        fs::rename(draft, &path)?;
        sync(shard)
    }

    fn unwritable(&self, error: &io::Error) -> Failure {
        Failure::fatal(format!("cannot write a blob in {}: {error}", self.0.blobs().display()))
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::NotFound => Failure::fatal(format!("blob {} is missing", path.display())),
        _ => Failure::fatal(format!("cannot read blob {}: {error}", path.display())),
    }
}
