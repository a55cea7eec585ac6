//! Gradients, and the optimizer that applies them.

use std::path::Path;
use std::sync::Arc;

use crate::description::layout::Layout;
use crate::kernels::buffer::{Buffer, CHUNK};
use crate::kernels::{parallel, simd};
use crate::weights::files::{TensorFiles, write_tensors};
use crate::{Error, Result, Weights, lock};

const MEAN_PREFIX: &str = "exp_avg.";
const SQUARE_PREFIX: &str = "exp_avg_sq.";
const UPDATES_KEY: &str = "updates";

/// The sum, in f32, of the gradients of all passes since the last update.
pub struct Gradients {
    layout: Arc<Layout>,
    pub(crate) values: Buffer<f32>,
    /// Whether the values have never been written, and so take no memory.
    is_untouched: bool,
}

impl Gradients {
    /// Zeros in the shape of `weights`.
    pub fn new(weights: &Weights) -> Result<Self> {
        let layout = Arc::clone(weights.layout());
        Ok(Self { values: Buffer::mapped_zeros(layout.len)?, layout, is_untouched: true })
    }

    /// The sums for a backward pass to add to. By a step's first pass the last step's weights are
    /// usually gone, and the sums take their memory.
    pub(crate) fn totals(&mut self) -> Result<&mut [f32]> {
        if self.is_untouched {
            (self.values, self.is_untouched) = (Buffer::reused_zeros(self.layout.len)?, false);
        }
        Ok(&mut self.values)
    }

    /// Each tensor's Hugging Face name and gradient.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &[f32])> {
        self.layout.tensors(&self.values)
    }

    /// The L2 norm over all tensors.
    pub fn norm(&self) -> f64 {
        let squares = parallel::map(
            self.values.chunks(CHUNK),
            #[inline(always)]
            |chunk| f64::from(simd::dot(chunk, chunk)),
        );
        squares.iter().sum::<f64>().sqrt()
    }
}

/// The settings of one update. An outside engine's ranks read the fields by these names.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct AdamWSettings {
    pub learning_rate: f64,
    pub beta1: f64,
    pub beta2: f64,
    pub epsilon: f64,
    /// Decoupled weight decay, applied to every tensor.
    pub weight_decay: f64,
    /// Gradients with a larger global norm are scaled down to this one.
    pub max_grad_norm: f64,
}

pub struct Update {
    pub weights: Weights,
    /// Measured before clipping. If it is not finite, the weights and the optimizer are unchanged.
    pub grad_norm: f64,
}

/// AdamW as PyTorch defines it, in one pass over memory.
pub struct AdamW {
    pub(crate) layout: Arc<Layout>,
    pub(crate) means: Buffer<f32>,
    pub(crate) squares: Buffer<f32>,
    /// The number of updates applied, which the bias correction uses. Skipped ones do not count.
    pub(crate) updates: u64,
}

impl AdamW {
    pub fn new(weights: &Weights) -> Result<Self> {
        let layout = Arc::clone(weights.layout());
        let (means, squares) =
            (Buffer::mapped_zeros(layout.len)?, Buffer::mapped_zeros(layout.len)?);
        Ok(Self { layout, means, squares, updates: 0 })
    }

    /// Reads what [`AdamW::save`] wrote for a model shaped like `weights`.
    pub fn load(path: &Path, weights: &Weights) -> Result<Self> {
        let (files, layout) = (TensorFiles::open(path)?, Arc::clone(weights.layout()));
        let updates = files.note(UPDATES_KEY).and_then(|count| count.parse().ok());
        Ok(Self {
            updates: updates.ok_or_else(|| Error::invalid(path, "has no count of updates"))?,
            means: files.read(&layout, MEAN_PREFIX)?,
            squares: files.read(&layout, SQUARE_PREFIX)?,
            layout,
        })
    }

    /// Writes one safetensors file, which appears whole or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        let arrays = [(MEAN_PREFIX, &*self.means), (SQUARE_PREFIX, &*self.squares)];
        write_tensors(path, &self.layout, &arrays, (UPDATES_KEY, &self.updates.to_string()))
    }

    /// Clips and applies `gradients`, and leaves them at zero.
    pub fn step(
        &mut self,
        weights: &Weights,
        gradients: &mut Gradients,
        settings: &AdamWSettings,
    ) -> Result<Update> {
        let len = weights.layout().len;
        assert!(self.means.len() == len && gradients.values.len() == len, "one model throughout");
        // Others may hold these weights for a while yet, but none will train on them.
        *lock(weights.recordings()) = Default::default();
        let grad_norm = gradients.norm();
        if !grad_norm.is_finite() {
            gradients.values.clear();
            return Ok(Update { weights: weights.clone(), grad_norm });
        }
        // The new weights take the gradients' place.
        gradients.totals()?;
        let mut values = std::mem::replace(gradients, Gradients::new(weights)?).values;
        self.updates += 1;
        let factors = Factors::new(settings, self.updates, grad_norm);
        let moments = self.means.chunks_mut(CHUNK).zip(self.squares.chunks_mut(CHUNK));
        parallel::for_each(
            values.chunks_mut(CHUNK).zip(moments).zip(weights.values()?.chunks(CHUNK)),
            #[inline(always)]
            |((values, (means, squares)), old)| factors.apply(values, means, squares, old),
        );
        Ok(Update { weights: weights.with_values(values), grad_norm })
    }
}

/// The numbers that one AdamW update applies to every weight.
#[derive(Clone, Copy)]
pub(crate) struct Factors {
    pub clip: f32,
    pub mean_rate: f32,
    pub square_rate: f32,
    pub root_correction: f32,
    pub epsilon: f32,
    pub step_size: f32,
    pub decay: f32,
}

impl Factors {
    pub fn new(settings: &AdamWSettings, updates: u64, grad_norm: f64) -> Self {
        let correction = |beta: f64| 1.0 - beta.powf(updates as f64);
        Self {
            clip: (settings.max_grad_norm / (grad_norm + 1e-6)).min(1.0) as f32,
            mean_rate: (1.0 - settings.beta1) as f32,
            square_rate: (1.0 - settings.beta2) as f32,
            root_correction: correction(settings.beta2).sqrt().recip() as f32,
            epsilon: settings.epsilon as f32,
            step_size: (settings.learning_rate / correction(settings.beta1)) as f32,
            decay: (1.0 - settings.learning_rate * settings.weight_decay) as f32,
        }
    }

    /// Turns the gradients in `values` into the new weights.
    #[inline(always)]
    fn apply(self, values: &mut [f32], means: &mut [f32], squares: &mut [f32], old: &[f32]) {
        let moments = means.iter_mut().zip(squares);
        for ((value, (mean, square)), old) in values.iter_mut().zip(moments).zip(old) {
            let clipped = *value * self.clip;
            *mean += (clipped - *mean) * self.mean_rate;
            *square += (clipped * clipped - *square) * self.square_rate;
            let spread = square.sqrt() * self.root_correction + self.epsilon;
            *value = old * self.decay - self.step_size * (*mean / spread);
        }
    }
}
