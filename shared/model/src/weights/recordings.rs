//! The sampler's forward passes, kept with the weights that made them until those are trained on.
//!
//! On the CPU's kernels a token's activations have the same bits however it is batched. So this is
//! only a cache: a trainer that finds none of it computes the same update.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

/// Names a token together with all that precedes it, which is all that its activations depend on.
pub(crate) type Prefix = blake3::Hash;

/// Where a token's activations lie.
#[derive(Clone)]
pub(crate) struct Place {
    /// Its type depends on the precision, so a trainer with another one cannot read it.
    pub pass: Arc<dyn Any + Send + Sync>,
    pub row: usize,
    /// Its number among the pass's rows that went on to predict a token, if it was one.
    pub site: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Recordings {
    /// How many bytes may be held.
    pub room: usize,
    held: usize,
    places: HashMap<Prefix, Place>,
}

impl Recordings {
    /// Sets `bytes` aside for a pass, if they fit.
    pub fn reserve(&mut self, bytes: usize) -> bool {
        let fits = self.held + bytes <= self.room;
        self.held += if fits { bytes } else { 0 };
        fits
    }

    pub fn insert(&mut self, prefix: Prefix, place: Place) {
        if place.site.is_some() || !self.places.contains_key(&prefix) {
            self.places.insert(prefix, place);
        }
    }

    pub fn get(&self, prefix: &Prefix) -> Option<&Place> {
        self.places.get(prefix)
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }
}
