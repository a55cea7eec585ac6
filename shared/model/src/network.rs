//! The transformer's layers, forward and backward.
//!
//! The residual stream is f32, and matrix products take and give `E`. The backward pass is written
//! out, so it adds straight into the f32 gradients and can recompute any layer it did not keep.

use std::ops::Range;

use crate::cpu::buffer::{Bf16, Element};
use crate::cpu::matrix::Matrix;
use crate::cpu::norm::Norm;
use crate::cpu::rope::Rope;
use crate::cpu::{attention, elementwise, simd};
use crate::layout::{Layer, Layout, Linear};
use crate::pack::Pack;
use crate::{Architecture, Error, Result, Weights};

#[derive(Clone, Copy)]
pub(crate) struct Network<'a, E> {
    pub architecture: &'a Architecture,
    pub layout: &'a Layout,
    /// For embeddings, norms and biases.
    pub master: &'a [f32],
    /// The same values as `E`, for matrix products.
    matrices: &'a [E],
}

/// What a layer's backward pass needs from its forward pass, besides the input.
pub(crate) struct Activations<E> {
    attention_input: Matrix<E>,
    /// Before the heads' norm, for models that have one.
    raw_qkv: Option<Matrix<E>>,
    qkv: Matrix<f32>,
    attended: Matrix<E>,
    middle: Matrix<f32>,
    mlp_input: Matrix<E>,
    gate_up: Matrix<E>,
    gated: Matrix<E>,
}

/// Each layer's input, and its activations unless they are to be recomputed.
pub(crate) type Tape<E> = Vec<(Matrix<f32>, Option<Activations<E>>)>;

impl<'a> Network<'a, f32> {
    pub fn in_f32(weights: &'a Weights) -> Self {
        Self::new(weights, weights.values())
    }
}

impl<'a> Network<'a, Bf16> {
    pub fn in_bf16(weights: &'a Weights) -> Result<Self> {
        Ok(Self::new(weights, weights.bf16_values()?))
    }
}

impl<'a, E: Element> Network<'a, E> {
    fn new(weights: &'a Weights, matrices: &'a [E]) -> Self {
        let (architecture, layout) = (weights.architecture(), weights.layout());
        Self { architecture, layout, master: weights.values(), matrices }
    }

