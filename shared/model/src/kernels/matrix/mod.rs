//! Row-major matrices, and their products with weights.

mod operand;
mod packed;
mod product;

use std::ops::{Deref, DerefMut};
use std::slice::{Chunks, ChunksMut};

use tch::{Device, Kind, Tensor};

use super::buffer::{Bf16, Buffer, Element};
use super::parallel;
use crate::Result;

/// Rows that one thread handles at a time.
pub(crate) const BAND_ROWS: usize = 16;

pub(crate) struct Matrix<E> {
    values: Buffer<E>,
    pub rows: usize,
    pub width: usize,
}

impl<E: Element> Matrix<E> {
    pub fn zeros(rows: usize, width: usize) -> Result<Self> {
        Ok(Self { values: Buffer::zeros(rows * width)?, rows, width })
    }

    /// As [`Buffer::unwritten`].
    pub fn unwritten(rows: usize, width: usize) -> Result<Self> {
        Ok(Self { values: Buffer::unwritten(rows * width)?, rows, width })
    }

    pub fn stack(width: usize, rows: &[&[E]]) -> Result<Self> {
        let mut matrix = Self::unwritten(rows.len(), width)?;
        matrix.for_each_row(|index, row| row.copy_from_slice(rows[index]));
        Ok(matrix)
    }

    /// The given rows of a table that is `width` wide.
    pub fn gather(table: &[E], width: usize, rows: impl Iterator<Item = usize>) -> Result<Self> {
        Self::stack(width, &Vec::from_iter(rows.map(|row| &table[row * width..][..width])))
    }

    pub fn pick(&self, rows: &[usize]) -> Result<Self> {
        Self::gather(self, self.width, rows.iter().copied())
    }

    /// Undoes [`Self::pick`] of distinct `rows` out of `count`, with zeros for the others.
    pub fn spread(&self, rows: &[usize], count: usize) -> Result<Self> {
        let mut all = Self::zeros(count, self.width)?;
        all.place(rows, self);
        Ok(all)
    }

    /// Overwrites these `rows` with those of `values`.
    pub fn place(&mut self, rows: &[usize], values: &Self) {
        for (row, values) in rows.iter().zip(values.chunks(self.width)) {
            self[row * values.len()..][..values.len()].copy_from_slice(values);
        }
    }

    pub fn converted<B: Element>(&self) -> Result<Matrix<B>> {
        Ok(Matrix { values: Buffer::converted(self)?, rows: self.rows, width: self.width })
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[E] {
        &self.values[index * self.width..][..self.width]
    }

    pub fn bands(&self) -> Chunks<'_, E> {
        self.values.chunks(BAND_ROWS * self.width)
    }

    pub fn bands_mut(&mut self) -> ChunksMut<'_, E> {
        self.values.chunks_mut(BAND_ROWS * self.width)
    }

    /// Calls `job` with the index and contents of every row, in parallel.
    pub fn for_each_row(&mut self, job: impl Fn(usize, &mut [E]) + Sync) {
        let width = self.width;
        parallel::for_each(
            self.bands_mut().enumerate(),
            #[inline(always)]
            |(band, rows)| {
                for (offset, row) in rows.chunks_mut(width).enumerate() {
                    job(band * BAND_ROWS + offset, row);
                }
            },
        );
    }

    /// Like `for_each_row`, for jobs that also add to `totals`. Each band adds to a copy of its
    /// own, and the copies are summed in order.
    pub fn for_each_row_summing(
        &mut self,
        totals: &mut [f32],
        job: impl Fn(usize, &mut [E], &mut [f32]) + Sync,
    ) {
        let (width, len) = (self.width, totals.len());
        let partials = parallel::map(
            self.bands_mut().enumerate(),
            #[inline(always)]
            |(band, rows)| {
                let mut partial = vec![0.0; len];
                for (offset, row) in rows.chunks_mut(width).enumerate() {
                    job(band * BAND_ROWS + offset, row, &mut partial);
                }
                partial
            },
        );
        partials.iter().for_each(|partial| super::simd::add(totals, partial));
    }
}

/// [`Matrix::project`] for libtorch's CPU tensors, of one type. It is the faster for a few rows.
pub(crate) fn project_tensor(input: &Tensor, weight: &Tensor) -> Result<Tensor> {
    fn typed<E: Element>(input: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let whole = |it: &Tensor| {
            if it.is_contiguous() { Ok(it.shallow_clone()) } else { it.f_contiguous() }
        };
        let ((rows, width), input, weight) = (input.size2()?, whole(input)?, whole(weight)?);
        let [input, weight] = [&input, &weight].map(|tensor| {
            assert!(tensor.kind() == E::KIND && tensor.device() == Device::Cpu);
            // SAFETY: the tensor is contiguous, holds `E`s in host memory, and outlives the slice.
            unsafe { std::slice::from_raw_parts::<E>(tensor.data_ptr().cast(), tensor.numel()) }
        });
        let product = Matrix::gather(input, width as usize, 0..rows as usize)?.project(weight)?;
        let output = Tensor::f_empty([rows, product.width as i64], (E::KIND, Device::Cpu))?;
        // SAFETY: the new tensor has room for the product, and nothing else refers to it.
        unsafe { product.as_ptr().copy_to_nonoverlapping(output.data_ptr().cast(), product.len()) };
        Ok(output)
    }
    if input.kind() == Kind::Float {
        typed::<f32>(input, weight)
    } else {
        typed::<Bf16>(input, weight)
    }
}

impl<E> Deref for Matrix<E> {
    type Target = [E];

    fn deref(&self) -> &[E] {
        &self.values
    }
}

impl<E> DerefMut for Matrix<E> {
    fn deref_mut(&mut self) -> &mut [E] {
        &mut self.values
    }
}
