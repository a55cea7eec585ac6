//! Where each tensor lies in a model's one flat array.
//!
//! Weights, gradients and optimizer moments share the layout. Projections that read the same input
//! are adjacent, so one matrix product serves them all without a copy.

use std::ops::Range;

use crate::Architecture;
use crate::description::architecture::{ExpertTensors, Experts, Norms, Output, QkNorm};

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

/// What the architecture does not have is an empty range.
#[derive(Default)]
pub(crate) struct Layer {
    pub attention_norm: Range<usize>,
    pub qkv: Linear,
    /// The norm weight of the queries, then that of the keys.
    pub qk_norm: Option<Range<usize>>,
    pub output: Linear,
    pub attention_output_norm: Range<usize>,
    pub mlp_norm: Range<usize>,
    pub gate_up: Linear,
    pub down: Linear,
    pub router: Linear,
    /// Each expert's `gate_up` and `down`, in place of the layer's own.
    pub experts: Vec<[Linear; 2]>,
    pub mlp_output_norm: Range<usize>,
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
        let prefix = format!("model.layers.{index}.");
        let (attention, mlp) = (format!("{prefix}self_attn."), format!("{prefix}mlp."));
        let (hidden, inner, heads) = (model.hidden_size, model.intermediate_size, model.heads);
        let (queries, keys) = (heads.query_width(), heads.key_width());
        let (qkv, gate_up): (&[_], &[_]) = match model.has_fused_tensors {
            true => (&[("qkv_proj", queries + 2 * keys)], &[("gate_up_proj", 2 * inner)]),
            false => (
                &[("q_proj", queries), ("k_proj", keys), ("v_proj", keys)],
                &[("gate_proj", inner), ("up_proj", inner)],
            ),
        };
        let (first, second) = (&["input_layernorm"], &["post_attention_layernorm"]);
        let (third, last) = (&["pre_feedforward_layernorm"], &["post_feedforward_layernorm"]);
        let norms: [&[&str]; 4] = match model.norms {
            Norms::Before => [first, &[], second, &[]],
            Norms::After => [&[], second, &[], last],
            Norms::Around => [first, second, third, last],
        };
        let mut layer = Layer {
            attention_norm: self.norms(&prefix, norms[0], hidden),
            qkv: self.linear(&attention, qkv, hidden, model.qkv_bias),
            qk_norm: model.qk_norm.map(|over| {
                let sizes =
                    if over == QkNorm::EachHead { [heads.size; 2] } else { [queries, keys] };
                self.norms(&attention, &["q_norm"], sizes[0]).start
                    ..self.norms(&attention, &["k_norm"], sizes[1]).end
            }),
            output: self.linear(&attention, &[("o_proj", hidden)], queries, model.output_bias),
            attention_output_norm: self.norms(&prefix, norms[1], hidden),
            mlp_norm: self.norms(&prefix, norms[2], hidden),
            mlp_output_norm: self.norms(&prefix, norms[3], hidden),
            ..Layer::default()
        };
        if let Some(experts) = model.experts.as_ref().filter(|it| !it.dense_layers.contains(&index))
        {
            layer.router = self.linear(&prefix, &[(experts.router, experts.count)], hidden, false);
            layer.experts = self.experts(&prefix, experts, hidden);
        } else {
            layer.gate_up = self.linear(&mlp, gate_up, hidden, model.mlp_bias);
            layer.down = self.linear(&mlp, &[("down_proj", hidden)], inner, model.mlp_bias);
        }
        layer
    }

    fn experts(&mut self, prefix: &str, experts: &Experts, hidden: usize) -> Vec<[Linear; 2]> {
        let (count, inner) = (experts.count, experts.intermediate_size);
        match experts.tensors {
            ExpertTensors::Apart { module, parts: [gate, up, down] } => {
                let expert = |index| {
                    let prefix = format!("{prefix}{module}.{index}.");
                    [
                        self.linear(&prefix, &[(gate, inner), (up, inner)], hidden, false),
                        self.linear(&prefix, &[(down, hidden)], inner, false),
                    ]
                };
                (0..count).map(expert).collect()
            }
            ExpertTensors::Stacked { gate_up, down } => {
                let stacks = [
                    self.tensor(
                        format!("{prefix}{gate_up}.weight"),
                        vec![count, 2 * inner, hidden],
                    ),
                    self.tensor(format!("{prefix}{down}.weight"), vec![count, hidden, inner]),
                ];
                let share = |stack: &Range<usize>, index: usize| {
                    let at = |index| stack.start + index * (stack.len() / count);
                    Linear { weight: at(index)..at(index + 1), bias: None }
                };
                (0..count).map(|index| stacks.each_ref().map(|it| share(it, index))).collect()
            }
        }
    }

    /// The tensors that make up a stack of projections.
    pub fn parts_of(&self, stack: &Linear) -> &[Entry] {
        let before = |end: usize| self.entries.partition_point(|entry| entry.range.start < end);
        &self.entries[before(stack.weight.start)..before(stack.weight.end)]
    }
}
