//! Numbers that stay exact for as long as they can.

use std::cmp::Ordering;

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{One, Signed, Zero};

use super::complex::Complex;
use super::float::{Float, PI};
use crate::{Result, Stop};

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Exact(BigRational),
    Rounded(Complex),
}

impl From<i64> for Value {
    fn from(value: i64) -> Self {
        BigInt::from(value).into()
    }
}

impl From<BigInt> for Value {
    fn from(value: BigInt) -> Self {
        Self::Exact(value.into())
    }
}

impl From<Float> for Value {
    fn from(value: Float) -> Self {
        Self::Rounded(value.into())
    }
}

impl Value {
    pub(crate) fn ratio(numerator: i64, denominator: i64) -> Self {
        Self::Exact(BigRational::new(numerator.into(), denominator.into()))
    }

    pub(super) fn pi() -> Self {
        PI.clone().into()
    }

    pub(super) fn i() -> Self {
        Self::Rounded(Complex { re: Float::default(), im: 1.into() })
    }

    pub(super) fn rounded(&self) -> Complex {
        let float = |integer: &BigInt| Float::new(integer.clone(), 0);
        match self {
            Self::Exact(exact) if exact.is_integer() => float(exact.numer()).into(),
            Self::Exact(exact) => (&float(exact.numer()) / &float(exact.denom())).into(),
            Self::Rounded(rounded) => rounded.clone(),
        }
    }

    pub(super) fn real(&self) -> Result<Float> {
        let Complex { re, im } = self.rounded();
        if im.is_zero() { Ok(re) } else { Err(Stop::Undefined) }
    }

    pub(crate) fn is_zero(&self) -> bool {
        match self {
            Self::Exact(exact) => exact.is_zero(),
            Self::Rounded(rounded) => rounded.is_zero(),
        }
    }

    /// How a real number compares with zero.
    pub(crate) fn sign(&self) -> Result<Ordering> {
        Ok(match self.real()? {
            real if real.is_zero() => Ordering::Equal,
            real if real.is_negative() => Ordering::Less,
            _ => Ordering::Greater,
        })
    }

    pub(super) fn integer(&self) -> Option<BigInt> {
        if let Self::Exact(exact) = self {
            return exact.is_integer().then(|| exact.numer().clone());
        }
        let real = self.real().ok()?;
        real.round().ok().filter(|nearest| (&real - &Float::new(nearest.clone(), 0)).is_zero())
    }

    pub(super) fn floor(&self) -> Result<BigInt> {
        if let Self::Exact(exact) = self {
            return Ok(exact.floor().to_integer());
        }
        let real = self.real()?;
        let nearest = real.round()?;
        let is_above = (&real - &Float::new(nearest.clone(), 0)).is_negative();
        Ok(nearest - u8::from(is_above))
    }

    pub(super) fn negated(&self) -> Self {
        match self {
            Self::Exact(exact) => Self::Exact(-exact),
            Self::Rounded(Complex { re, im }) => Self::Rounded(Complex { re: -re, im: -im }),
        }
    }

    pub(super) fn abs(&self) -> Self {
        match self {
            Self::Exact(exact) => Self::Exact(exact.abs()),
            Self::Rounded(rounded) => rounded.abs().into(),
        }
    }

    pub(super) fn reciprocal(&self) -> Result<Self> {
        match self {
            _ if self.is_zero() => Err(Stop::Undefined),
            Self::Exact(exact) => Ok(Self::Exact(exact.recip())),
            Self::Rounded(rounded) => Ok(Self::Rounded(rounded.reciprocal())),
        }
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        match (self, other) {
            // Integers skip the reduction, which is slow on large ones.
            (Self::Exact(a), Self::Exact(b)) if a.denom().is_one() && b.denom().is_one() => {
                (a.numer() + b.numer()).into()
            }
            (Self::Exact(a), Self::Exact(b)) => Self::Exact(a + b),
            _ => Self::Rounded(self.rounded().add(&other.rounded())),
        }
    }

    pub(super) fn times(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Exact(a), Self::Exact(b)) if a.denom().is_one() && b.denom().is_one() => {
                (a.numer() * b.numer()).into()
            }
            (Self::Exact(a), Self::Exact(b)) => Self::Exact(a * b),
            _ => Self::Rounded(self.rounded().mul(&other.rounded())),
        }
    }
}
