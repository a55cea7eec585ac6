//! Named functions.

use num_bigint::BigInt;
use num_traits::{Signed, Zero};

use super::evaluate::{FUNCTION_STEPS, seeded};
use super::float::Float;
use super::{Evaluator, Value};
use crate::{Result, Stop};

impl Evaluator {
    pub(super) fn call(&mut self, name: &str, arguments: &[Value]) -> Result<Value> {
        match (name, arguments) {
            ("abs", [x]) => self.spend(20).map(|()| x.abs()),
            ("floor", [x]) => Ok(x.floor()?.into()),
            ("ceil", [x]) => Ok((-x.negated().floor()?).into()),
            ("exp", [x]) => self.exp(x),
            ("ln" | "log", [x]) => self.ln(x),
            ("lg", [x]) => self.call("log", &[x.clone(), 10.into()]),
            ("log", [x, base]) => {
                let (x, base) = (self.ln(x)?, self.ln(base)?);
                self.div(&x, &base)
            }
            ("sin" | "cos" | "tan" | "cot" | "sec" | "csc", [x]) => self.circular(name, x, true),
            ("sinh" | "cosh" | "tanh" | "coth" | "sech" | "csch", [x]) => {
                self.circular(&name[..3], x, false)
            }
            ("arctan" | "arcsin" | "arccos", [x]) => self.inverse_circular(name, x),
            ("arccot", [x]) => self.inverse_circular("arctan", &x.reciprocal()?),
            ("arcsec", [x]) => self.inverse_circular("arccos", &x.reciprocal()?),
            ("arccsc", [x]) => self.inverse_circular("arcsin", &x.reciprocal()?),
            ("arcsinh" | "arccosh" | "arctanh", [x]) => self.inverse_hyperbolic(name, x),
            ("cis", [x]) => self.exp(&x.times(&Value::i())),
            ("!" | "factorial", [x]) => self.factorial(x),
            ("!!", [x]) => self.double_factorial(x),
            ("Γ", [x]) => self.sub(x, &1.into()).and_then(|x| self.factorial(&x)),
            ("binom", [n, k]) => self.binomial(n, k),
            ("min" | "max", [first, rest @ ..]) => {
                rest.iter().try_fold(first.clone(), |best, x| {
                    let is_less = self.sub(x, &best)?.sign()?.is_lt();
                    Ok(if is_less == (name == "min") { x.clone() } else { best })
                })
            }
            _ => self.unknown(name, arguments),
        }
    }

    /// The hyperbolic function of that name, unless `is_circular`.
    fn circular(&mut self, name: &str, x: &Value, is_circular: bool) -> Result<Value> {
        let turn = if is_circular { Value::i() } else { 1.into() };
        let rising = self.exp(&x.times(&turn))?;
        let falling = rising.reciprocal()?;
        let cos = self.add(&rising, &falling)?.times(&Value::ratio(1, 2));
        let sin = self.sub(&rising, &falling)?.times(&turn.plus(&turn).reciprocal()?);
        match name {
            "sin" => Ok(sin),
            "cos" => Ok(cos),
            "tan" => self.div(&sin, &cos),
            "cot" => self.div(&cos, &sin),
            "sec" => cos.reciprocal(),
            _ => sin.reciprocal(),
        }
    }

    fn inverse_circular(&mut self, name: &str, x: &Value) -> Result<Value> {
        self.spend(2 * FUNCTION_STEPS)?;
        let (x, one) = (x.real()?, Float::from(1));
        if name == "arctan" {
            return Ok(x.atan().into());
        }
        let cos_squared = &one - &(&x * &x);
        if cos_squared.is_negative() {
            return Err(Stop::Undefined);
        }
        let arcsin = (&x / &(&one + &cos_squared.sqrt())).atan().doubled(1);
        let right_angle = Value::pi().real()?.doubled(-1);
        Ok(if name == "arcsin" { arcsin } else { &right_angle - &arcsin }.into())
    }