    pub fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        let size = self.architecture.vocab_size;
        match tokens.iter().find(|&&token| token as usize >= size) {
            Some(token) => Err(Error::Input(format!(
                "token id {token} is outside the model's vocabulary of {size}"
            ))),
            None => Ok(()),
        }
    }

    pub fn norm(&self, weight: &Range<usize>) -> Norm<'a> {
        Norm { weight: &self.master[weight.clone()], epsilon: self.architecture.norm_epsilon }
    }

    fn qk_norm(&self, layer: &Layer) -> Option<&'a [f32]> {
        layer.qk_norm.clone().map(|range| &self.master[range])
    }

    pub fn linear(&self, linear: &Linear, input: &Matrix<E>) -> Result<Matrix<E>> {
        let mut output = input.project(&self.matrices[linear.weight.clone()])?;
        if let Some(bias) = &linear.bias {
            elementwise::add_bias(&mut output, &self.master[bias.clone()]);
        }
        Ok(output)
    }

    /// Adds the parameters' gradients to `totals`, and returns that of the input.
    pub fn linear_backward(
        &self,
        linear: &Linear,
        input: &Matrix<E>,
        gradient: &Matrix<E>,
        totals: &mut [f32],
    ) -> Result<Matrix<E>> {
        gradient.add_outer_products(input, &mut totals[linear.weight.clone()])?;
        if let Some(bias) = &linear.bias {
            elementwise::add_rows(gradient, &mut totals[bias.clone()]);
        }
        gradient.project_back(&self.matrices[linear.weight.clone()])
    }

    fn embed(&self, tokens: &[u32]) -> Result<Matrix<f32>> {
        self.check_tokens(tokens)?;
        let rows = tokens.iter().map(|&token| token as usize);
        Matrix::gather(
            &self.master[self.layout.embedding.clone()],
            self.architecture.hidden_size,
            rows,
        )
    }

    /// Runs all layers and keeps nothing. `attend` gets each layer's index and its rotated queries,
    /// keys and values, so one set of formulas serves both token trees and caches.
    pub fn infer(
        &self,
        tokens: &[u32],
        positions: &[usize],
        mut attend: impl FnMut(usize, &Matrix<f32>) -> Result<Matrix<E>>,
    ) -> Result<Matrix<f32>> {
        let rope = Rope::new(self.architecture, positions)?;
        let mut stream = self.embed(tokens)?;
        for (index, layer) in self.layout.layers.iter().enumerate() {
            let activations = self.activations(layer, &stream, &rope, |qkv| attend(index, qkv))?;
            stream = self.output(layer, &activations)?;
        }
        Ok(stream)
    }

    /// Runs all layers, keeping activations while they fit in `bytes_left`.
    pub fn record(&self, pack: &Pack, bytes_left: &mut usize) -> Result<(Matrix<f32>, Tape<E>)> {
        let rope = Rope::new(self.architecture, &pack.positions)?;
        let mut stream = self.embed(&pack.tokens)?;
        let mut tape = Vec::new();
        for layer in &self.layout.layers {
            let activations =
                self.activations(layer, &stream, &rope, |qkv| self.attend(pack, qkv))?;
            let output = self.output(layer, &activations)?;
            let kept = spend(bytes_left, activations.bytes()).then_some(activations);
            tape.push((std::mem::replace(&mut stream, output), kept));
        }
        Ok((stream, tape))
    }

    pub fn attend(&self, pack: &Pack, qkv: &Matrix<f32>) -> Result<Matrix<E>> {
        attention::forward(qkv, &pack.segments, self.architecture.heads)
    }

    /// All of a layer but its last projection, which recomputation does not need.
    fn activations(
        &self,
        layer: &Layer,
        input: &Matrix<f32>,
        rope: &Rope,
        attend: impl FnOnce(&Matrix<f32>) -> Result<Matrix<E>>,
    ) -> Result<Activations<E>> {
        let attention_input = self.norm(&layer.attention_norm).forward(input)?;
        let raw_qkv = self.linear(&layer.qkv, &attention_input)?;
        let qkv = rope.forward(&raw_qkv, self.qk_norm(layer))?;
        let raw_qkv = layer.qk_norm.is_some().then_some(raw_qkv);
        let attended = attend(&qkv)?;
        let middle = elementwise::add(input, &self.linear(&layer.output, &attended)?)?;
        let mlp_input = self.norm(&layer.mlp_norm).forward(&middle)?;
        let gate_up = self.linear(&layer.gate_up, &mlp_input)?;
        let gated = elementwise::swiglu(&gate_up)?;
        Ok(Activations {
            attention_input,
            raw_qkv,
            qkv,
            attended,
            middle,
            mlp_input,
            gate_up,
            gated,
        })
    }

    fn output(&self, layer: &Layer, activations: &Activations<E>) -> Result<Matrix<f32>> {
        elementwise::add(&activations.middle, &self.linear(&layer.down, &activations.gated)?)
    }

    /// Carries the gradient of the last layer's output down to the embeddings.
    pub fn backward(
        &self,
        pack: &Pack,
        tape: Tape<E>,
        mut stream_gradient: Matrix<f32>,
        totals: &mut [f32],
    ) -> Result<()> {
        let rope = Rope::new(self.architecture, &pack.positions)?;
        for (layer, (input, kept)) in self.layout.layers.iter().zip(tape).rev() {
            let saved = match kept {
                Some(activations) => activations,
                None => self.activations(layer, &input, &rope, |qkv| self.attend(pack, qkv))?,
            };
            let stream = &mut stream_gradient;

            let gradient =
                self.linear_backward(&layer.down, &saved.gated, &stream.converted()?, totals)?;
            let gradient = elementwise::swiglu_backward(saved.gate_up, &gradient);
            let gradient =
                self.linear_backward(&layer.gate_up, &saved.mlp_input, &gradient, totals)?;
            let norm_totals = &mut totals[layer.mlp_norm.clone()];
            self.norm(&layer.mlp_norm).backward(&saved.middle, &gradient, stream, norm_totals);

            let gradient =
                self.linear_backward(&layer.output, &saved.attended, &stream.converted()?, totals)?;
            let gradient = attention::backward(
                &saved.qkv,
                &gradient,
                &pack.segments,
                self.architecture.heads,
            )?;
            let normed = self.qk_norm(layer).zip(saved.raw_qkv.as_ref());
            let norm_totals = &mut totals[layer.qk_norm.clone().unwrap_or_default()];
            let gradient = rope.backward(gradient, normed, norm_totals)?;
            let gradient =
                self.linear_backward(&layer.qkv, &saved.attention_input, &gradient, totals)?;
            let norm_totals = &mut totals[layer.attention_norm.clone()];
            self.norm(&layer.attention_norm).backward(&input, &gradient, stream, norm_totals);
        }
        let embeddings = &mut totals[self.layout.embedding.clone()];
        for (&token, row) in pack.tokens.iter().zip(stream_gradient.chunks(stream_gradient.width)) {
            simd::add(&mut embeddings[token as usize * row.len()..], row);
        }
        Ok(())
    }
}

impl<E: Element> Activations<E> {
    fn bytes(&self) -> usize {
        let narrow =
            [&self.attention_input, &self.attended, &self.mlp_input, &self.gate_up, &self.gated];
        let narrow: usize =
            narrow.into_iter().chain(&self.raw_qkv).map(|matrix| matrix.len()).sum();
        narrow * size_of::<E>() + (self.qkv.len() + self.middle.len()) * size_of::<f32>()
    }
}

/// Takes `bytes` out of a budget, if they fit.
pub(crate) fn spend(bytes_left: &mut usize, bytes: usize) -> bool {
    bytes_left.checked_sub(bytes).map(|rest| *bytes_left = rest).is_some()
}
