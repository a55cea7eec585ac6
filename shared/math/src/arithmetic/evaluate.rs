//! Evaluates expressions at seeded points, and counts the work.

use std::collections::HashMap;

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{Signed, ToPrimitive, Zero};

use super::Value;
use super::complex::Complex;
use super::float::Float;
use crate::syntax::{Expr, Series};
use crate::unit::{DEGREE, PERCENT};
use crate::{Result, Stop};

/// The budget for one comparison. A step is about one multiplication of rounded numbers.
const MAX_STEPS: u64 = 40_000;
const MAX_EXACT_BITS: u64 = 1 << 15;
const MAX_MAGNITUDE_BITS: u64 = 1 << 26;
pub(super) const FUNCTION_STEPS: u64 = 150;

/// The ranges that variables are drawn from, for real ones and for counts. Each gives two points
/// that mirror each other, so any two variables occur in both orders, and a count in both parities.
const RANGES: [((i64, i64), (i64, i64)); 4] =
    [((0, 1), (2, 9)), ((1, 9), (3, 24)), ((-7, 7), (5, 40)), ((0, 1), (1, 2))];
pub(crate) const POINTS: usize = 2 * RANGES.len();
/// The points that are always tried. The last range's small values only settle doubtful cases.
pub(crate) const USUAL_POINTS: usize = POINTS - 2;
/// By custom these are whole numbers, as in `(-1)^n`.
const COUNTS: [&str; 4] = ["k", "m", "n", "N"];

#[derive(Default)]
pub(crate) struct Evaluator {
    steps: u64,
    /// Which of the `POINTS` gives variables their values.
    pub(crate) point: usize,
    /// Set by a root or logarithm of a negative number, and by an exponential so large or small
    /// that sums of such may cancel more bits than there are to spare.
    pub(crate) is_doubtful: bool,
    bound: Vec<(String, Value)>,
    /// Cached results by function and argument. Equal answers tend to share their costly parts.
    known: HashMap<(&'static str, Complex), Complex>,
}

impl Evaluator {
    pub(crate) fn spend(&mut self, steps: u64) -> Result<()> {
        self.steps += steps;
        if self.steps > MAX_STEPS { Err(Stop::OverBudget) } else { Ok(()) }
    }

    pub(crate) fn value(&mut self, expr: &Expr) -> Result<Value> {
        self.spend(1)?;
        match expr {
            Expr::Number(number) | Expr::Rounded { value: number, .. } => {
                Ok(Value::Exact(number.clone()))
            }
            Expr::Symbol(name) => self.symbol(name),
            Expr::Sum(terms) => self.fold(terms, Self::add),
            Expr::Product(factors) => self.fold(factors, Self::mul),
            Expr::Power(base, exponent) => {
                let exponent = self.value(exponent)?;
                if matches!(&**base, Expr::Symbol(name) if name == "e") {
                    return self.exp(&exponent);
                }
                let base = self.value(base)?;
                self.power(&base, &exponent)
            }
            Expr::Call(name, arguments) => {
                let values = arguments.iter().map(|argument| self.value(argument));
                let values = values.collect::<Result<Vec<_>>>()?;
                self.call(name, &values)
            }
            Expr::Series(series) => self.series(series),
            Expr::Measure(amount, unit) => {
                let size = match unit.as_str() {
                    DEGREE => self.div(&Value::pi(), &180.into())?,
                    PERCENT => Value::ratio(1, 100),
                    _ => return Err(Stop::Undefined),
                };
                let amount = self.value(amount)?;
                self.mul(&amount, &size)
            }
            _ => Err(Stop::Undefined),
        }
    }

    pub(crate) fn value_with(&mut self, expr: &Expr, name: &str, value: Value) -> Result<Value> {
        self.bound.push((name.to_owned(), value));
        let result = self.value(expr);
        self.bound.pop();
        result
    }

