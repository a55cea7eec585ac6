//! The transformer's layers, forward and backward.
//!
//! The residual stream is f32, and matrix products take and give `E`. The backward pass is written
//! out, so it adds straight into the f32 gradients and can recompute any layer it did not keep.

use std::ops::Range;
use std::sync::Mutex;

use crate::backends::cpu::recall::{Recalled, Recording, merge, missing};
use crate::description::layout::{Layer, Layout, Linear};
use crate::kernels::buffer::{Bf16, Element};
use crate::kernels::matrix::Matrix;
use crate::kernels::norm::Norm;
use crate::kernels::rope::Rope;
use crate::kernels::{attention, elementwise, simd};
use crate::rows::Sites;
use crate::rows::pack::Pack;
use crate::weights::adapter::Adapter;
use crate::weights::recordings::Recordings;
use crate::{Architecture, Result, Weights};

#[derive(Clone, Copy)]
pub(crate) struct Network<'a, E> {
    pub architecture: &'a Architecture,
    pub layout: &'a Layout,
    /// The weights as they are held, which norms and biases are read from.
    pub base: &'a Weights,
    /// The same values as `E`, for the matrices. None if those are read in the bf16 of `base`.
    matrices: Option<&'a [E]>,
    /// A LoRA adapter and its values. With one, only the adapter gets gradients.
    adapter: Option<(&'a Adapter, &'a [E])>,
    pub recordings: &'a Mutex<Recordings>,
}

/// What a layer's backward pass needs from its forward pass, besides the input. The results of
/// norms, rotations and gates are left out: computing them again costs about as much as reading them back.
pub(crate) struct Activations<E> {
    /// Before the heads' norm and rotation.
    qkv: Matrix<E>,
    attended: Matrix<E>,
    middle: Matrix<f32>,
    gate_up: Matrix<E>,
}

/// For the rows that a pass computed itself: each layer's input, and its activations unless they are
/// to be recomputed.
pub(crate) type Tape<E> = Vec<(Matrix<f32>, Option<Activations<E>>)>;

/// A pack, its sites, and where the sampler has recorded them.
pub(crate) type Tree<'a, E> = (&'a Pack, &'a Sites, &'a Recalled<E>);

impl<'a> Network<'a, f32> {
    pub fn in_f32(weights: &'a Weights) -> Result<Self> {
        let base = weights.base();
        let trained = if weights.is_narrow() { &[] } else { weights.values()? };
        Ok(Self::new(weights, (!base.is_narrow()).then(|| base.values()).transpose()?, trained))
    }
}

impl<'a> Network<'a, Bf16> {
    pub fn in_bf16(weights: &'a Weights) -> Result<Self> {
        Ok(Self::new(weights, Some(weights.base().bf16_values()?), weights.bf16_values()?))
    }
}

impl<'a, E: Element> Network<'a, E> {
    fn new(weights: &'a Weights, matrices: Option<&'a [E]>, trained: &'a [E]) -> Self {
        let (base, adapter) = (weights.base(), weights.adapter().map(|adapter| (adapter, trained)));
        let (architecture, layout) = (base.architecture(), base.layout());
        Self { architecture, layout, base, matrices, adapter, recordings: weights.recordings() }
    }

    /// Lets `add` add to the gradient of a norm's weight, unless that is frozen.
    pub fn norm_totals<T>(
        &self,
        weight: &Range<usize>,
        totals: &mut [f32],
        add: impl FnOnce(&mut [f32]) -> T,
    ) -> T {
        match self.adapter {
            Some(_) => add(&mut vec![0.0; weight.len()]),
            None => add(&mut totals[weight.clone()]),
        }
    }