    fn inverse_hyperbolic(&mut self, name: &str, x: &Value) -> Result<Value> {
        let (one, half) = (Value::from(1), Value::ratio(1, 2));
        if name == "arctanh" {
            let (top, bottom) = (self.add(&one, x)?, self.sub(&one, x)?);
            let ratio = self.div(&top, &bottom)?;
            return Ok(self.ln(&ratio)?.times(&half));
        }
        let square = self.mul(x, x)?;
        let radicand = self.add(&square, &if name == "arcsinh" { one } else { one.negated() })?;
        let root = self.power(&radicand, &half)?;
        let sum = self.add(x, &root)?;
        self.ln(&sum)
    }

    /// `x (x - step) (x - 2 step) …`, with `count` factors.
    fn falling(&mut self, x: &Value, step: i64, mut count: BigInt) -> Result<Value> {
        let (mut product, mut factor) = (Value::from(1), x.clone());
        while count.is_positive() {
            product = self.mul(&product, &factor)?;
            factor = self.sub(&factor, &step.into())?;
            count -= 1;
        }
        Ok(product)
    }

    /// Between whole and half numbers only the recurrence is kept, which is enough to see that
    /// `(x+1)!` is `(x+1) x!`.
    fn factorial(&mut self, x: &Value) -> Result<Value> {
        let whole = x.floor()?;
        if whole < (-1).into() {
            return Err(Stop::Undefined);
        }
        let part = self.sub(x, &whole.clone().into())?;
        let start = if part.is_zero() {
            1.into()
        } else if self.equal(&part, &Value::ratio(1, 2))? {
            Value::pi().real()?.sqrt().doubled(-1).into()
        } else {
            self.unknown("!", std::slice::from_ref(&part))?
        };
        if whole.is_negative() {
            return self.div(&start, &part);
        }
        let product =
            self.falling(&x.integer().map_or_else(|| x.clone(), Value::from), 1, whole)?;
        self.mul(&start, &product)
    }

    fn double_factorial(&mut self, x: &Value) -> Result<Value> {
        let whole = x.integer().filter(|whole| *whole >= (-1).into()).ok_or(Stop::Undefined)?;
        self.falling(x, 2, (whole + 1) / 2)
    }

    fn binomial(&mut self, n: &Value, k: &Value) -> Result<Value> {
        let rest = self.sub(n, k)?;
        let counts = [k.integer(), rest.integer()].into_iter().flatten();
        let Some(count) = counts.filter(|count| !count.is_negative()).min() else {
            let (n, k, rest) = (self.factorial(n)?, self.factorial(k)?, self.factorial(&rest)?);
            return self.div(&n, &k.times(&rest));
        };
        if k.integer().is_some_and(|k| k.is_negative()) {
            return Ok(0.into());
        }
        let top = self.falling(n, 1, count.clone())?;
        let bottom = self.factorial(&count.into())?;
        match (&top, bottom.integer()) {
            (Value::Exact(top), Some(bottom)) if top.is_integer() && !bottom.is_zero() => {
                Ok((top.numer() / bottom).into())
            }
            _ => self.div(&top, &bottom),
        }
    }

    /// Stands in for a function such as `f`: one that no simple expression equals, and that
    /// differs for each name.
    fn unknown(&mut self, name: &str, arguments: &[Value]) -> Result<Value> {
        let weight = |index| Value::from(Float::from(seeded(name, index)).doubled(-39));
        let mut result = weight(0);
        for (index, argument) in arguments.iter().enumerate() {
            let shifted = self.add(argument, &weight(2 * index + 1))?;
            let square = self.mul(&shifted, &shifted)?;
            let bend = self.div(&result, &square.plus(&weight(2 * index + 2)))?;
            result = self.add(&bend, &argument.times(&result))?;
        }
        Ok(result)
    }
}
