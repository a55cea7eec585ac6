//! What a model takes in memory, known from its shape alone.

use crate::kernels::attention;
use crate::{Architecture, Precision};

/// Sizes in bytes, except that `parameters` is a count.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub parameters: usize,
    /// The f32 master values, with their copy in the compute type if that differs.
    pub weights: usize,
    /// One token in a [`KvCache`](crate::KvCache).
    pub cache_per_token: usize,
    /// One token's inputs to all layers, which a training pass always keeps.
    pub inputs_per_token: usize,
    /// One token's activations in one layer.
    pub layer_per_token: usize,
    /// One token's activations that a training pass keeps, in all layers.
    pub activations_per_token: usize,
    pub logits_per_token: usize,
}

impl Sizes {
    /// What the sampler keeps of one response token for the trainer.
    pub fn recorded_per_token(&self) -> usize {
        self.inputs_per_token + self.activations_per_token + self.logits_per_token
    }
}

impl Architecture {
    pub fn sizes(&self, precision: Precision) -> Sizes {
        const WIDE: usize = size_of::<f32>();
        let (narrow, copy) = match precision {
            Precision::F32 => (WIDE, 0),
            Precision::Bf16 => (2, 2),
        };
        let (heads, hidden, parameters) = (self.heads, self.hidden_size, self.parameter_count());
        let qkv = heads.query_width() + 2 * heads.key_width();
        let kept = (qkv + heads.query_width() + 2 * self.active_intermediate_size()) * narrow
            + hidden * WIDE;
        let layer_per_token =
            kept + (2 * hidden + self.active_intermediate_size()) * narrow + qkv * WIDE;
        // A count of tokens that needs no padding.
        let tokens = 1024;
        let cached = attention::storage_len(heads, tokens) / tokens;
        Sizes {
            parameters,
            weights: parameters * (WIDE + copy),
            cache_per_token: self.layers * heads.key_value * cached * WIDE,
            inputs_per_token: self.layers * hidden * WIDE,
            layer_per_token,
            activations_per_token: self.layers * kept,
            logits_per_token: self.vocab_size * narrow,
        }
    }
}
