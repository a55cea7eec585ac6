//! Blobs over the bus, in chunks, for workers that need not see the run's folder.

use crate::{Bus, Incoming, Timeouts, ask, message};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use reroll_journal::FileBlobs;
use reroll_protocol::{BlobReply, BlobRequest, Blobs, CHUNK_BYTES_MAX, Chunk, Digest, Failure};
use reroll_protocol::{RunId, decode};
use std::{fs, os::unix::fs::MetadataExt, sync::Arc};
use tokio::{runtime::Handle, task::spawn_blocking};

const REQUESTS_IN_FLIGHT_MAX: usize = 16;
const CHUNKS_IN_FLIGHT_MAX: usize = 4;

/// Answers the requests on a run's blob subject.
pub async fn serve_blobs(bus: &dyn Bus, requests: impl Stream<Item = Incoming>, blobs: &FileBlobs) {
    let answer = async |incoming: Incoming| {
        let (Ok(request), Some(reply_to)) = (decode(&incoming.message), incoming.reply_to) else {
            return;
        };
        let blobs = blobs.clone();
        let reply = spawn_blocking(move || match request {
            BlobRequest::Get { digest, offset } => blobs.get_chunk(digest, offset),
            BlobRequest::Put { digest, offset, total, bytes } => {
                blobs.put_chunk(digest, offset, total, &bytes).map(|()| Chunk::default())
            }
        });
        if let Ok(reply) = reply.await {
            // The worker asks again if this is lost.
            let _ = bus.publish(reply_to, message(&reply)).await;
        }
    };
    requests.for_each_concurrent(REQUESTS_IN_FLIGHT_MAX, answer).await;
}

/// The other end of [`serve_blobs`]. Its [`Blobs`] methods block, so they are for compute threads.
pub struct RemoteBlobs {
    bus: Arc<dyn Bus>,
    run: RunId,
    runtime: Handle,
    folder: Option<FileBlobs>,
}

impl RemoteBlobs {
    pub fn new(bus: Arc<dyn Bus>, run: RunId) -> Self {
        Self { bus, run, runtime: Handle::current(), folder: None }
    }

    /// Reads from `folder` whatever this machine has there, since its digest shows that a file is the
    /// right one. Large blobs are put there too, if it proves to be the coordinator's.
    pub fn reading_first(self, folder: FileBlobs) -> Self {
        Self { folder: Some(folder), ..self }
    }

    /// Whether the coordinator sees a file that is put in `folder`, which may be only a copy of its own.
    fn is_shared(&self, folder: &FileBlobs) -> bool {
        // The coordinator could not write to a subfolder that another user has made.
        let user = rustix::process::geteuid().as_raw();
        let is_own = folder.0.blobs().metadata().is_ok_and(|found| found.uid() == user);
        is_own
            && folder.put(&rand::random::<[u8; 16]>()).is_ok_and(|probe| {
                let is_seen = self.runtime.block_on(self.fetch(probe)).is_ok();
                _ = fs::remove_file(folder.0.blob(probe));
                is_seen
            })
    }

    pub(crate) async fn fetch(&self, digest: Digest) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::new();
        loop {
            let chunk = self.ask(&BlobRequest::Get { digest, offset: bytes.len() as u64 }).await?;
            bytes.extend_from_slice(&chunk.bytes);
            if bytes.len() as u64 >= chunk.total {
                break;
            }
        }
        if Digest::of(&bytes) != digest {
            return Err(Failure::damaged_blob(digest));
        }
        Ok(bytes)
    }

    pub(crate) async fn store(&self, bytes: impl AsRef<[u8]>) -> Result<Digest, Failure> {
        let bytes = bytes.as_ref();
        let (digest, total) = (Digest::of(bytes), bytes.len() as u64);
        let put = |start: usize| {
            let bytes = bytes[start..bytes.len().min(start + CHUNK_BYTES_MAX)].to_vec();
            async move {
                self.ask(&BlobRequest::Put { digest, offset: start as u64, total, bytes })
                    .await
                    .map(drop)
            }
        };
        // The last chunk has the blob checked, so it waits for the others.
        let last = bytes.len().saturating_sub(1) / CHUNK_BYTES_MAX * CHUNK_BYTES_MAX;
        let earlier = stream::iter((0..last).step_by(CHUNK_BYTES_MAX)).map(Ok);
        earlier.try_for_each_concurrent(CHUNKS_IN_FLIGHT_MAX, put).await?;
        put(last).await?;
        Ok(digest)
    }

    async fn ask(&self, request: &BlobRequest) -> BlobReply {
        let subject = self.run.blob_subject();
        ask(&*self.bus, subject, message(request), Timeouts::ACROSS_RESTART).await.map_err(
            |error| Failure::transient(format!("cannot reach the coordinator for a blob: {error}")),
        )?
    }
}

impl Blobs for RemoteBlobs {
    fn get(&self, digest: Digest) -> Result<Vec<u8>, Failure> {
        let at_hand = self.folder.as_ref().and_then(|folder| folder.get(digest).ok());
        at_hand.map_or_else(|| self.runtime.block_on(self.fetch(digest)), Ok)
    }

    fn put(&self, bytes: &[u8]) -> Result<Digest, Failure> {
        match &self.folder {
            Some(folder) if bytes.len() > CHUNK_BYTES_MAX && self.is_shared(folder) => {
                folder.put(bytes)
            }
            _ => self.runtime.block_on(self.store(bytes)),
        }
    }
}
