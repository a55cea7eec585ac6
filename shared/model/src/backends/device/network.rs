//! The transformer's layers as tensor operations, for every architecture that can be described.

use std::ops::Range;

use tch::{Kind, Tensor};

use super::attention::Scoring;
use super::rotation::Rotation;
use super::routes::Routes;
use super::stage::{Parameters, part};
use super::{as_kind, capped, indices, scaled};
use crate::description::architecture::{Activation, QkNorm};
use crate::description::layout::{Layout, Linear};
use crate::weights::adapter::Adapter;
use crate::{Architecture, Result};

#[derive(Clone, Copy)]
pub(crate) struct Network<'a> {
    pub architecture: &'a Architecture,
    pub layout: &'a Layout,
    /// The compute type.
    pub kind: Kind,
    /// All parameters. Frozen ones may be in a narrower type, and are then widened as they are used.
    pub values: &'a Tensor,
    /// The same in f32 if the model is trained, for the value head.
    pub master: &'a Tensor,
    /// A LoRA adapter and its values in the compute type. Only the adapter then gets gradients.
    pub adapter: Option<(&'a Adapter, &'a Tensor)>,
}

/// What all layers of one pass share.
pub(super) struct Shared {
    /// One for each of the model's ropes.
    rotations: Vec<Rotation>,
    pub routes: Routes,
}

impl Shared {
    /// For a pass over few rows, where the number of calls counts and not the arithmetic.
    pub fn with_matrices(self, head_size: usize) -> Result<Self> {
        let rotations = self.rotations.iter().map(|rotation| rotation.as_matrices(head_size));
        Ok(Self { rotations: rotations.collect::<Result<_>>()?, ..self })
    }
}

