//! Rotary position embeddings as tensor operations.

use tch::{Kind, Tensor};

use super::{indices, upload};
use crate::Result;
use crate::description::architecture::Rope;

/// Each row's rotation.
pub(super) enum Rotation {
    /// As [rows, 1, values that rotate]. The sines of the first half are negated.
    Angles { cos: Tensor, sin: Tensor },
    /// As [rows, head size, head size]: one product in place of three passes.
    Matrices(Tensor),
}

impl Rotation {
    pub fn new(
        rope: &Rope,
        (positions, are_long): (&[usize], &[bool]),
        (kind, device): (Kind, tch::Device),
    ) -> Result<Self> {
        let positions: Vec<_> = positions.iter().map(|&position| position as f32).collect();
        let mut frequencies = upload(&rope.frequencies, device)?;
        if let Some((_, long)) = &rope.long {
            let sets = indices(are_long.iter().map(|&is_long| usize::from(is_long)), device)?;
            frequencies = Tensor::f_stack(&[frequencies, upload(long, device)?], 0)?
                .f_index_select(0, &sets)?;
        }
        let angles =
            upload(&positions, device)?.f_unsqueeze(1)?.f_mul(&frequencies)?.f_unsqueeze(1)?;
        let (cos, sin) = (angles.f_cos()?, angles.f_sin()?);
        let table = |halves: [&Tensor; 2]| {
            Tensor::f_cat(&halves, 2)?.f_mul_scalar(f64::from(rope.scale))?.f_to_kind(kind)
        };
        Ok(Self::Angles { cos: table([&cos, &cos])?, sin: table([&sin.f_neg()?, &sin])? })
    }

    pub fn as_matrices(&self, head_size: usize) -> Result<Self> {
        let (Self::Angles { cos: like, .. } | Self::Matrices(like)) = self;
        let identity = Tensor::f_eye(head_size as i64, (like.kind(), like.device()))?;
        Ok(Self::Matrices(self.apply(&identity.f_expand([like.size3()?.0, -1, -1], false)?)?))
    }

    /// `heads` is [rows, heads, head size].
    pub fn apply(&self, heads: &Tensor) -> Result<Tensor> {
        let (cos, sin) = match self {
            Self::Angles { cos, sin } => (cos, sin),
            Self::Matrices(matrices) => return Ok(heads.f_bmm(matrices)?),
        };
        let (rotating, size) = (cos.size3()?.2, heads.size3()?.2);
        if rotating < size {
            let parts = heads.f_split_with_sizes([rotating, size - rotating], 2)?;
            return Ok(Tensor::f_cat(&[&self.apply(&parts[0])?, &parts[1]], 2)?);
        }
        Ok(heads.f_mul(cos)?.f_addcmul(&heads.f_roll([size / 2], [2])?, sin)?)
    }
}
