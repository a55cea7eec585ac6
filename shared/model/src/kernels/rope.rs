//! From the fused projection to attention's inputs: each head's norm, then its rotation.

use super::buffer::{Element, convert};
use super::matrix::Matrix;
use super::norm::Norm;
use crate::description::architecture::Heads;
use crate::{Architecture, Result};

/// The rotations of one pass, which all its layers share.
pub(crate) struct Rope {
    /// For each row, the cosines and then the sines.
    table: Matrix<f32>,
    heads: Heads,
    norm_epsilon: f32,
}

impl Rope {
    pub fn new(model: &Architecture, positions: &[usize]) -> Result<Self> {
        let mut table = Matrix::zeros(positions.len(), model.heads.size)?;
        table.for_each_row(|index, row| {
            let (cosines, sines) = row.split_at_mut(model.rope_frequencies().len());
            for ((cos, sin), frequency) in
                cosines.iter_mut().zip(sines).zip(model.rope_frequencies())
            {
                (*sin, *cos) = (positions[index] as f32 * frequency).sin_cos();
            }
        });
        Ok(Self { table, heads: model.heads, norm_epsilon: model.norm_epsilon })
    }

    /// Rotates forward for a `direction` of 1, and back for -1.
    #[inline(always)]
    fn rotate(&self, row: usize, head: &mut [f32], direction: f32) {
        let (cosines, sines) = self.table.row(row).split_at(head.len() / 2);
        let (first, second) = head.split_at_mut(cosines.len());
        for ((x, y), (cos, sin)) in first.iter_mut().zip(second).zip(cosines.iter().zip(sines)) {
            let sin = sin * direction;
            (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
        }
    }

    /// Where a head's weight starts within `qk_norm`.
    #[inline(always)]
    fn norm_offset(&self, head: usize) -> usize {
        if head < self.heads.query { 0 } else { self.heads.size }
    }

    #[inline(always)]
    fn norm<'a>(&self, qk_norm: &'a [f32], head: usize) -> Norm<'a> {
        let weight = &qk_norm[self.norm_offset(head)..][..self.heads.size];
        Norm { weight, epsilon: self.norm_epsilon }
    }

    pub fn forward<E: Element>(
        &self,
        qkv: &Matrix<E>,
        qk_norm: Option<&[f32]>,
    ) -> Result<Matrix<f32>> {
        let Heads { query, key_value, size } = self.heads;
        let mut output = Matrix::unwritten(qkv.rows, qkv.width)?;
        output.for_each_row(
            #[inline(always)]
            |index, row| {
                convert(qkv.row(index), row);
                let mut input = Vec::new();
                for (number, head) in row.chunks_mut(size).take(query + key_value).enumerate() {
                    if let Some(qk_norm) = qk_norm {
                        head.clone_into(&mut input);
                        self.norm(qk_norm, number).forward_row(&input, head);
                    }
                    self.rotate(index, head, 1.0);
                }
            },
        );
        Ok(output)
    }

    /// Turns the output's `gradient` into that of the input. With a norm it needs the norm's
    /// weight and the input itself, and adds to `norm_gradient`.
    pub fn backward<E: Element>(
        &self,
        mut gradient: Matrix<f32>,
        normed: Option<(&[f32], &Matrix<E>)>,
        norm_gradient: &mut [f32],
    ) -> Result<Matrix<E>> {
        let Heads { query, key_value, size } = self.heads;
        gradient.for_each_row_summing(
            norm_gradient,
            #[inline(always)]
            |index, row, norm_gradient| {
                let mut input = Vec::new();
                for (number, head) in row.chunks_mut(size).take(query + key_value).enumerate() {
                    self.rotate(index, head, -1.0);
                    if let Some((qk_norm, qkv)) = normed {
                        input.resize(size, 0.0);
                        convert(&qkv.row(index)[number * size..], &mut input);
                        let totals = &mut norm_gradient[self.norm_offset(number)..];
                        self.norm(qk_norm, number).backward_row(&input, head, totals);
                    }
                }
            },
        );
        gradient.converted()
    }
}