impl Network<'_> {
    pub(super) fn device(&self) -> tch::Device {
        self.values.device()
    }

    /// On a GPU an index out of range would ruin the device for the whole process.
    pub(super) fn token_indices(&self, tokens: &[u32]) -> Result<Tensor> {
        self.architecture.check_tokens(tokens)?;
        indices(tokens.iter().map(|&token| token as usize), self.device())
    }

    /// The embedding matrix within `flat`.
    pub(super) fn embeddings(&self, flat: &Tensor) -> Result<Tensor> {
        let width = self.architecture.hidden_size as i64;
        Ok(part(flat, &self.layout.embedding)?.f_view([-1, width])?)
    }

    pub(super) fn embed(&self, tokens: &Tensor) -> Result<Tensor> {
        let rows = self.embeddings(self.values)?.f_index_select(0, tokens)?;
        scaled(as_kind(&rows, self.kind)?, self.architecture.scales.embedding)
    }

    pub(super) fn shared(&self, positions: &[usize], are_long: &[bool]) -> Result<Shared> {
        let rotation =
            |rope| Rotation::new(rope, (positions, are_long), (self.kind, self.device()));
        let rotations = self.architecture.ropes.iter().map(rotation).collect::<Result<_>>()?;
        Ok(Shared { rotations, routes: Routes::default() })
    }

    /// What a norm multiplies values of this `kind` by. It computes in the type of the result.
    fn gain(&self, weight: &Tensor, kind: Kind) -> Result<Tensor> {
        match self.architecture.has_centred_norms {
            // In bf16, adding 1 would round most of the weight away.
            true => Ok(as_kind(weight, Kind::Float)?.f_add_scalar(1.0)?),
            false => as_kind(weight, kind),
        }
    }

    /// An empty `range` of weights leaves the input as it is.
    fn norm_by(
        &self,
        parameters: &mut Parameters,
        (flat, range): (&Tensor, &Range<usize>),
        input: &Tensor,
    ) -> Result<Tensor> {
        if range.is_empty() {
            return Ok(input.shallow_clone());
        }
        let gain = parameters.get((flat, range), |weight| self.gain(&weight, input.kind()))?;
        let epsilon = f64::from(self.architecture.norm_epsilon);
        let normed = as_kind(input, gain.kind())?.f_rms_norm(gain.size(), Some(&gain), epsilon)?;
        as_kind(&normed, input.kind())
    }

    fn norm(
        &self,
        parameters: &mut Parameters,
        range: &Range<usize>,
        input: &Tensor,
    ) -> Result<Tensor> {
        self.norm_by(parameters, (self.values, range), input)
    }

    /// Normalises the query heads and the key heads, which `qk` holds in this order.
    fn norm_heads(
        &self,
        parameters: &mut Parameters,
        range: &Range<usize>,
        qk: &Tensor,
    ) -> Result<Tensor> {
        let (model, heads) = (self.architecture, self.architecture.heads);
        let [queries, keys, size] = [heads.query, heads.key_value, heads.size].map(|n| n as i64);
        let spans_heads = matches!(model.qk_norm, Some(QkNorm::AllHeads));
        // One row for each head.
        let gains = parameters.get((self.values, range), |weights| {
            let rows = self.gain(&weights, qk.kind())?.f_view([-1, size])?;
            let of_heads =
                (0..heads.query + heads.key_value).map(|at| usize::from(at >= heads.query));
            Ok(match spans_heads {
                true => rows,
                false => rows.f_index_select(0, &indices(of_heads, self.device())?)?,
            })
        })?;
        let (wide, epsilon) = (as_kind(qk, gains.kind())?, f64::from(model.norm_epsilon));
        let norm = |values: &Tensor, over: &[i64]| values.f_rms_norm(over, None::<Tensor>, epsilon);
        let normed = if spans_heads {
            let parts = wide.f_split_with_sizes([queries, keys], 1)?;
            Tensor::f_cat(&[norm(&parts[0], &[queries, size])?, norm(&parts[1], &[keys, size])?], 1)
        } else {
            norm(&wide, &[size])
        };
        as_kind(&normed?.f_mul(&gains)?, qk.kind())
    }

    /// A stack of a layer's projections, with the adapter's share.
    fn project(
        &self,
        parameters: &mut Parameters,
        stack: &Linear,
        input: &Tensor,
    ) -> Result<Tensor> {
        let mut output = parameters.linear(self.values, stack, input)?;
        let Some((adapter, values)) = self.adapter else { return Ok(output) };
        let rank = adapter.lora.rank as i64;
        for part in adapter.parts_of(stack) {
            let down = parameters.trained((values, &part.down), |it| Ok(it.f_view([rank, -1])?))?;
            let up = parameters.trained((values, &part.up), |it| Ok(it.f_view([-1, rank])?))?;
            let change = input.f_linear(&down, None::<Tensor>)?.f_linear(&up, None::<Tensor>)?;
            let margins = [part.columns.start as i64, output.size()[1] - part.columns.end as i64];
            output = output.f_add(
                &change.f_mul_scalar(f64::from(adapter.scale()))?.f_constant_pad_nd(margins)?,
            )?;
        }
        Ok(output)
    }

    pub(super) fn mlp(
        &self,
        parameters: &mut Parameters,
        [gate_up, down]: [&Linear; 2],
        input: &Tensor,
    ) -> Result<Tensor> {
        let gate_up = self.project(parameters, gate_up, input)?.f_chunk(2, 1)?;
        let gate = match self.architecture.activation {
            Activation::Silu => gate_up[0].f_silu(),
            Activation::Gelu => gate_up[0].f_gelu("none"),
            Activation::GeluTanh => gate_up[0].f_gelu("tanh"),
        };
        self.project(parameters, down, &gate?.f_mul(&gate_up[1])?)
    }

    /// The rotated queries, keys and values, as [rows, heads of all three, head size].
    fn qkv(
        &self,
        parameters: &mut Parameters,
        index: usize,
        (input, shared): (&Tensor, &Shared),
    ) -> Result<Tensor> {
        let (model, layer, heads) =
            (self.architecture, &self.layout.layers[index], self.architecture.heads);
        let [queries, keys, size] = [heads.query, heads.key_value, heads.size].map(|n| n as i64);
        let qkv =
            self.project(parameters, &layer.qkv, input)?.f_view([-1, queries + 2 * keys, size])?;
        let mut parts = qkv.f_split_with_sizes([queries + keys, keys], 1)?;
        if let Some(range) = &layer.qk_norm {
            parts[0] = self.norm_heads(parameters, range, &parts[0])?;
        }
        if let Some(rope) = model.attention[index].rope {
            parts[0] = shared.rotations[rope].apply(&parts[0])?;
        }
        Ok(Tensor::f_cat(&parts, 1)?)
    }

    /// `attend` gets what [`Network::qkv`] gives.
    pub(super) fn layer(
        &self,
        parameters: &mut Parameters,
        index: usize,
        (input, shared): (&Tensor, &Shared),
        attend: impl FnOnce(&Tensor, Scoring) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (model, layer) = (self.architecture, &self.layout.layers[index]);
        let normed = self.norm(parameters, &layer.attention_norm, input)?;
        let attended =
            attend(&self.qkv(parameters, index, (&normed, shared))?, Scoring::of(model, index))?;
        let output = self.project(parameters, &layer.output, &attended)?;
        let output = self.norm(parameters, &layer.attention_output_norm, &output)?;
        let middle = input.f_add(&scaled(output, model.scales.residual)?)?;

        let normed = self.norm(parameters, &layer.mlp_norm, &middle)?;
        let output = match model.experts.as_ref().filter(|_| !layer.experts.is_empty()) {
            Some(experts) => {
                self.mix(parameters, (index, layer, experts), (&normed, &shared.routes))?
            }
            None => self.mlp(parameters, [&layer.gate_up, &layer.down], &normed)?,
        };
        let output = self.norm(parameters, &layer.mlp_output_norm, &output)?;
        Ok(middle.f_add(&scaled(output, model.scales.residual)?)?)
    }

    /// Runs all layers and keeps nothing. `attend` also gets the layer's index.
    pub(super) fn infer(
        &self,
        parameters: &mut Parameters,
        (tokens, shared): (&[u32], &Shared),
        mut attend: impl FnMut(usize, &Tensor, Scoring) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let mut stream = self.embed(&self.token_indices(tokens)?)?;
        for index in 0..self.architecture.layers {
            let attend = |qkv: &Tensor, scoring| attend(index, qkv, scoring);
            stream = self.layer(parameters, index, (&stream, shared), attend)?;
        }
        Ok(stream)
    }

    /// The logits of each row, in f32.
    pub(super) fn logits(&self, parameters: &mut Parameters, stream: &Tensor) -> Result<Tensor> {
        let (normed, scales) =
            (self.norm(parameters, &self.layout.final_norm, stream)?, self.architecture.scales);
        let logits = parameters.linear(self.values, &self.layout.head, &normed)?;
        capped(scaled(as_kind(&logits, Kind::Float)?, scales.logits)?, scales.logit_cap)
    }

    /// The critic's value for each row, computed in f32.
    pub(super) fn value_head(
        &self,
        parameters: &mut Parameters,
        stream: &Tensor,
    ) -> Result<Tensor> {
        let wide = as_kind(stream, Kind::Float)?;
        let normed = self.norm_by(parameters, (self.master, &self.layout.final_norm), &wide)?;
        Ok(parameters.linear(self.master, &self.layout.head, &normed)?.f_view([-1])?)
    }
}