    fn fold(
        &mut self,
        operands: &[Expr],
        combine: fn(&mut Self, &Value, &Value) -> Result<Value>,
    ) -> Result<Value> {
        let (first, rest) = operands.split_first().ok_or(Stop::Undefined)?;
        rest.iter().try_fold(self.value(first)?, |result, operand| {
            let operand = self.value(operand)?;
            combine(self, &result, &operand)
        })
    }

    fn symbol(&mut self, name: &str) -> Result<Value> {
        if let Some((_, value)) = self.bound.iter().rfind(|(bound, _)| bound == name) {
            return Ok(value.clone());
        }
        let ((low, high), (first, last)) = RANGES[self.point / 2];
        let draw = |choices: i64| {
            let drawn = seeded(name, self.point / 2) % choices;
            if self.point.is_multiple_of(2) { drawn } else { choices - 1 - drawn }
        };
        Ok(match name {
            "π" => Value::pi(),
            "i" => Value::i(),
            "e" => self.exp(&1.into())?,
            _ if COUNTS.contains(&name) => (first + draw(last - first + 1)).into(),
            _ => Float::from((low << 40) + (high - low) * draw(1 << 40)).doubled(-40).into(),
        })
    }

    fn series(&mut self, series: &Series) -> Result<Value> {
        let mut index = self.value(&series.first)?.integer().ok_or(Stop::Undefined)?;
        let last = self.value(&series.last)?.integer().ok_or(Stop::Undefined)?;
        let combine = if series.is_product { Self::mul } else { Self::add };
        let mut result = i64::from(series.is_product).into();
        while index <= last {
            let term = self.value_with(&series.term, &series.index, index.clone().into())?;
            result = combine(self, &result, &term)?;
            index += 1;
        }
        Ok(result)
    }

    /// Pays for an operation on two values before it is done.
    fn afford(&mut self, a: &Value, b: &Value) -> Result<()> {
        let (Value::Exact(a), Value::Exact(b)) = (a, b) else { return self.spend(2) };
        let size = bits(a) + bits(b);
        // Reducing a fraction takes a pass over it for each of its bits.
        self.spend(if a.is_integer() && b.is_integer() {
            1 + size / 4096 + bits(a) * bits(b) / (1 << 20)
        } else {
            2 + size / 8 + size * size / (1 << 14)
        })
    }

    pub(crate) fn add(&mut self, a: &Value, b: &Value) -> Result<Value> {
        self.afford(a, b)?;
        within_limits(a.plus(b))
    }

    pub(crate) fn sub(&mut self, a: &Value, b: &Value) -> Result<Value> {
        self.add(a, &b.negated())
    }

    pub(crate) fn mul(&mut self, a: &Value, b: &Value) -> Result<Value> {
        // A division without remainder, as in `2018!/2018`, needs no reduction.
        if let (Value::Exact(whole), Value::Exact(fraction)) = (a, b)
            && whole.is_integer()
            && !fraction.is_integer()
        {
            self.spend(1 + bits(whole) * (64 + bits(fraction)) / (1 << 17))?;
            if (whole.numer() % fraction.denom()).is_zero() {
                let quotient = Value::from(whole.numer() / fraction.denom());
                return self.mul(&quotient, &fraction.numer().clone().into());
            }
        }
        self.afford(a, b)?;
        within_limits(a.times(b))
    }

    pub(crate) fn div(&mut self, a: &Value, b: &Value) -> Result<Value> {
        self.mul(a, &b.reciprocal()?)
    }

    pub(crate) fn equal(&mut self, a: &Value, b: &Value) -> Result<bool> {
        if let (Value::Exact(a), Value::Exact(b)) = (a, b) {
            return Ok(a.numer() == b.numer() && a.denom() == b.denom());
        }
        Ok(self.sub(a, b)?.is_zero())
    }

    pub(super) fn exp(&mut self, value: &Value) -> Result<Value> {
        let exponent = value.rounded();
        self.is_doubtful |= exponent.re.magnitude() > 5;
        within_limits(self.once("exp", exponent, FUNCTION_STEPS, Complex::exp)?)
    }

