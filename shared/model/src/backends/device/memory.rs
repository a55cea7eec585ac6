//! What a role takes on a device, from its shape alone. The figures lean to the high side.

use super::kind;
use super::pages::GATHERED_TOKENS_MAX;
use crate::{Architecture, Precision};

const F32: usize = size_of::<f32>();
/// Logits that exist at once: 512 MiB in f32. A tiny vocabulary is bounded by rows instead.
const CHUNK_LOGITS: usize = 1 << 27;
const CHUNK_ROWS_MAX: usize = 2048;
/// A logit's copies while it is sampled from: scaled, sorted with its index, and summed in f64.
const SAMPLING_BYTES: usize = 64;

/// What an active role will compute, which decides how much memory it needs.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Passes over micro-batches of this many tokens.
    Scoring {
        tokens: usize,
    },
    Training {
        tokens: usize,
    },
    /// A cache of `tokens`, for at most this many `sequences` of this `length`.
    Generation {
        tokens: usize,
        sequences: usize,
        length: usize,
    },
}

impl Architecture {
    /// What training takes on a device before any activation: f32 weights, gradients and two
    /// moments, and the weights in the compute type if that differs.
    pub fn training_bytes(&self, precision: Precision) -> usize {
        self.resident_bytes(precision, true) + self.parameter_count() * F32
    }

    /// The bytes that stay on the device while the role is idle.
    pub fn resident_bytes(&self, precision: Precision, trained: bool) -> usize {
        let width = kind(precision).elt_size_in_bytes();
        let copy = if trained && width == F32 { 0 } else { width };
        self.parameter_count() * (copy + if trained { 3 * F32 } else { 0 })
    }

    /// The further bytes that `work` needs, if it keeps no graph that it can recompute.
    pub fn working_bytes(&self, work: Work, precision: Precision) -> usize {
        let width = kind(precision).elt_size_in_bytes();
        let layer = |tokens| self.usual_layer_bytes(tokens, width);
        let head = |tokens: usize| self.head_bytes(tokens.min(self.head_chunk_rows()));
        match work {
            Work::Scoring { tokens } => layer(tokens) + 2 * head(tokens),
            Work::Training { tokens } => {
                let inputs = (self.layers + 4) * tokens * self.hidden_size * width;
                let head_gradient = self.vocab_size * self.hidden_size * width;
                let gradients = self.parameter_count() * F32 + head_gradient;
                gradients + inputs + 2 * layer(tokens) + 3 * head(tokens)
            }
            Work::Generation { tokens, sequences, length } => {
                let gathered =
                    sequences.saturating_mul(length).min(GATHERED_TOKENS_MAX.max(length));
                let cached = (self.layers * tokens).saturating_add(gathered);
                (cached.saturating_mul(2 * self.heads.key_width() * width))
                    .saturating_add(self.layer_bytes(tokens, tokens, width))
                    .saturating_add(sequences * self.vocab_size * SAMPLING_BYTES)
            }
        }
    }

    /// One layer's graph, for a tree of `rows` that unfolds into `unfolded` tokens.
    pub(super) fn layer_bytes(&self, rows: usize, unfolded: usize, width: usize) -> usize {
        let (queries, keys) = (self.heads.query_width(), self.heads.key_width());
        let row =
            5 * self.hidden_size + 3 * queries + 3 * keys + 4 * self.active_intermediate_size();
        (rows * row + unfolded * (4 * queries + 2 * keys)) * width
    }

    pub(super) fn usual_layer_bytes(&self, rows: usize, width: usize) -> usize {
        self.layer_bytes(rows, 2 * rows, width)
    }

    /// The graph of a chunk of the head, which holds log-probs and probabilities.
    pub(super) fn head_bytes(&self, rows: usize) -> usize {
        rows * 2 * (self.vocab_size + self.hidden_size) * F32
    }

    pub(super) fn head_chunk_rows(&self) -> usize {
        (CHUNK_LOGITS / self.vocab_size).min(CHUNK_ROWS_MAX)
    }
}
