//! Sums, biases and the gated activation.

use super::buffer::Element;
use super::matrix::Matrix;
use super::{parallel, simd};
use crate::Result;

/// The residual stream after a block has added its `update`.
pub(crate) fn add<E: Element>(stream: &Matrix<f32>, update: &Matrix<E>) -> Result<Matrix<f32>> {
    let mut output = Matrix::unwritten(stream.rows, stream.width)?;
    output.for_each_row(
        #[inline(always)]
        |index, row| {
            for ((sum, value), update) in
                row.iter_mut().zip(stream.row(index)).zip(update.row(index))
            {
                *sum = value + update.widen();
            }
        },
    );
    Ok(output)
}

pub(crate) fn add_bias<E: Element>(matrix: &mut Matrix<E>, bias: &[f32]) {
    matrix.for_each_row(
        #[inline(always)]
        |_, row| {
            for (value, bias) in row.iter_mut().zip(bias) {
                *value = E::narrow(value.widen() + bias);
            }
        },
    );
}

/// `totals` += the sum of all rows: the gradient of a bias.
pub(crate) fn add_rows<E: Element>(matrix: &Matrix<E>, totals: &mut [f32]) {
    let width = matrix.width;
    let partials = parallel::map(
        matrix.bands(),
        #[inline(always)]
        |band| {
            let mut partial = vec![0.0; width];
            for row in band.chunks(width) {
                for (total, value) in partial.iter_mut().zip(row) {
                    *total += value.widen();
                }
            }
            partial
        },
    );
    partials.iter().for_each(|partial| simd::add(totals, partial));
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + simd::exp(-x))
}

/// silu(gate) · up, where each row of `gate_up` holds the gates and then the ups.
pub(crate) fn swiglu<E: Element>(gate_up: &Matrix<E>) -> Result<Matrix<E>> {
    let mut output = Matrix::unwritten(gate_up.rows, gate_up.width / 2)?;
    output.for_each_row(
        #[inline(always)]
        |index, row| {
            let (gates, ups) = gate_up.row(index).split_at(row.len());
            for ((value, gate), up) in row.iter_mut().zip(gates).zip(ups) {
                *value = E::narrow(gate.widen() * sigmoid(gate.widen()) * up.widen());
            }
        },
    );
    Ok(output)
}

/// Turns the input of [`swiglu`] into its own gradient.
pub(crate) fn swiglu_backward<E: Element>(
    mut gate_up: Matrix<E>,
    gradient: &Matrix<f32>,
) -> Matrix<E> {
    gate_up.for_each_row(
        #[inline(always)]
        |index, row| {
            let (gates, ups) = row.split_at_mut(gradient.width);
            for ((gate, up), gradient) in gates.iter_mut().zip(ups).zip(gradient.row(index)) {
                let (x, open) = (gate.widen(), sigmoid(gate.widen()));
                *gate = E::narrow(gradient * up.widen() * open * x.mul_add(1.0 - open, 1.0));
                *up = E::narrow(gradient * x * open);
            }
        },
    );
    gate_up
}
