//! Autograd over one flat array of parameters, a stage at a time.

use std::collections::HashMap;
use std::ops::Range;

use tch::Tensor;

use super::as_kind;
use crate::Result;
use crate::description::layout::Linear;
use crate::kernels::matrix::project_tensor;

/// Hands out parts of the flat array. While a stage is recorded, each part is a leaf of its graph.
#[derive(Default)]
pub(super) struct Parameters {
    leaves: Option<Vec<(Range<usize>, Tensor)>>,
    /// Whether only an adapter is trained.
    is_frozen: bool,
    /// While decoding, each part as it was first handed out, by its array and start. For a few tokens,
    /// cutting and shaping the parts takes as many calls as computing with them.
    known: Option<HashMap<(usize, usize), Tensor>>,
}

impl Parameters {
    /// For passes that are never differentiated, over arrays that do not change.
    pub fn decoding() -> Self {
        Self { known: Some(HashMap::new()), ..Self::default() }
    }

    /// What `shape` makes of a part of the model's own weights. It must always do the same.
    pub fn get(
        &mut self,
        (flat, range): (&Tensor, &Range<usize>),
        shape: impl FnOnce(Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        if self.is_frozen { shape(part(flat, range)?) } else { self.trained((flat, range), shape) }
    }

    /// As [`Parameters::get`], for what gets a gradient even if the model's weights do not.
    pub fn trained(
        &mut self,
        (flat, range): (&Tensor, &Range<usize>),
        shape: impl FnOnce(Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let key = (flat.data_ptr().addr(), range.start);
        if let Some(known) = self.known.as_ref().and_then(|known| known.get(&key)) {
            return Ok(known.shallow_clone());
        }
        let mut part = part(flat, range)?;
        if let Some(leaves) = &mut self.leaves {
            part = part.f_detach()?.f_set_requires_grad(true)?;
            leaves.push((range.clone(), part.shallow_clone()));
        }
        let shaped = shape(part)?;
        self.known.as_mut().map(|known| known.insert(key, shaped.shallow_clone()));
        Ok(shaped)
    }

    /// Narrower weights are widened anew each time, since a copy would undo what they save.
    pub fn linear(&mut self, flat: &Tensor, linear: &Linear, input: &Tensor) -> Result<Tensor> {
        let (width, kind) = (input.size2()?.1, input.kind());
        let weight = self.get((flat, &linear.weight), |it| Ok(it.f_view([-1, width])?))?;
        let weight = as_kind(&weight, kind)?;
        let bias = linear.bias.as_ref().map(|bias| self.get((flat, bias), |it| as_kind(&it, kind)));
        if self.known.is_some() && bias.is_none() && flat.device() == tch::Device::Cpu {
            return project_tensor(input, &weight);
        }
        Ok(input.f_linear(&weight, bias.transpose()?)?)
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
        let mut parameters = Parameters { leaves: Some(Vec::new()), is_frozen, known: None };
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
