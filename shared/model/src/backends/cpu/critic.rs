//! A network that gives each response token a value.

use crate::backends::cpu::model::with_network;
use crate::backends::cpu::network::Network;
use crate::kernels::buffer::Element;
use crate::kernels::matrix::Matrix;
use crate::kernels::simd;
use crate::rows::Sites;
use crate::{Pass, Precision, Result, Row, Weights};

/// Weights with a value head, as [`Weights::read_critic`] gives them, and the precision of their
/// layers. The head computes in f32, since advantages are small differences between values.
#[derive(Clone, Debug)]
pub struct Critic {
    pub weights: Weights,
    pub precision: Precision,
}

impl Critic {
    /// For each response token, the value of all that precedes it. It keeps no activations.
    pub fn values(&self, rows: &[Row]) -> Result<Vec<Vec<f32>>> {
        with_network!(self, network => network.values(rows))
    }

    /// Like [`Critic::values`], ready for a backward pass, which recomputes the activations beyond
    /// `kept_bytes_max`.
    pub fn forward(&self, rows: &[Row], kept_bytes_max: usize) -> Result<Pass<'_, Vec<f32>>> {
        with_network!(self, network => network.forward_values(rows, kept_bytes_max))
    }
}

impl<'a, E: Element> Network<'a, E> {
    fn values(self, rows: &[Row]) -> Result<Vec<Vec<f32>>> {
        let (pack, sites) = self.pack(rows)?;
        let input = self.infer_sites((&pack, &sites, &self.recall(&pack, &sites)))?;
        self.appraise(&input, &sites, rows)
    }

    fn forward_values(self, rows: &[Row], mut bytes_left: usize) -> Result<Pass<'a, Vec<f32>>> {
        let (pack, sites) = self.pack(rows)?;
        let recalled = self.recall(&pack, &sites);
        let (input, tape) = self.record((&pack, &sites, &recalled), &mut bytes_left)?;
        let outputs = self.appraise(&input, &sites, rows)?;
        let backward = move |gradients: &[Vec<f32>], totals: &mut [f32]| {
            let gradient = self.appraise_backward(&input, &sites, gradients, totals)?;
            self.backward((&pack, &sites, &recalled), tape, gradient, totals)
        };
        Ok(Pass { outputs, same_shape: |a, b| a.len() == b.len(), backward: Box::new(backward) })
    }

    /// The values, from the last layer's output at each site.
    fn appraise(&self, input: &Matrix<f32>, sites: &Sites, rows: &[Row]) -> Result<Vec<Vec<f32>>> {
        let head = &self.layout.head;
        let weight = self.base.vector(&head.weight);
        let bias = head.bias.as_ref().map_or(0.0, |bias| self.base.vector(bias)[0]);
        let normed: Matrix<f32> = self.norm(&self.layout.final_norm).forward(input)?;
        let mut values: Vec<_> = rows.iter().map(|row| vec![0.0; row.response.len()]).collect();
        for ((_, targets), normed) in sites.iter().zip(normed.chunks(normed.width)) {
            let value = simd::dot(normed, weight) + bias;
            targets.iter().for_each(|target| values[target.response][target.index] = value);
        }
        Ok(values)
    }

    /// Adds the gradients of the head and the last norm to `totals`, and returns that of `input`.
    fn appraise_backward(
        &self,
        input: &Matrix<f32>,
        sites: &Sites,
        gradients: &[Vec<f32>],
        totals: &mut [f32],
    ) -> Result<Matrix<f32>> {
        let (norm, head) = (self.norm(&self.layout.final_norm), &self.layout.head);
        let weight = self.base.vector(&head.weight);
        // Each row is replaced by its gradient as soon as it has been read.
        let mut normed: Matrix<f32> = norm.forward(input)?;
        for ((_, targets), row) in sites.iter().zip(normed.chunks_mut(input.width)) {
            let gradient: f32 = targets.iter().map(|at| gradients[at.response][at.index]).sum();
            let parameters = weight.iter().zip(&mut totals[head.weight.clone()]);
            for (slot, (weight, total)) in row.iter_mut().zip(parameters) {
                *total += gradient * *slot;
                *slot = gradient * weight;
            }
            if let Some(bias) = &head.bias {
                totals[bias.start] += gradient;
            }
        }
        let mut input_gradient = Matrix::zeros(input.rows, input.width)?;
        let norm_totals = &mut totals[self.layout.final_norm.clone()];
        norm.backward(input, &normed, &mut input_gradient, norm_totals);
        Ok(input_gradient)
    }
}
