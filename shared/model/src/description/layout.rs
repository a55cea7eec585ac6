//! Where each tensor lies in a model's one flat array.
//!
//! Weights, gradients and optimizer moments share the layout. Projections that read the same input
//! are adjacent, so one matrix product serves them all without a copy.

use std::ops::Range;

use crate::Architecture;
use crate::description::architecture::Output;

/// The name of a critic's head, which is the one that transformers gives to a classifier's.
pub(crate) const VALUE_HEAD: &str = "score";

/// A tensor under its Hugging Face name.
pub(crate) struct Entry {
    pub name: String,
    pub shape: Vec<usize>,
    pub range: Range<usize>,
}

/// One or several stacked projections: a matrix with a row for each output.
#[derive(Default)]
pub(crate) struct Linear {
    pub weight: Range<usize>,
    pub bias: Option<Range<usize>>,
}

pub(crate) struct Layer {
    pub attention_norm: Range<usize>,
    pub qkv: Linear,
    /// The norm weight that all query heads share, then the one for key heads.
    pub qk_norm: Option<Range<usize>>,
    pub output: Linear,
    pub mlp_norm: Range<usize>,
    pub gate_up: Linear,
    pub down: Linear,
}

/// The place of every tensor. The layout of a LoRA adapter has only `entries` and `len`.
#[derive(Default)]
pub(crate) struct Layout {
    pub entries: Vec<Entry>,
    pub len: usize,
    pub embedding: Range<usize>,
    pub layers: Vec<Layer>,
    pub final_norm: Range<usize>,
    pub head: Linear,
}

impl Architecture {
    /// The number of trainable values.
    pub fn parameter_count(&self) -> usize {
        Layout::new(self).len
    }
}

impl Layout {
    pub fn new(model: &Architecture) -> Self {
        let mut layout = Self::default();
        let (vocab, hidden) = (model.vocab_size, model.hidden_size);
        layout.embedding = layout.tensor("model.embed_tokens.weight".into(), vec![vocab, hidden]);
        layout.layers = (0..model.layers).map(|index| layout.layer(model, index)).collect();
        layout.final_norm = layout.norms("model.", &["norm"], hidden);
        layout.head = match model.output {
            Output::TiedLogits => Linear { weight: layout.embedding.clone(), bias: None },
            Output::Logits => layout.linear("", &[("lm_head", vocab)], hidden, false),
            Output::Value => layout.linear("", &[(VALUE_HEAD, 1)], hidden, true),
        };
        layout
    }

    /// Each tensor's name and its part of `values`.
    pub fn tensors<'a>(&'a self, values: &'a [f32]) -> impl Iterator<Item = (&'a str, &'a [f32])> {
        self.entries.iter().map(|entry| (entry.name.as_str(), &values[entry.range.clone()]))
    }

    /// Appends a tensor, and returns its place in the array.
    pub fn tensor(&mut self, name: String, shape: Vec<usize>) -> Range<usize> {
        let range = self.len..self.len + shape.iter().product::<usize>();
        self.len = range.end;
        self.entries.push(Entry { name, shape, range: range.clone() });
        range
    }

    fn norms(&mut self, prefix: &str, names: &[&str], size: usize) -> Range<usize> {
        let start = self.len;
        for name in names {
            self.tensor(format!("{prefix}{name}.weight"), vec![size]);
        }
        start..self.len
    }

    fn linear(
        &mut self,
        prefix: &str,
        parts: &[(&str, usize)],
        inputs: usize,
        bias: bool,
    ) -> Linear {
        let start = self.len;
        for &(name, outputs) in parts {
            self.tensor(format!("{prefix}{name}.weight"), vec![outputs, inputs]);
        }
        let weight = start..self.len;
        let bias = bias.then(|| {
            for &(name, outputs) in parts {
                self.tensor(format!("{prefix}{name}.bias"), vec![outputs]);
            }
            weight.end..self.len
        });
        Linear { weight, bias }
    }

    fn layer(&mut self, model: &Architecture, index: usize) -> Layer {
        let layer = format!("model.layers.{index}.");
        let (attention, mlp) = (format!("{layer}self_attn."), format!("{layer}mlp."));
        let (hidden, inner, heads) = (model.hidden_size, model.intermediate_size, model.heads);
        let (queries, keys) = (heads.query_width(), heads.key_width());
        let qkv = [("q_proj", queries), ("k_proj", keys), ("v_proj", keys)];
        let gate_up = [("gate_proj", inner), ("up_proj", inner)];
        Layer {
            attention_norm: self.norms(&layer, &["input_layernorm"], hidden),
            qkv: self.linear(&attention, &qkv, hidden, model.qkv_bias),
            qk_norm: model
                .qk_norm
                .then(|| self.norms(&attention, &["q_norm", "k_norm"], heads.size)),
            output: self.linear(&attention, &[("o_proj", hidden)], queries, model.output_bias),
            mlp_norm: self.norms(&layer, &["post_attention_layernorm"], hidden),
            gate_up: self.linear(&mlp, &gate_up, hidden, model.mlp_bias),
            down: self.linear(&mlp, &[("down_proj", hidden)], inner, model.mlp_bias),
        }
    }
}
