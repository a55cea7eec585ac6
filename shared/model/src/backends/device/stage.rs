//! Autograd over one flat array of parameters, a stage at a time.

use std::ops::Range;

use tch::Tensor;

use crate::Result;
use crate::description::layout::Linear;
use crate::kernels::matrix::project_tensor;

/// Hands out parts of the flat array. While a stage is recorded, each part is a leaf of its graph.
#[derive(Default)]
pub(super) struct Parameters {
    leaves: Option<Vec<(Range<usize>, Tensor)>>,
    /// Whether only an adapter is trained.
    is_frozen: bool,
    is_decoding: bool,
}

impl Parameters {
    /// For a pass that is never differentiated, nor computed a second time.
    pub fn decoding() -> Self {
        Self { is_decoding: true, ..Self::default() }
    }

    pub fn get(&mut self, flat: &Tensor, range: &Range<usize>) -> Result<Tensor> {
        if self.is_frozen { part(flat, range) } else { self.trained(flat, range) }
    }

    pub fn trained(&mut self, flat: &Tensor, range: &Range<usize>) -> Result<Tensor> {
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
        if self.is_decoding && bias.is_none() && flat.device() == tch::Device::Cpu {
            return project_tensor(input, &weight);
        }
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
        let mut parameters = Parameters { leaves: Some(Vec::new()), is_frozen, is_decoding: false };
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
