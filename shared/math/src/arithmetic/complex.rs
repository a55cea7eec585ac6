//! Complex numbers, with principal values.

use super::float::{Float, PI};
use crate::{Result, Stop};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Complex {
    pub(super) re: Float,
    pub(super) im: Float,
}

impl From<Float> for Complex {
    fn from(re: Float) -> Self {
        Self { re, im: Float::default() }
    }
}

impl Complex {
    pub(super) fn is_zero(&self) -> bool {
        self.re.is_zero() && self.im.is_zero()
    }

    pub(super) fn add(&self, other: &Self) -> Self {
        Self { re: &self.re + &other.re, im: &self.im + &other.im }
    }

    pub(super) fn mul(&self, other: &Self) -> Self {
        Self {
            re: &(&self.re * &other.re) - &(&self.im * &other.im),
            im: &(&self.re * &other.im) + &(&self.im * &other.re),
        }
    }

    fn norm(&self) -> Float {
        &(&self.re * &self.re) + &(&self.im * &self.im)
    }

    pub(super) fn abs(&self) -> Float {
        self.norm().sqrt()
    }

    /// The number must not be zero.
    pub(super) fn reciprocal(&self) -> Self {
        let norm = self.norm();
        Self { re: &self.re / &norm, im: -&(&self.im / &norm) }
    }

    pub(super) fn exp(&self) -> Result<Self> {
        let (length, (cos, sin)) = (self.re.exp()?, self.im.cos_sin()?);
        Ok(Self { re: &length * &cos, im: &length * &sin })
    }

    pub(super) fn ln(&self) -> Result<Self> {
        if self.is_zero() {
            return Err(Stop::Undefined);
        }
        let angle = match (self.re.is_zero(), self.re.is_negative()) {
            (true, _) if self.im.is_negative() => -&PI.doubled(-1),
            (true, _) => PI.doubled(-1),
            (false, false) => (&self.im / &self.re).atan(),
            (false, true) if self.im.is_negative() => &(&self.im / &self.re).atan() - &PI,
            (false, true) => &(&self.im / &self.re).atan() + &PI,
        };
        Ok(Self { re: self.norm().ln().doubled(-1), im: angle })
    }
}
