//! How a service reaches the blobs of a run, wherever they are kept.

use crate::{Digest, Failure, decode};
use serde::de::DeserializeOwned;
use std::{collections::HashMap, sync::Mutex};

/// A run's large values, by digest.
pub trait Blobs: Sync {
    /// Verified against the digest.
    fn get(&self, digest: Digest) -> Result<Vec<u8>, Failure>;
    /// Durable when it returns.
    fn put(&self, bytes: &[u8]) -> Result<Digest, Failure>;
}

pub fn get_blob<T: DeserializeOwned>(blobs: &dyn Blobs, digest: Digest) -> Result<T, Failure> {
    decode(&blobs.get(digest)?)
        .map_err(|error| Failure::fatal(format!("cannot decode blob {digest}: {error}")))
}

/// Blobs that are never stored, for replays and tests.
#[derive(Default)]
pub struct MemoryBlobs(Mutex<HashMap<Digest, Vec<u8>>>);

impl MemoryBlobs {
    pub fn remove(&self, digest: Digest) {
        self.0.lock().expect("no holder panics").remove(&digest);
    }
}

impl Blobs for MemoryBlobs {
    fn get(&self, digest: Digest) -> Result<Vec<u8>, Failure> {
        let found = self.0.lock().expect("no holder panics").get(&digest).cloned();
        found.ok_or_else(|| Failure::fatal(format!("blob {digest} is missing")))
    }

    fn put(&self, bytes: &[u8]) -> Result<Digest, Failure> {
        let digest = Digest::of(bytes);
        self.0.lock().expect("no holder panics").insert(digest, bytes.to_vec());
        Ok(digest)
    }
}
