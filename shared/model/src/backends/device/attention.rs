//! Attention in the forms that CUDA's fused kernels accept.
//!
//! The flash kernel takes 16-bit inputs, grouped queries and a causal flag, but no mask. The
//! memory-efficient one takes f32 and masks, but no grouped queries. Any other form falls back to a
//! whole matrix of scores.

use std::cmp::Reverse;

use tch::{Kind, Tensor};

use super::{capped, indices};
use crate::description::architecture::Heads;
use crate::{Architecture, Result};

/// How a layer turns queries and keys into scores.
#[derive(Clone, Copy)]
pub(super) struct Scoring {
    pub window: Option<usize>,
    scale: f64,
    cap: Option<f64>,
}

impl Scoring {
    pub fn of(model: &Architecture, layer: usize) -> Self {
        let scale = model.scales.attention.unwrap_or((model.heads.size as f64).sqrt().recip());
        Self { window: model.attention[layer].window, scale, cap: model.scales.attention_cap }
    }

    /// `mask` is added to the scores. No fused kernel caps them, so that takes the whole matrix.
    fn attend(self, [q, k, v]: [&Tensor; 3], mask: &Tensor) -> Result<Tensor> {
        if self.cap.is_none() {
            return Ok(Tensor::f_scaled_dot_product_attention(
                q,
                k,
                v,
                Some(mask),
                0.0,
                false,
                self.scale,
                false,
            )?);
        }
        let scores = q.f_matmul(&k.f_transpose(2, 3)?)?.f_to_kind(Kind::Float)?;
        let scores = capped(scores.f_mul_scalar(self.scale)?, self.cap)?.f_add(mask)?;
        Ok(scores.f_softmax(3, Kind::Float)?.f_to_kind(v.kind())?.f_matmul(v)?)
    }
}

/// Turns true and false into what is added to the scores: 0 and minus infinity.
pub(super) fn additive(is_visible: &Tensor, kind: Kind) -> Result<Tensor> {
    Ok(is_visible.f_to_kind(kind)?.f_log()?)
}

/// A tree of tokens, unfolded into its sequences for attention alone. They are padded at the end,
/// where a causal kernel needs no mask, in bands of similar length.
pub(super) struct Unfolding {
    heads: Heads,
    /// The tree's rows, as [sequences, length].
    bands: Vec<Tensor>,
    /// For each row of the tree, a place among all bands' tokens that computes it.
    owners: Tensor,
    /// The number of tokens in all bands, padding included.
    pub tokens: usize,
}

impl Unfolding {
    /// `paths` are not empty, and together cover the tree's `rows`.
    pub fn new(
        paths: &[Vec<usize>],
        rows: usize,
        heads: Heads,
        device: tch::Device,
    ) -> Result<Self> {
        let mut sorted: Vec<_> = paths.iter().collect();
        sorted.sort_by_key(|path| Reverse(path.len()));
        let (mut bands, mut owners, mut tokens) = (Vec::new(), vec![0; rows], 0);
        let mut rest = &sorted[..];
        while let Some(length) = rest.first().map(|path| path.len()) {
            let band;
            (band, rest) = rest.split_at(rest.partition_point(|path| 3 * path.len() > 2 * length));
            for path in band {
                (tokens..).zip(*path).for_each(|(place, &row)| owners[row] = place);
                tokens += length;
            }
            let padded =
                band.iter().flat_map(|path| (0..length).map(|at| path[at.min(path.len() - 1)]));
            bands.push(indices(padded, device)?.f_view([-1, length as i64])?);
        }
        Ok(Self { heads, bands, owners: indices(owners, device)?, tokens })
    }

    /// From [rows, heads of all three, head size] to [rows, query width].
    pub fn attend(&self, qkv: &Tensor, scoring: Scoring) -> Result<Tensor> {
        let outputs = self.bands.iter().map(|band| self.attend_band(band, qkv, scoring));
        let outputs = Tensor::f_cat(&outputs.collect::<Result<Vec<_>>>()?, 0)?;
        Ok(outputs.f_index_select(0, &self.owners)?)
    }

    fn attend_band(&self, band: &Tensor, qkv: &Tensor, scoring: Scoring) -> Result<Tensor> {
        let (heads, (sequences, length)) = (self.heads, band.size2()?);
        let [queries, keys, size] = [heads.query, heads.key_value, heads.size].map(|n| n as i64);
        let unfolded = qkv.f_index_select(0, &band.f_view([-1])?)?;
        let unfolded = unfolded.f_view([sequences, length, -1, size])?;
        let parts = unfolded.f_split_with_sizes([queries, keys, keys], 2)?;
        let window = scoring.window.map_or(length, |window| length.min(window as i64));
        let needs_mask = window < length || scoring.cap.is_some();
        let grouped = qkv.kind() != Kind::Float && !needs_mask;
        let shared = |part: &Tensor| match grouped {
            true => part.f_transpose(1, 2),
            false => part.f_repeat_interleave_self_int(queries / keys, 2, None)?.f_transpose(1, 2),
        };
        let (q, k, v) = (parts[0].f_transpose(1, 2)?, shared(&parts[1])?, shared(&parts[2])?);
        let output = if needs_mask {
            let all = Tensor::f_ones([length, length], (Kind::Bool, qkv.device()))?;
            scoring
                .attend([&q, &k, &v], &additive(&all.f_tril(0)?.f_triu(1 - window)?, qkv.kind())?)?
        } else {
            let (no_mask, scale) = (None::<Tensor>, scoring.scale);
            Tensor::f_scaled_dot_product_attention(&q, &k, &v, no_mask, 0.0, true, scale, grouped)?
        };
        Ok(output.f_transpose(1, 2)?.f_reshape([-1, queries * size])?)
    }
}

/// One new token for each sequence. Its keys and its values are each [sequences, key heads, length,
/// head size], and `mask` is added to the scores. The query heads of a group go in as rows of one
/// head, so their keys are read once.
pub(super) fn attend_cached(
    qkv: &Tensor,
    [k, v, mask]: [&Tensor; 3],
    (heads, scoring): (Heads, Scoring),
) -> Result<Tensor> {
    let [queries, keys, size] = [heads.query, heads.key_value, heads.size].map(|n| n as i64);
    let (group, (rows, all_heads, _)) = (queries / keys, qkv.size3()?);
    let strides = [all_heads * size, group * size, size, 1];
    assert!(qkv.is_contiguous(), "the strides are those of a whole array");
    let q = qkv.f_as_strided([rows, keys, group, size], strides, None)?;
    Ok(scoring.attend([&q, k, v], mask)?.f_reshape([-1, queries * size])?)
}