    pub fn norm(&self, weight: &Range<usize>) -> Norm<'a> {
        Norm { weight: self.base.vector(weight), epsilon: self.architecture.norm_epsilon }
    }

    fn qk_norm(&self, layer: &Layer) -> Option<&'a [f32]> {
        layer.qk_norm.as_ref().map(|range| self.base.vector(range))
    }

    pub fn linear(&self, linear: &Linear, input: &Matrix<E>) -> Result<Matrix<E>> {
        let mut output = match self.matrices {
            Some(values) => input.project(&values[linear.weight.clone()]),
            None => input.project(&self.base.bf16_values()?[linear.weight.clone()]),
        }?;
        if let Some(bias) = &linear.bias {
            elementwise::add_bias(&mut output, self.base.vector(bias));
        }
        if let Some((adapter, values)) = self.adapter {
            adapter.forward((linear, values), input, &mut output)?;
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
    ) -> Result<Matrix<f32>> {
        let mut input_gradient = match self.matrices {
            Some(values) => gradient.project_back(&values[linear.weight.clone()]),
            None => gradient.project_back(&self.base.bf16_values()?[linear.weight.clone()]),
        }?;
        if let Some((adapter, values)) = self.adapter {
            adapter.backward((linear, values), (input, gradient), &mut input_gradient, totals)?;
            return Ok(input_gradient);
        }
        gradient.add_outer_products(input, &mut totals[linear.weight.clone()]);
        if let Some(bias) = &linear.bias {
            elementwise::add_rows(gradient, &mut totals[bias.clone()]);
        }
        Ok(input_gradient)
    }

    fn embed(&self, tokens: &[u32]) -> Result<Matrix<f32>> {
        self.architecture.check_tokens(tokens)?;
        let rows = tokens.iter().map(|&token| token as usize);
        let (table, width) = (self.layout.embedding.clone(), self.architecture.hidden_size);
        match self.matrices {
            Some(values) => Matrix::gather(&values[table], width, rows)?.converted(),
            None => Matrix::gather(&self.base.bf16_values()?[table], width, rows)?.converted(),
        }
    }

    /// Each layer. The last comes with the `wanted` rows, since no others matter after attention.
    fn layers<'b>(
        &self,
        wanted: &'b [usize],
    ) -> impl DoubleEndedIterator<Item = (&'a Layer, Option<&'b [usize]>)> + ExactSizeIterator {
        let layers = &self.layout.layers;
        let rows = move |index: usize| (index + 1 == layers.len()).then_some(wanted);
        layers.iter().enumerate().map(move |(index, layer)| (layer, rows(index)))
    }

    /// The last layer's output for the `wanted` rows. `attend` gets each layer's index and its rotated
    /// queries, keys and values, so one set of formulas serves both token trees and caches. `keep`
    /// is offered each layer's input and activations.
    pub fn infer(
        &self,
        (tokens, positions): (&[u32], &[usize]),
        wanted: &[usize],
        mut attend: impl FnMut(usize, &Matrix<f32>) -> Result<Matrix<E>>,
        mut keep: impl FnMut(Matrix<f32>, Activations<E>),
    ) -> Result<Matrix<f32>> {
        let rope = Rope::new(self.architecture, positions)?;
        let mut stream = self.embed(tokens)?;
        for (index, (layer, rows)) in self.layers(wanted).enumerate() {
            let activations =
                self.activations((layer, rows), &stream, &rope, |qkv| attend(index, qkv))?;
            let output = self.output(layer, &activations)?;
            keep(std::mem::replace(&mut stream, output), activations);
        }
        Ok(stream)
    }

    /// The last layer's output at each of a pack's sites, keeping nothing.
    pub fn infer_sites(&self, tree: Tree<E>) -> Result<Matrix<f32>> {
        self.complete(tree, |_, _| ())
    }

    /// Like [`Self::infer_sites`], keeping activations while they fit in `bytes_left`.
    pub fn record(&self, tree: Tree<E>, bytes_left: &mut usize) -> Result<(Matrix<f32>, Tape<E>)> {
        let mut tape = Vec::new();
        let stream = self.complete(tree, |input, activations| {
            tape.push((input, spend(bytes_left, activations.bytes()).then_some(activations)))
        })?;
        Ok((stream, tape))
    }

    /// Runs the rows that the sampler has not recorded, and returns the output at every site.
    fn complete(
        &self,
        (pack, sites, recalled): Tree<E>,
        keep: impl FnMut(Matrix<f32>, Activations<E>),
    ) -> Result<Matrix<f32>> {
        let own = missing(&recalled.rows);
        let (tokens, positions): (Vec<_>, Vec<_>) =
            own.iter().map(|&row| (pack.tokens[row], pack.positions[row])).unzip();
        let wanted =
            Vec::from_iter(sites.iter().filter_map(|(row, _)| own.binary_search(row).ok()));
        let (segments, heads) = (pack.segments_of(&own), self.architecture.heads);
        let is_mixed = !own.is_empty() && own.len() < pack.tokens.len();
        let rope = is_mixed.then(|| Rope::new(self.architecture, &pack.positions)).transpose()?;
        let attend = |index: usize, qkv: &Matrix<f32>| {
            let Some(rope) = &rope else { return attention::forward(qkv, &segments, heads) };
            // The new rows attend to the keys and values of recorded ones too.
            let blank = Matrix::zeros(own.len(), qkv.width)?;
            let recorded = merge(&recalled.rows, blank, |pass| &pass.layers[index].1.qkv)?;
            let mut whole = rope.forward(&recorded, self.qk_norm(&self.layout.layers[index]))?;
            whole.place(&own, qkv);
            attention::forward(&whole, &segments, heads)
        };
        let output = self.infer((&tokens, &positions), &wanted, attend, keep)?;
        merge(&recalled.sites, output, |pass| &pass.output)
    }

    /// All of a layer but its last projection, which recomputation does not need.
    fn activations(
        &self,
        (layer, rows): (&Layer, Option<&[usize]>),
        input: &Matrix<f32>,
        rope: &Rope,
        attend: impl FnOnce(&Matrix<f32>) -> Result<Matrix<E>>,
    ) -> Result<Activations<E>> {
        let attention_input = self.norm(&layer.attention_norm).forward(input)?;
        let qkv = self.linear(&layer.qkv, &attention_input)?;
        let attended = attend(&rope.forward(&qkv, self.qk_norm(layer))?)?;
        let (attended, picked) = match rows {
            Some(rows) => (attended.pick(rows)?, Some(input.pick(rows)?)),
            None => (attended, None),
        };
        let update = self.linear(&layer.output, &attended)?;
        let middle = elementwise::add(picked.as_ref().unwrap_or(input), &update)?;
        let gate_up = self.linear(&layer.gate_up, &self.norm(&layer.mlp_norm).forward(&middle)?)?;
        Ok(Activations { qkv, attended, middle, gate_up })
    }

    fn output(&self, layer: &Layer, activations: &Activations<E>) -> Result<Matrix<f32>> {
        let gated = elementwise::swiglu(&activations.gate_up)?;
        elementwise::add(&activations.middle, &self.linear(&layer.down, &gated)?)
    }

    /// Carries the gradient of [`Self::record`]'s output down to the embeddings.
    pub fn backward(
        &self,
        (pack, sites, recalled): Tree<E>,
        tape: Tape<E>,
        mut stream_gradient: Matrix<f32>,
        totals: &mut [f32],
    ) -> Result<()> {
        let (rope, heads) =
            (Rope::new(self.architecture, &pack.positions)?, self.architecture.heads);
        let wanted = Vec::from_iter(sites.iter().map(|(row, _)| *row));
        for (index, ((layer, rows), (input, kept))) in
            self.layers(&wanted).zip(tape).enumerate().rev()
        {
            let input = merge(&recalled.rows, input, |pass| &pass.layers[index].0)?;
            let saved = match kept {
                Some(own) => own.merged(recalled, index, rows.is_some()),
                None => self.activations((layer, rows), &input, &rope, |qkv| {
                    attention::forward(qkv, &pack.segments, heads)
                }),
            }?;
            let stream = &mut stream_gradient;

            let (norm, gated) = (self.norm(&layer.mlp_norm), elementwise::swiglu(&saved.gate_up)?);
            let gradient =
                self.linear_backward(&layer.down, &gated, &stream.converted()?, totals)?;
            let gradient = elementwise::swiglu_backward(saved.gate_up, &gradient);
            let normed = norm.forward(&saved.middle)?;
            let gradient = self.linear_backward(&layer.gate_up, &normed, &gradient, totals)?;
            self.norm_totals(&layer.mlp_norm, totals, |own| {
                norm.backward(&saved.middle, &gradient, stream, own)
            });

            let mut gradient =
                self.linear_backward(&layer.output, &saved.attended, &stream.converted()?, totals)?;
            if let Some(rows) = rows {
                gradient = gradient.spread(rows, input.rows)?;
                *stream = stream.spread(rows, input.rows)?;
            }
            let rotated = rope.forward(&saved.qkv, self.qk_norm(layer))?;
            let gradient = attention::backward(&rotated, &gradient, &pack.segments, heads)?;
            let normed = self.qk_norm(layer).map(|weight| (weight, &saved.qkv));
            let qk_norm = layer.qk_norm.clone().unwrap_or_default();
            let gradient =
                self.norm_totals(&qk_norm, totals, |own| rope.backward(gradient, normed, own))?;
            let norm = self.norm(&layer.attention_norm);
            let normed = norm.forward(&input)?;
            let gradient = self.linear_backward(&layer.qkv, &normed, &gradient, totals)?;
            self.norm_totals(&layer.attention_norm, totals, |own| {
                norm.backward(&input, &gradient, stream, own)
            });
        }
        if self.adapter.is_some() {
            return Ok(());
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
        let narrow = self.qkv.len() + self.attended.len() + self.gate_up.len();
        narrow * size_of::<E>() + self.middle.len() * size_of::<f32>()
    }

    /// With the recorded rows of this `layer` among them. The last has only sites after attention.
    fn merged(self, recalled: &Recalled<E>, layer: usize, is_last: bool) -> Result<Self> {
        fn of<E>(pass: &Recording<E>, layer: usize) -> &Activations<E> {
            &pass.layers[layer].1
        }
        let later = if is_last { &recalled.sites } else { &recalled.rows };
        Ok(Self {
            qkv: merge(&recalled.rows, self.qkv, |pass| &of(pass, layer).qkv)?,
            attended: merge(later, self.attended, |pass| &of(pass, layer).attended)?,
            middle: merge(later, self.middle, |pass| &of(pass, layer).middle)?,
            gate_up: merge(later, self.gate_up, |pass| &of(pass, layer).gate_up)?,
        })
    }
}

/// Takes `bytes` out of a budget, if they fit.
pub(crate) fn spend(bytes_left: &mut usize, bytes: usize) -> bool {
    bytes_left.checked_sub(bytes).map(|rest| *bytes_left = rest).is_some()
}
