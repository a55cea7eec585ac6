//! A model's flat array, in the type that it is held in and in any that is computed with.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use crate::Result;
use crate::description::layout::Layout;
use crate::kernels::buffer::{Bf16, Buffer, Element};

/// The copy in the other type is made on first use, and then serves all roles of one process.
pub(super) enum Values {
    Wide {
        values: Buffer<f32>,
        copy: OnceLock<Buffer<Bf16>>,
    },
    /// Weights that are not trained here, as their files have them.
    Narrow {
        values: Buffer<Bf16>,
        copy: OnceLock<Buffer<f32>>,
        /// Each run of norms and biases in f32, by where it starts.
        vectors: BTreeMap<usize, Vec<f32>>,
    },
}

fn copy_of<'a, A: Element, B: Element>(
    values: &[A],
    copy: &'a OnceLock<Buffer<B>>,
) -> Result<&'a [B]> {
    if let Some(made) = copy.get() {
        return Ok(made);
    }
    let made = Buffer::converted(values)?;
    Ok(copy.get_or_init(|| made))
}

fn widened(values: &[Bf16]) -> Vec<f32> {
    values.iter().map(|value| value.widen()).collect()
}

impl Layout {
    /// Where the norms and biases lie, with neighbours joined.
    pub(super) fn vector_runs(&self) -> impl Iterator<Item = Range<usize>> {
        let runs = self.entries.chunk_by(|a, b| a.shape.len() == b.shape.len());
        let runs = runs.filter(|run| run[0].shape.len() == 1);
        runs.map(|run| run[0].range.start..run[run.len() - 1].range.end)
    }
}

impl Values {
    pub fn wide(values: Buffer<f32>) -> Self {
        Self::Wide { values, copy: OnceLock::new() }
    }

    pub fn narrow(values: Buffer<Bf16>, layout: &Layout) -> Self {
        let ranges = layout.vector_runs();
        let vectors = ranges.map(|range| (range.start, widened(&values[range]))).collect();
        Self::Narrow { values, copy: OnceLock::new(), vectors }
    }

    pub fn in_f32(&self) -> Result<&[f32]> {
        match self {
            Self::Wide { values, .. } => Ok(values),
            Self::Narrow { values, copy, .. } => copy_of(values, copy),
        }
    }

    pub fn in_bf16(&self) -> Result<&[Bf16]> {
        match self {
            Self::Wide { values, copy } => copy_of(values, copy),
            Self::Narrow { values, .. } => Ok(values),
        }
    }

    /// The bytes of the array as it is held.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Wide { values, .. } => bytemuck::cast_slice(values),
            Self::Narrow { values, .. } => bytemuck::cast_slice(values),
        }
    }

    /// A norm's weight or a bias.
    pub fn vector(&self, range: &Range<usize>) -> &[f32] {
        match self {
            Self::Wide { values, .. } => &values[range.clone()],
            Self::Narrow { vectors, .. } => {
                let (start, run) =
                    vectors.range(..=range.start).next_back().expect("it is a vector");
                &run[range.start - start..range.end - start]
            }
        }
    }

    /// Any part, without a copy of the whole.
    pub fn part(&self, range: &Range<usize>) -> Vec<f32> {
        match self {
            Self::Wide { values, .. } => values[range.clone()].to_vec(),
            Self::Narrow { values, .. } => widened(&values[range.clone()]),
        }
    }
}
