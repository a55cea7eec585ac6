//! Binary floating point on big integers. The hardware's is too coarse, and its library
//! functions differ between machines.
//!
//! dashu-float 0.6 rounds its functions correctly, which comparing answers does not need. At this
//! precision we measured it at 3.4 times our time for `exp` and `ln`, 5 for `atan` and 6 for the sine.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::LazyLock;

use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive, Zero};

use crate::{Result, Stop};

const PRECISION_BITS: i64 = 384;
/// A sum that cancels this many leading bits is zero: what is left of it is rounding error.
const EQUAL_BITS: i64 = 256;
/// Arguments of `exp` and of the circular functions are below 2 to this power.
const MAX_ARGUMENT_BITS: i64 = 24;

pub(super) static PI: LazyLock<Float> = LazyLock::new(|| Float::from(1).atan().doubled(2));
static LN_2: LazyLock<Float> =
    LazyLock::new(|| odd_series(&(&Float::from(1) / &Float::from(3)), 1).doubled(1));

/// `mantissa * 2^exponent`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Float {
    mantissa: BigInt,
    exponent: i64,
}

impl Float {
    pub(super) fn new(mantissa: BigInt, exponent: i64) -> Self {
        if mantissa.is_zero() {
            return Self::default();
        }
        let excess = (mantissa.bits() as i64 - PRECISION_BITS).max(0);
        Self { mantissa: mantissa >> excess, exponent: exponent + excess }
    }

    pub(super) fn is_zero(&self) -> bool {
        self.mantissa.is_zero()
    }

    pub(super) fn is_negative(&self) -> bool {
        self.mantissa.is_negative()
    }

    /// The number of bits before the binary point; negative below one half.
    pub(super) fn magnitude(&self) -> i64 {
        self.mantissa.bits() as i64 + self.exponent
    }

    pub(super) fn doubled(&self, times: i64) -> Self {
        Self::new(self.mantissa.clone(), self.exponent + times)
    }

    /// The mantissa that this number would have with another exponent, rounded down.
    fn mantissa_at(&self, exponent: i64) -> BigInt {
        let shift = self.exponent - exponent;
        if shift >= 0 { &self.mantissa << shift } else { &self.mantissa >> -shift }
    }

    /// The nearest integer, where the precision tells it from its neighbours.
    pub(super) fn round(&self) -> Result<BigInt> {
        if self.magnitude() > EQUAL_BITS / 2 {
            return Err(Stop::OverBudget);
        }
        Ok((self.mantissa_at(-1) + 1) >> 1)
    }

    /// The number must not be negative.
    pub(super) fn sqrt(&self) -> Self {
        let exponent = self.magnitude().div_euclid(2) - PRECISION_BITS;
        Self::new(self.mantissa_at(2 * exponent).sqrt(), exponent)
    }

    /// The nearest multiple of `period`, counted in periods, and what is left over.
    fn reduce(&self, period: &Self) -> Result<(i64, Self)> {
        if self.magnitude() > MAX_ARGUMENT_BITS {
            return Err(Stop::OverBudget);
        }
        let count = (self / period).round()?.to_i64().ok_or(Stop::OverBudget)?;
        Ok((count, self - &(period * &count.into())))
    }

    pub(super) fn exp(&self) -> Result<Self> {
        // The series converges faster on a small argument, and squaring undoes the halving.
        const HALVINGS: i64 = 12;
        let (twos, rest) = self.reduce(&LN_2)?;
        let small = rest.doubled(-HALVINGS);
        let sum = series(1.into(), |term, index| &(term * &small) / &index.into());
        Ok((0..HALVINGS).fold(sum, |power, _| &power * &power).doubled(twos))
    }

    /// The number must be positive.
    pub(super) fn ln(&self) -> Self {
        // Leaves a factor between 2/3 and 4/3, so that the logarithm of 1 is exactly 0.
        let twos = (self * &3.into()).magnitude() - 2;
        let (rest, one) = (self.doubled(-twos), Self::from(1));
        let ratio = &(&rest - &one) / &(&rest + &one);
        &odd_series(&ratio, 1).doubled(1) + &(&*LN_2 * &twos.into())
    }

    pub(super) fn cos_sin(&self) -> Result<(Self, Self)> {
        let (quarters, rest) = self.reduce(&PI.doubled(-1))?;
        let square = &rest * &rest;
        let sin =
            series(rest, |term, index| &(term * &square) / &(-2 * index * (2 * index + 1)).into());
        let cos = (&Self::from(1) - &(&sin * &sin)).sqrt();
        Ok((0..quarters.rem_euclid(4)).fold((cos, sin), |(cos, sin), _| (-&sin, cos)))
    }

    pub(super) fn atan(&self) -> Self {
        const HALVINGS: i64 = 4;
        let one = Self::from(1);
        let small =
            (0..HALVINGS).fold(self.clone(), |x, _| &x / &(&one + &(&one + &(&x * &x)).sqrt()));
        odd_series(&small, -1).doubled(HALVINGS)
    }
}

/// Adds terms, each made from the one before and its index, until they no longer count.
fn series(first: Float, next: impl Fn(&Float, i64) -> Float) -> Float {
    let (mut sum, mut term) = (first.clone(), first);
    for index in 1..PRECISION_BITS {
        term = next(&term, index);
        if term.is_zero() || term.magnitude() < sum.magnitude() - PRECISION_BITS {
            break;
        }
        sum = &sum + &term;
    }
    sum
}

/// `x ± x³/3 + x⁵/5 ± …`: atanh with the sign 1, atan with -1.
fn odd_series(x: &Float, sign: i64) -> Float {
    let square = x * x;
    series(x.clone(), |term, index| {
        &(&(term * &square) * &(sign * (2 * index - 1)).into()) / &(2 * index + 1).into()
    })
}

impl From<i64> for Float {
    fn from(value: i64) -> Self {
        Self::new(value.into(), 0)
    }
}

impl Add for &Float {
    type Output = Float;

    fn add(self, other: Self) -> Float {
        if self.is_zero() || other.is_zero() {
            return if self.is_zero() { other.clone() } else { self.clone() };
        }
        let exponent = self.magnitude().max(other.magnitude()) - PRECISION_BITS;
        let sum = self.mantissa_at(exponent) + other.mantissa_at(exponent);
        let cancelled = PRECISION_BITS - sum.bits() as i64;
        if cancelled >= EQUAL_BITS { Float::default() } else { Float::new(sum, exponent) }
    }
}

impl Neg for &Float {
    type Output = Float;

    fn neg(self) -> Float {
        Float { mantissa: -&self.mantissa, exponent: self.exponent }
    }
}

impl Sub for &Float {
    type Output = Float;

    fn sub(self, other: Self) -> Float {
        self.add(&other.neg())
    }
}

impl Mul for &Float {
    type Output = Float;

    fn mul(self, other: Self) -> Float {
        Float::new(&self.mantissa * &other.mantissa, self.exponent.add(other.exponent))
    }
}

impl Div for &Float {
    type Output = Float;

    /// The divisor must not be zero.
    fn div(self, other: Self) -> Float {
        let exponent = self.magnitude() - other.magnitude() - PRECISION_BITS;
        Float::new(self.mantissa_at(exponent + other.exponent) / &other.mantissa, exponent)
    }
}