    pub(super) fn ln(&mut self, value: &Value) -> Result<Value> {
        self.is_doubtful |= is_negative(value);
        self.once("ln", value.rounded(), 2 * FUNCTION_STEPS, Complex::ln)
    }

    /// Pays `steps` only the first time that a function meets an argument.
    fn once(
        &mut self,
        name: &'static str,
        argument: Complex,
        steps: u64,
        function: fn(&Complex) -> Result<Complex>,
    ) -> Result<Value> {
        let key = (name, argument);
        if let Some(known) = self.known.get(&key).cloned() {
            return self.spend(4).map(|()| Value::Rounded(known));
        }
        self.spend(steps)?;
        let result = function(&key.1)?;
        self.known.insert(key, result.clone());
        Ok(Value::Rounded(result))
    }

    pub(super) fn power(&mut self, base: &Value, exponent: &Value) -> Result<Value> {
        if base.is_zero() {
            return if exponent.sign()?.is_gt() { Ok(0.into()) } else { Err(Stop::Undefined) };
        }
        if let Some(exponent) = exponent.integer() {
            return self.whole_power(base, &exponent);
        }
        if let Value::Exact(fraction) = exponent {
            // An odd root of a negative number is the real one.
            if fraction.denom().bit(0) && is_negative(base) {
                let size = self.power(&base.negated(), exponent)?;
                return Ok(if fraction.numer().bit(0) { size.negated() } else { size });
            }
            if *fraction.denom() == 2.into() && base.real().is_ok() {
                let root = self.square_root(base)?;
                return self.whole_power(&root, fraction.numer());
            }
        }
        let logarithm = self.ln(base)?;
        let product = self.mul(&logarithm, exponent)?;
        self.exp(&product)
    }

    fn square_root(&mut self, real: &Value) -> Result<Value> {
        self.spend(20)?;
        let root = real.abs().real()?.sqrt();
        if !is_negative(real) {
            return Ok(root.into());
        }
        self.is_doubtful = true;
        Ok(Value::Rounded(Complex { re: Float::default(), im: root }))
    }

    fn whole_power(&mut self, base: &Value, exponent: &BigInt) -> Result<Value> {
        let base = if exponent.is_negative() { base.reciprocal()? } else { base.clone() };
        let exponent = exponent.magnitude();
        if let Value::Exact(exact) = &base
            && bits(exact) > 1
        {
            // A power of a reduced fraction needs no reduction.
            let exponent = exponent.to_u16().ok_or(Stop::OverBudget)?;
            let size = (bits(exact) - 1) * u64::from(exponent);
            self.spend(if size > MAX_EXACT_BITS { MAX_STEPS } else { size / 64 })?;
            return within_limits(Value::Exact(exact.pow(exponent.into())));
        }
        (0..exponent.bits()).rev().try_fold(1.into(), |power, bit| {
            let square = self.mul(&power, &power)?;
            if exponent.bit(bit) { self.mul(&square, &base) } else { Ok(square) }
        })
    }
}

fn is_negative(value: &Value) -> bool {
    value.sign().is_ok_and(|sign| sign.is_lt())
}

fn bits(exact: &BigRational) -> u64 {
    exact.numer().bits().max(exact.denom().bits())
}

fn within_limits(value: Value) -> Result<Value> {
    let fits = match &value {
        Value::Exact(exact) => bits(exact) <= MAX_EXACT_BITS,
        Value::Rounded(Complex { re, im }) => {
            [re, im].iter().all(|part| part.magnitude().unsigned_abs() <= MAX_MAGNITUDE_BITS)
        }
    };
    if fits { Ok(value) } else { Err(Stop::OverBudget) }
}

/// 40 bits that depend only on the arguments.
pub(super) fn seeded(name: &str, salt: usize) -> i64 {
    let mix = |state: u64, word: u64| {
        let product = (state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ (product >> 29)
    };
    (name.bytes().map(u64::from).chain([salt as u64, 1, 2]).fold(0, mix) >> 24) as i64
}
