//! The transformer's layers as tensor operations, which autograd can record one stage at a time.

use std::ops::Range;

use tch::{Kind, Tensor};

use super::{indices, upload};
use crate::description::layout::{Layer, Layout, Linear};
use crate::weights::adapter::Adapter;
use crate::{Architecture, Result};

#[derive(Clone, Copy)]
pub(crate) struct Network<'a> {
    pub architecture: &'a Architecture,
    pub layout: &'a Layout,
    /// All parameters in the compute type.
    pub values: &'a Tensor,
    /// The same in f32 if the model is trained, for the value head.
    pub master: &'a Tensor,
    /// A LoRA adapter and its values in the compute type. Only the adapter then gets gradients.
    pub adapter: Option<(&'a Adapter, &'a Tensor)>,
}

/// Hands out parts of the flat array. While a stage is recorded, each part is a leaf of its graph.
#[derive(Default)]
pub(super) struct Parameters {
    leaves: Option<Vec<(Range<usize>, Tensor)>>,
    /// Whether only an adapter is trained.
    is_frozen: bool,
}

impl Parameters {
    pub fn get(&mut self, flat: &Tensor, range: &Range<usize>) -> Result<Tensor> {
        if self.is_frozen { part(flat, range) } else { self.trained(flat, range) }
    }

    fn trained(&mut self, flat: &Tensor, range: &Range<usize>) -> Result<Tensor> {
        let part = part(flat, range)?;
        let Some(leaves) = &mut self.leaves else { return Ok(part) };
        let leaf = part.f_detach()?.f_set_requires_grad(true)?;
        leaves.push((range.clone(), leaf.shallow_clone()));
        Ok(leaf)
    }

    pub fn linear(&mut self, flat: &Tensor, linear: &Linear, input: &Tensor) -> Result<Tensor> {
        let weight = self.get(flat, &linear.weight)?.f_view([-1, input.size()[1]])?;
        let bias = linear.bias.as_ref().map(|bias| self.get(flat, bias)).transpose()?;
        let (weight, kind) = (weight.f_to_kind(input.kind())?, input.kind());
        Ok(input.f_linear(&weight, bias.map(|bias| bias.f_to_kind(kind)).transpose()?)?)
    }
}

pub(super) fn part(flat: &Tensor, range: &Range<usize>) -> Result<Tensor> {
    Ok(flat.f_narrow(0, range.start as i64, range.len() as i64)?)
}

/// A piece of the forward pass with a graph of its own. So any piece can be dropped and recomputed,
/// and gradients in the compute type exist for one piece at a time.
pub(super) struct Stage {
    input: Tensor,
    leaves: Vec<(Range<usize>, Tensor)>,
    pub outputs: Vec<Tensor>,
}

impl Stage {
    pub fn record(
        input: &Tensor,
        is_frozen: bool,
        run: impl FnOnce(&mut Parameters, &Tensor) -> Result<Vec<Tensor>>,
    ) -> Result<Self> {
        let input = input.f_detach()?.f_set_requires_grad(true)?;
        let mut parameters = Parameters { leaves: Some(Vec::new()), is_frozen };
        let outputs = run(&mut parameters, &input)?;
        Ok(Self { input, leaves: parameters.leaves.unwrap_or_default(), outputs })
    }

    /// Adds the gradient of Σ output · gradient to `totals`, and returns that of the input. Outputs
    /// beyond `gradients` count as having none.
    pub fn backward(self, gradients: &[Tensor], totals: &Tensor) -> Result<Tensor> {
        let products = self.outputs.iter().zip(gradients).map(|(output, by)| output.f_mul(by));
        let products = products.collect::<std::result::Result<Vec<_>, _>>()?;
        let leaves = self.leaves.iter().map(|(_, leaf)| leaf);
        let wanted: Vec<_> = [&self.input].into_iter().chain(leaves).collect();
        // It starts from ones, which is the gradient of the products' sum.
        let found = Tensor::f_run_backward(&products, &wanted, false, false)?;
        for ((range, _), gradient) in self.leaves.iter().zip(&found[1..]) {
            let _ = part(totals, range)?.f_add_(gradient)?;
        }
        Ok(found[0].shallow_clone())
    }
}

/// Each row's rotation, as [rows, 1, head size]. The sines of the first half are negated.
pub(super) struct Rotation {
    cos: Tensor,
    sin: Tensor,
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

