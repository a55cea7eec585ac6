//! Root-mean-square normalisation.

use super::buffer::Element;
use super::matrix::Matrix;
use super::simd;
use crate::Result;

#[derive(Clone, Copy)]
pub(crate) struct Norm<'a> {
    pub weight: &'a [f32],
    pub epsilon: f32,
}

impl Norm<'_> {
    #[inline(always)]
    fn scale(self, input: &[f32]) -> f32 {
        (simd::dot(input, input) / input.len() as f32 + self.epsilon).sqrt().recip()
    }

    #[inline(always)]
    pub fn forward_row<E: Element>(self, input: &[f32], output: &mut [E]) {
        let scale = self.scale(input);
        for ((output, input), weight) in output.iter_mut().zip(input).zip(self.weight) {
            *output = E::narrow(input * scale * weight);
        }
    }

    /// Turns the output's `gradient` into the input's, and adds to `weight_gradient`.
    #[inline(always)]
    pub fn backward_row(self, input: &[f32], gradient: &mut [f32], weight_gradient: &mut [f32]) {
        let scale = self.scale(input);
        let weights = self.weight.iter().zip(weight_gradient);
        for ((gradient, input), (weight, total)) in gradient.iter_mut().zip(input).zip(weights) {
            *total += *gradient * input * scale;
            *gradient *= weight;
        }
        let along_input = simd::dot(gradient, input) * scale * scale / input.len() as f32;
        for (gradient, input) in gradient.iter_mut().zip(input) {
            *gradient = scale * input.mul_add(-along_input, *gradient);
        }
    }

    pub fn forward<E: Element>(self, input: &Matrix<f32>) -> Result<Matrix<E>> {
        let mut output = Matrix::unwritten(input.rows, input.width)?;
        output.for_each_row(
            #[inline(always)]
            |index, row| self.forward_row(input.row(index), row),
        );
        Ok(output)
    }

    /// Adds what follows from `output_gradient` to `input_gradient` and `weight_gradient`.
    pub fn backward(
        self,
        input: &Matrix<f32>,
        output_gradient: &Matrix<f32>,
        input_gradient: &mut Matrix<f32>,
        weight_gradient: &mut [f32],
    ) {
        input_gradient.for_each_row_summing(
            weight_gradient,
            #[inline(always)]
            |index, row, weight_gradient| {
                let mut gradient = output_gradient.row(index).to_vec();
                self.backward_row(input.row(index), &mut gradient, weight_gradient);
                simd::add(row, &gradient);
            },
        );
    }
}
