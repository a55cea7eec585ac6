//! A model's weights, and the files that they are read from and written to.

pub(crate) mod adapter;
pub(crate) mod critic;
mod draft;
pub(crate) mod export;
pub(crate) mod files;
mod handover;
pub(crate) mod merge;
pub(crate) mod policy;
pub(crate) mod recordings;
pub(crate) mod store;
mod values;

use crate::description::architecture::Output;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use reroll_config::{Config, Lora, ModelRole};
use reroll_protocol::{Digest, Failure, ModelSource};

use self::recordings::Recordings;
use self::values::Values;
use crate::description::layout::{Entry, Layout};
use crate::kernels::buffer::{Bf16, Buffer};
use crate::weights::adapter::Adapter;
use crate::weights::files::{TensorFiles, write_tensors};
use crate::{Architecture, Error, Result, Site, lock};

/// A model's weights in host memory, in f32 if they are trained. They never change, so clones share them.
///
/// With LoRA they are the adapter's: only those are trained, saved and digested.
#[derive(Clone)]
pub struct Weights(Arc<Shared>);

struct Shared {
    architecture: Architecture,
    layout: Arc<Layout>,
    values: Values,
    digest: OnceLock<Digest>,
    adapter: Option<Arc<Adapter>>,
    recordings: Mutex<Recordings>,
}

impl Weights {
    /// Reads a Hugging Face model folder: one file or shards, in f32, bf16 or f16.
    pub fn read(folder: &Path) -> Result<Self> {
        let architecture = Architecture::read(folder)?;
        Self::from_files(&TensorFiles::open_model(folder)?, architecture)
    }

    /// As [`Weights::read`], for weights that are never updated. Those stored in bf16 stay so.
    pub fn read_frozen(folder: &Path) -> Result<Self> {
        let files = TensorFiles::open_model(folder)?;
        let architecture = as_stored(&files, Architecture::read(folder)?)?;
        let layout = Layout::new(&architecture);
        let values = match files.read_bf16(&layout)? {
            Some(values) => Values::narrow(values, &layout),
            None => Values::wide(files.read(&layout, "")?),
        };
        Ok(Self::with_adapter(architecture, Arc::new(layout), values, None))
    }

    /// Reads a run's initial model, if its files are still the logged ones. While one copy is in use,
    /// every reader in the process gets that one.
    pub fn read_source(
        role: ModelRole,
        source: &ModelSource,
        config: &Config,
    ) -> std::result::Result<Self, Failure> {
        type Key = (Digest, bool);
        static IN_USE: Mutex<Vec<(Key, Weak<Shared>)>> = Mutex::new(Vec::new());
        source.verify(|_| true)?;
        let stays_as_stored = Architecture::read(&source.folder)?.stays_as_stored(role, config);
        let (key, mut in_use) = ((source.digest(), stays_as_stored), lock(&IN_USE));
        in_use.retain(|(_, shared)| shared.strong_count() > 0);
        let mut same = in_use.iter().filter(|(held, _)| *held == key);
        if let Some(shared) = same.find_map(|(_, shared)| shared.upgrade()) {
            return Ok(Self(shared));
        }
        let weights = match stays_as_stored {
            true => Self::read_frozen(&source.folder)?,
            false => Self::read(&source.folder)?,
        };
        in_use.push((key, Arc::downgrade(&weights.0)));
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
        Ok(Self::with_adapter(
            architecture,
            Arc::new(layout),
            Values::wide(values),
            Some(Arc::new(adapter)),
        ))
    }

    /// One tensor of the whole network, with the adapter folded in if there is one.
    pub(crate) fn merged(&self, entry: &Entry) -> Result<Vec<f32>> {
        let mut tensor = self.base().0.values.part(&entry.range);
        if let Some(adapter) = self.adapter() {
            adapter.merge(self.values()?, &entry.range, &mut tensor)?;
        }
        Ok(tensor)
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
    pub fn save(&self, path: &Path) -> Result<()> {
        write_tensors(path, self.layout(), &[("", self.values()?)], ("format", "pt"))
    }

    /// Of every tensor's name, shape and values.
    pub fn digest(&self) -> Digest {
        *self.0.digest.get_or_init(|| {
            let mut hasher = blake3::Hasher::new();
            // The values go first, where they line up with the hash's parallel subtrees.
            hasher.update_rayon(self.0.values.bytes());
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
    pub fn tensors(&self) -> Result<impl Iterator<Item = (&str, &[f32])>> {
        Ok(self.layout().tensors(self.values()?))
    }

    fn from_files(files: &TensorFiles, architecture: Architecture) -> Result<Self> {
        let architecture = as_stored(files, architecture)?;
        let layout = Layout::new(&architecture);
        let values = files.read(&layout, "")?;
        Ok(Self::new(architecture, Arc::new(layout), values))
    }

    pub(crate) fn new(
        architecture: Architecture,
        layout: Arc<Layout>,
        values: Buffer<f32>,
    ) -> Self {
        Self::with_adapter(architecture, layout, Values::wide(values), None)
    }

    fn with_adapter(
        architecture: Architecture,
        layout: Arc<Layout>,
        values: Values,
        adapter: Option<Arc<Adapter>>,
    ) -> Self {
        let (digest, recordings) = Default::default();
        Self(Arc::new(Shared { architecture, layout, values, digest, adapter, recordings }))
    }

    /// The same model with other values.
    pub(crate) fn with_values(&self, values: Buffer<f32>) -> Self {
        let Shared { architecture, layout, adapter, .. } = &*self.0;
        Self::with_adapter(
            architecture.clone(),
            Arc::clone(layout),
            Values::wide(values),
            adapter.clone(),
        )
    }

    /// From now on, generation on the CPU's kernels keeps its activations while they take at most
    /// `bytes` in all. Until these weights are updated, other passes read them and do not compute them.
    pub fn record_up_to(&self, bytes: usize) {
        lock(&self.0.recordings).room = bytes;
    }

    pub(crate) fn recordings(&self) -> &Mutex<Recordings> {
        &self.0.recordings
    }

    pub(crate) fn layout(&self) -> &Arc<Layout> {
        &self.0.layout
    }

    pub(crate) fn values(&self) -> Result<&[f32]> {
        self.0.values.in_f32()
    }

    pub(crate) fn bf16_values(&self) -> Result<&[Bf16]> {
        self.0.values.in_bf16()
    }

    /// Whether they are held in bf16, so that [`Weights::values`] would triple their memory.
    pub(crate) fn is_narrow(&self) -> bool {
        matches!(self.0.values, Values::Narrow { .. })
    }

    /// A norm's weight or a bias.
    pub(crate) fn vector(&self, range: &Range<usize>) -> &[f32] {
        self.0.values.vector(range)
    }
}

fn as_stored(files: &TensorFiles, mut architecture: Architecture) -> Result<Architecture> {
    if architecture.output == Output::TiedLogits && files.has_own_head()? {
        architecture.output = Output::Logits;
    }
    Ok(architecture)
}

impl Architecture {
    /// Whether `role` holds this model in the bf16 of its files. The base of an adapter needs no wider
    /// copy, and on the CPU's kernels neither does a model that is never trained.
    pub fn stays_as_stored(&self, role: ModelRole, config: &Config) -> bool {
        let is_frozen_on_kernels = matches!(role, ModelRole::Reference | ModelRole::Teacher(_))
            && matches!(Site::choose(config.placement(role)), Ok(Site::Kernels))
            && self.beyond_kernels().is_none();
        self.is_stored_in_bf16 && (config.has_lora() || is_frozen_on_kernels)
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Weights({} values)", self.layout().len)
    }
}