    pub(super) fn rotation(&self, positions: &[usize]) -> Result<Rotation> {
        let positions: Vec<_> = positions.iter().map(|&position| position as f32).collect();
        let frequencies = upload(&self.architecture.rope_frequencies, self.device())?;
        let angles = upload(&positions, self.device())?.f_outer(&frequencies)?.f_unsqueeze(1)?;
        let (cos, sin, kind) = (angles.f_cos()?, angles.f_sin()?, self.values.kind());
        Ok(Rotation {
            cos: Tensor::f_cat(&[&cos, &cos], 2)?.f_to_kind(kind)?,
            sin: Tensor::f_cat(&[sin.f_neg()?, sin], 2)?.f_to_kind(kind)?,
        })
    }

    fn norm(&self, input: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let epsilon = f64::from(self.architecture.norm_epsilon);
        Ok(input.f_rms_norm(weight.size(), Some(weight), epsilon)?)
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
            let down = parameters.trained(values, &part.down)?.f_view([rank, -1])?;
            let up = parameters.trained(values, &part.up)?.f_view([-1, rank])?;
            let change = input.f_linear(&down, None::<Tensor>)?.f_linear(&up, None::<Tensor>)?;
            let margins = [part.columns.start as i64, output.size()[1] - part.columns.end as i64];
            output = output.f_add(
                &change.f_mul_scalar(f64::from(adapter.scale()))?.f_constant_pad_nd(margins)?,
            )?;
        }
        Ok(output)
    }

    /// `attend` gets the rotated queries, keys and values as [rows, heads of all three, head size].
    pub(super) fn layer(
        &self,
        parameters: &mut Parameters,
        layer: &Layer,
        (input, rotation): (&Tensor, &Rotation),
        attend: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (flat, heads) = (self.values, self.architecture.heads);
        let [queries, keys, size] = [heads.query, heads.key_value, heads.size].map(|n| n as i64);
        let normed = self.norm(input, &parameters.get(flat, &layer.attention_norm)?)?;
        let qkv = self.project(parameters, &layer.qkv, &normed)?;
        let qkv = qkv.f_view([-1, queries + 2 * keys, size])?;
        let parts = qkv.f_split_with_sizes([queries + keys, keys], 1)?;
        let unrotated = match &layer.qk_norm {
            Some(range) => {
                let weights = parameters.get(flat, range)?.f_chunk(2, 0)?;
                let qk = parts[0].f_split_with_sizes([queries, keys], 1)?;
                let normed = [self.norm(&qk[0], &weights[0])?, self.norm(&qk[1], &weights[1])?];
                Tensor::f_cat(&normed, 1)?
            }
            None => parts[0].shallow_clone(),
        };
        let partners = unrotated.f_roll([size / 2], [2])?;
        let rotated = unrotated.f_mul(&rotation.cos)?.f_addcmul(&partners, &rotation.sin)?;
        let attended = attend(&Tensor::f_cat(&[&rotated, &parts[1]], 1)?)?;
        let middle = input.f_add(&self.project(parameters, &layer.output, &attended)?)?;

        let normed = self.norm(&middle, &parameters.get(flat, &layer.mlp_norm)?)?;
        let gate_up = self.project(parameters, &layer.gate_up, &normed)?.f_chunk(2, 1)?;
        let gated = gate_up[0].f_silu()?.f_mul(&gate_up[1])?;
        Ok(middle.f_add(&self.project(parameters, &layer.down, &gated)?)?)
    }

    /// Runs all layers and keeps nothing. `attend` also gets the layer's index.
    pub(super) fn infer(
        &self,
        tokens: &[u32],
        positions: &[usize],
        mut attend: impl FnMut(usize, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (tokens, rotation) = (self.token_indices(tokens)?, self.rotation(positions)?);
        let mut stream = self.embeddings(self.values)?.f_index_select(0, &tokens)?;
        for (index, layer) in self.layout.layers.iter().enumerate() {
            let (parameters, input) = (&mut Parameters::default(), (&stream, &rotation));
            stream = self.layer(parameters, layer, input, |qkv| attend(index, qkv))?;
        }
        Ok(stream)
    }

    /// The logits of each row, in f32.
    pub(super) fn logits(&self, parameters: &mut Parameters, stream: &Tensor) -> Result<Tensor> {
        let normed = self.norm(stream, &parameters.get(self.values, &self.layout.final_norm)?)?;
        Ok(parameters.linear(self.values, &self.layout.head, &normed)?.f_to_kind(Kind::Float)?)
    }

    /// The critic's value for each row, computed in f32.
    pub(super) fn value_head(
        &self,
        parameters: &mut Parameters,
        stream: &Tensor,
    ) -> Result<Tensor> {
        let weight =
            parameters.get(self.master, &self.layout.final_norm)?.f_to_kind(Kind::Float)?;
        let normed = self.norm(&stream.f_to_kind(Kind::Float)?, &weight)?;
        Ok(parameters.linear(self.master, &self.layout.head, &normed)?.f_view([-1])?)
    }
}
