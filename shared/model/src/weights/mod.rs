//! A model's weights, and the files that they are read from and written to.

pub(crate) mod adapter;
pub(crate) mod critic;
pub(crate) mod export;
pub(crate) mod files;
pub(crate) mod merge;
pub(crate) mod policy;
pub(crate) mod store;

use crate::description::architecture::Output;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use reroll_config::Lora;
use reroll_protocol::{Digest, Failure, ModelSource};

use crate::description::layout::Layout;
use crate::kernels::buffer::{Bf16, Buffer};
use crate::weights::adapter::Adapter;
use crate::weights::files::{Durability, TensorFiles, write_tensors};
use crate::{Architecture, Error, Result, lock};

/// A model's f32 master weights in host memory. They never change, so clones share them.
///
/// With LoRA they are the adapter's: only those are trained, saved and digested.
#[derive(Clone)]
pub struct Weights(Arc<Shared>);

struct Shared {
    architecture: Architecture,
    layout: Arc<Layout>,
    values: Buffer<f32>,
    /// Made on first use, and then serves both the rollout and the trainer of one process.
    bf16: OnceLock<Buffer<Bf16>>,
    digest: OnceLock<Digest>,
    adapter: Option<Arc<Adapter>>,
}

impl Weights {
    /// Reads a Hugging Face model folder: one file or shards, in f32, bf16 or f16.
    pub fn read(folder: &Path) -> Result<Self> {
        let architecture = Architecture::read(folder)?;
        Self::from_files(&TensorFiles::open_model(folder)?, architecture)
    }

    /// Reads a run's initial or reference model, if its files are still the logged ones. While
    /// one copy is in use, every reader in the process gets that one.
    pub fn read_source(source: &ModelSource) -> std::result::Result<Self, Failure> {
        static IN_USE: Mutex<Vec<(Digest, Weak<Shared>)>> = Mutex::new(Vec::new());
        source.verify(|_| true)?;
        let mut in_use = lock(&IN_USE);
        in_use.retain(|(_, shared)| shared.strong_count() > 0);
        let mut same = in_use.iter().filter(|(digest, _)| *digest == source.digest());
        if let Some(shared) = same.find_map(|(_, shared)| shared.upgrade()) {
            return Ok(Self(shared));
        }
        let weights = Self::read(&source.folder)?;
        in_use.push((source.digest(), Arc::downgrade(&weights.0)));
        Ok(weights)
    }

    /// Reads a file written by [`Weights::save`], for a caller that has verified it.
    pub fn load_verified(path: &Path, architecture: &Architecture) -> Result<Self> {
        Self::from_files(&TensorFiles::open(path)?, architecture.clone())
    }

    /// Reads a file written by [`Weights::save`], and refuses it unless it has this `digest`.
    pub fn load(path: &Path, architecture: &Architecture, digest: Digest) -> Result<Self> {
        Self::load_verified(path, architecture)?.expecting(path, digest)
    }

    /// Reads weights of the same shape as these, and with the same base.
    pub(crate) fn load_alike(&self, path: &Path) -> Result<Self> {
        Ok(self.with_values(TensorFiles::open(path)?.read(self.layout(), "")?))
    }

    /// These weights, frozen, under a new adapter that changes nothing yet.
    pub(crate) fn adapted(self, lora: Lora, seed: u64) -> Result<Self> {
        let architecture = self.architecture().clone();
        let (adapter, layout) = Adapter::new(self, lora)?;
        let values = adapter.initial_values(layout.len, seed)?;
        Ok(Self::with_adapter(architecture, Arc::new(layout), values, Some(Arc::new(adapter))))
    }

    /// The same model without an adapter.
    pub(crate) fn merged(&self) -> Result<Self> {
        let Some(adapter) = self.adapter() else { return Ok(self.clone()) };
        Ok(adapter.base.with_values(adapter.merged(self.values())?))
    }

    pub(crate) fn adapter(&self) -> Option<&Adapter> {
        self.0.adapter.as_deref()
    }

    /// Those of the whole network: these, or their frozen base.
    pub(crate) fn base(&self) -> &Self {
        self.adapter().map_or(self, |adapter| &adapter.base)
    }

    pub(crate) fn expecting(self, path: &Path, digest: Digest) -> Result<Self> {
        if self.digest() != digest {
            let (found, logged) = (self.digest().short(), digest.short());
            let problem = format!("damaged: its weights have digest {found} instead of {logged}");
            return Err(Error::invalid(path, problem));
        }
        Ok(self)
    }

    /// Writes one safetensors file, which appears whole or not at all.
    pub fn save(&self, path: &Path, durability: Durability) -> Result<()> {
        write_tensors(path, self.layout(), &[("", self.values())], ("format", "pt"), durability)
    }

    /// Of every tensor's name, shape and values.
    pub fn digest(&self) -> Digest {
        *self.0.digest.get_or_init(|| {
            let mut hasher = blake3::Hasher::new();
            // The values go first, where they line up with the hash's parallel subtrees.
            hasher.update_rayon(bytemuck::cast_slice(self.values()));
            for entry in &self.layout().entries {
                hasher.update(entry.name.as_bytes());
                for &size in &entry.shape {
                    hasher.update(&(size as u64).to_le_bytes());
                }
            }
            hasher.finalize().into()
        })
    }

    pub fn architecture(&self) -> &Architecture {
        &self.0.architecture
    }

    /// Each tensor's Hugging Face name and values.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &[f32])> {
        self.layout().tensors(self.values())
    }

    fn from_files(files: &TensorFiles, mut architecture: Architecture) -> Result<Self> {
        if architecture.output == Output::TiedLogits && files.has_own_head()? {
            architecture.output = Output::Logits;
        }
        let layout = Layout::new(&architecture);
        let values = files.read(&layout, "")?;
        Ok(Self::new(architecture, Arc::new(layout), values))
    }

    pub(crate) fn new(
        architecture: Architecture,
        layout: Arc<Layout>,
        values: Buffer<f32>,
    ) -> Self {
        Self::with_adapter(architecture, layout, values, None)
    }

    fn with_adapter(
        architecture: Architecture,
        layout: Arc<Layout>,
        values: Buffer<f32>,
        adapter: Option<Arc<Adapter>>,
    ) -> Self {
        let (bf16, digest) = Default::default();
        Self(Arc::new(Shared { architecture, layout, values, bf16, digest, adapter }))
    }

    /// The same model with other values.
    pub(crate) fn with_values(&self, values: Buffer<f32>) -> Self {
        let Shared { architecture, layout, adapter, .. } = &*self.0;
        Self::with_adapter(architecture.clone(), Arc::clone(layout), values, adapter.clone())
    }

    pub(crate) fn layout(&self) -> &Arc<Layout> {
        &self.0.layout
    }

    pub(crate) fn values(&self) -> &[f32] {
        &self.0.values
    }

    pub(crate) fn bf16_values(&self) -> Result<&[Bf16]> {
        if let Some(values) = self.0.bf16.get() {
            return Ok(values);
        }
        let values = Buffer::converted(self.values())?;
        Ok(self.0.bf16.get_or_init(|| values))
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Weights({} values)", self.values().len())
    }
}
