//! The grammar of arithmetic:
//!
//! ```text
//! sum     = product {("+" | "-" | "±") product}
//! product = signed {("*" | "/") signed | power}
//! signed  = ("+" | "-" | "±" | currency) signed | power
//! power   = atom {"!" | "^" exponent}
//! ```

use num_bigint::BigInt;
use num_rational::BigRational;

use super::Token::{Command, Letter, Mark, Number, Word};
use super::structure::{Parser, single_or};
use super::vocabulary::{MATRIX_OPEN, SET_OPEN, is_function, is_in};
use super::{Expr, Series};
use crate::unit::DEGREE;
use crate::{Result, Stop};

/// Letters that are functions before any parenthesis. Others multiply, as in `n(n+1)`, unless
/// the parenthesis holds one token or a comma.
const FUNCTION_LETTERS: &str = "f g O Θ Ω Γ";
/// Reducing a decimal to lowest terms takes time that is quadratic in this.
const MAX_DECIMALS: usize = 1000;

impl Parser<'_> {
    pub(super) fn sum(&mut self) -> Result<Expr> {
        let mut terms = vec![self.product()?];
        while let Some(is_negative) = self.sign() {
            let term = self.product()?;
            if is_negative && matches!(term, Expr::Unordered { .. }) {
                let left = Box::new(single_or(terms, Expr::Sum));
                return Ok(Expr::SetOperation(left, '∖', Box::new(term)));
            }
            terms.push(if is_negative { term.negated() } else { term });
        }
        Ok(single_or(terms, Expr::Sum))
    }

    /// Takes a sign and says whether it is a minus.
    fn sign(&mut self) -> Option<bool> {
        let sign = self.eat_any("+-±∓")?;
        let has_both = matches!(sign, '±' | '∓');
        self.saw_both_signs |= has_both;
        Some(matches!(sign, '-' | '∓') != (has_both && self.is_second_reading))
    }

    fn product(&mut self) -> Result<Expr> {
        let mut factors = vec![self.signed()?];
        loop {
            // In `5/day` the slash belongs to the unit.
            let is_rate = matches!(self.rest, [Mark('/'), Word(_), ..]);
            factors.push(if self.eat('*') {
                self.signed()?
            } else if !is_rate && self.eat('/') {
                self.signed()?.reciprocal()
            } else if self.starts_factor(factors.last()) {
                self.power()?
            } else {
                return Ok(single_or(factors, Expr::Product));
            });
        }
    }

    /// Whether what comes next multiplies `previous` without a sign.
    fn starts_factor(&self, previous: Option<&Expr>) -> bool {
        match self.rest.first() {
            Some(Letter(_) | Command(_) | Mark('(' | '[' | '{' | '⌊' | '⌈' | MATRIX_OPEN)) => {
                true
            }
            Some(Mark('|')) => !self.is_between_bars,
            // `n 2^n` is a product, but `1 2` and `A4` are not.
            Some(Number(_)) => match previous {
                Some(Expr::Number(_) | Expr::Rounded { .. }) => false,
                Some(Expr::Symbol(_)) => self.rest.get(1) == Some(&Mark('^')),
                _ => true,
            },
            _ => false,
        }
    }

    fn signed(&mut self) -> Result<Expr> {
        self.currency = self.eat_any("$€£¥₹").or(self.currency);
        match self.sign() {
            Some(true) => self.nested(Self::signed).map(Expr::negated),
            Some(false) => self.nested(Self::signed),
            None => self.power(),
        }
    }

    fn power(&mut self) -> Result<Expr> {
        let base = match self.mixed_number() {
            Some(mixed) => mixed,
            None => self.nested(Self::atom)?,
        };
        self.suffixes(base)
    }

    fn suffixes(&mut self, base: Expr) -> Result<Expr> {
        let extended = if self.eat('!') {
            Expr::Call(if self.eat('!') { "!!" } else { "!" }.to_owned(), vec![base])
        } else if self.eat('^') {
            match (base, self.nested(Self::exponent)?) {
                // A tuple already equals both its row and its column.
                (vector @ Expr::Ordered('(', ..), Expr::Symbol(name)) if name == "T" => vector,
                (base, exponent) => base.power(exponent),
            }
        } else {
            return Ok(base);
        };
        self.nested(|parser| parser.suffixes(extended))
    }

    fn exponent(&mut self) -> Result<Expr> {
        if let Some(is_negative) = self.sign() {
            let size = self.nested(Self::exponent)?;
            return Ok(if is_negative { size.negated() } else { size });
        }
        let exponent = self.argument()?;
        Ok(if self.eat('^') { exponent.power(self.nested(Self::exponent)?) } else { exponent })
    }

    /// Reads the argument of a command or a superscript. A letter there is no call: `e^x(x)`.
    fn argument(&mut self) -> Result<Expr> {
        let [Letter(name), rest @ ..] = self.rest else { return self.nested(Self::atom) };
        self.rest = rest;
        Ok(Expr::Symbol(name.clone()))
    }

    /// `1\frac{1}{2}` or `1 1/2`.
    fn mixed_number(&mut self) -> Option<Expr> {
        let (whole, top, bottom, rest) = match self.rest {
            [Number(whole), Number(top), Mark('/'), Number(bottom), rest @ ..] => {
                (whole, top, bottom, rest)
            }
            [Number(whole), Command(name), Number(top), Number(bottom), rest @ ..]
            | [
                Number(whole),
                Command(name),
                Mark('{'),
                Number(top),
                Mark('}'),
                Mark('{'),
                Number(bottom),
                Mark('}'),
                rest @ ..,
            ] if name == "frac" => (whole, top, bottom, rest),
            _ => return None,
        };
        let [whole, top, bottom] = [whole, top, bottom].map(|digits| digits.parse::<u64>().ok());
        let (whole, top, bottom) = (BigInt::from(whole?), top?, bottom?);
        (top < bottom).then(|| {
            self.rest = rest;
            Expr::Number(BigRational::new(whole * bottom + top, bottom.into()))
        })
    }

    fn atom(&mut self) -> Result<Expr> {
        match self.next()? {
            Number(written) => literal(written, self.rounded_digits),
            Letter(name) => self.symbol(name.clone()),
            Command(name) => self.command(name),
            Mark('{') => self.group(),
            Mark(open @ ('(' | '[' | '⟨')) => {
                let (items, close) = self.items(")]⟩")?;
                let is_pair = matches!((open, close), ('(', ')') | ('[', ']'));
                let ordered = |items| Expr::Ordered(*open, items, close);
                if let Some(rows) = rows_of(&items).filter(|_| (*open, close) == ('[', ']')) {
                    return Ok(Expr::Matrix(rows));
                }
                Ok(if is_pair { single_or(items, ordered) } else { ordered(items) })
            }
            Mark('|') => self.enclosed("abs", '|'),
            Mark('⌊') => self.enclosed("floor", '⌋'),
            Mark('⌈') => self.enclosed("ceil", '⌉'),
            Mark(SET_OPEN) => self.set(),
            Mark(MATRIX_OPEN) => self.matrix(),
            Mark('∞') => Ok(Expr::Infinity { is_negative: false }),
            Mark('∅') => Ok(Expr::Unordered { items: Vec::new(), joined_by_or: false }),
            Mark('ℝ') => Ok(Expr::Reals),
            _ => Err(Stop::Undefined),
        }
    }

    /// Reads a group after its opening brace. With commas it is a set, as ASCII writes one. `⫶` is
    /// `\choose` and `⁄` is `\over`.
    fn group(&mut self) -> Result<Expr> {
        let (items, close) = self.items("}⫶⁄")?;
        if close == '}' {
            return Ok(single_or(items, |items| Expr::Unordered { items, joined_by_or: false }));
        }
        let (bottom, _) = self.items("}")?;
        if close == '⁄' {
            let ([top], [bottom]) = (&items[..], &bottom[..]) else { return Err(Stop::Undefined) };
            return Ok(Expr::Product(vec![top.clone(), bottom.clone().reciprocal()]));
        }
        Ok(Expr::Call("binom".to_owned(), [items, bottom].concat()))
    }

    fn enclosed(&mut self, function: &str, close: char) -> Result<Expr> {
        let outer = std::mem::replace(&mut self.is_between_bars, close == '|');
        let inside = self.sum()?;
        self.is_between_bars = outer;
        self.expect(close).map(|()| Expr::Call(function.to_owned(), vec![inside]))
    }

    fn symbol(&mut self, mut name: String) -> Result<Expr> {
        if let [Mark('^'), Number(_), Mark('('), ..]
        | [Mark('^'), Mark('{'), Number(_), Mark('}'), Mark('('), ..] = self.rest
            && name == "Γ"
        {
            return self.function(&name);
        }
        if self.eat('_') {
            let index = match self.rest {
                [Word(word), rest @ ..]
                | [Mark('{'), Command(word) | Word(word), Mark('}'), rest @ ..] => {
                    self.rest = rest;
                    Expr::Words(word.clone())
                }
                _ => self.argument()?,
            };
            // As a call, `a_{n+1}` equals `a_{1+n}`.
            match index {
                Expr::Number(index) => name += &format!("_{index}"),
                Expr::Symbol(index) | Expr::Words(index) => name += &format!("_{index}"),
                index => return Ok(Expr::Call(name + "_", vec![index])),
            }
        }
        while self.eat('\'') {
            name.push('\'');
        }
        let symbol = Expr::Symbol(name.clone());
        // SymPy prints `f{\left(x\right)}`.
        let is_braced = matches!(self.rest, [Mark('{'), Mark('('), ..]);
        let is_call = match &self.rest[usize::from(is_braced)..] {
            _ if symbol.variable().is_none() => false,
            [Mark('('), Letter(_) | Number(_), Mark(')' | ','), ..] => true,
            [Mark('('), ..] => is_in(FUNCTION_LETTERS, &name) || name.ends_with('\''),
            _ => false,
        };
        if !is_call {
            return Ok(symbol);
        }
        self.rest = &self.rest[usize::from(is_braced) + 1..];
        let (arguments, _) = self.items(")")?;
        if is_braced {
            self.expect('}')?;
        }
        Ok(Expr::Call(name, arguments))
    }

    fn command(&mut self, name: &str) -> Result<Expr> {
        match name {
            "frac" => Ok(Expr::Product(vec![self.argument()?, self.argument()?.reciprocal()])),
            "binom" => Ok(Expr::Call(name.to_owned(), vec![self.argument()?, self.argument()?])),
            "sqrt" | "cbrt" => {
                let degree = if self.eat('[') {
                    single_or(self.items("]")?.0, |items| Expr::Ordered('[', items, ']'))
                } else {
                    Expr::whole(if name == "sqrt" { 2 } else { 3 })
                };
                Ok(self.argument()?.power(degree.reciprocal()))
            }
            "begin cases" => self.system(),
            "sum" | "prod" => self.series(name == "prod"),
            _ if is_function(name) => self.function(name),
            _ => Err(Stop::Undefined),
        }
    }

    fn function(&mut self, name: &str) -> Result<Expr> {
        let base = if name == "log" && self.eat('_') { Some(self.argument()?) } else { None };
        let power = if self.eat('^') { Some(self.exponent()?) } else { None };
        let mut arguments = if self.eat('(') {
            self.items(")")?.0
        } else if self.eat(SET_OPEN) {
            self.items("⦄")?.0
        } else if let [Mark('{'), ..] = self.rest {
            match self.argument()? {
                Expr::Ordered('(', items, ')') => items,
                argument => vec![argument],
            }
        } else {
            vec![self.bare_argument()?]
        };
        arguments.extend(base);
        Ok(match power {
            Some(power) if power == Expr::whole(-1) => Expr::Call(format!("arc{name}"), arguments),
            Some(power) => Expr::Call(name.to_owned(), arguments).power(power),
            None => Expr::Call(name.to_owned(), arguments),
        })
    }

    /// `\sin 2x \cos x` applies the sine to `2x`.
    fn bare_argument(&mut self) -> Result<Expr> {
        let mut factors = vec![self.signed()?];
        while let [Letter(_), ..] = self.rest {
            factors.push(self.power()?);
        }
        let argument = single_or(factors, Expr::Product);
        Ok(if self.eat('°') {
            Expr::Measure(Box::new(argument), DEGREE.to_owned())
        } else {
            argument
        })
    }

    fn series(&mut self, is_product: bool) -> Result<Expr> {
        let [Mark('_'), Mark('{'), Letter(index), Mark('='), rest @ ..] = self.rest else {
            return Err(Stop::Undefined);
        };
        self.rest = rest;
        let first = self.sum()?;
        self.expect('}')?;
        self.expect('^')?;
        let (last, term) = (self.argument()?, self.product()?);
        Ok(Expr::Series(Box::new(Series { is_product, index: index.clone(), first, last, term })))
    }
}

/// The rows of `[[1, 2], [3, 4]]`, as programs write a matrix.
fn rows_of(items: &[Expr]) -> Option<Vec<Vec<Expr>>> {
    let [Expr::Ordered('[', first, ']'), _, ..] = items else { return None };
    let row = |item: &Expr| match item {
        Expr::Ordered('[', row, ']') if row.len() == first.len() => Some(row.clone()),
        _ => None,
    };
    items.iter().map(row).collect()
}

fn literal(written: &str, rounded_digits: Option<usize>) -> Result<Expr> {
    let integer = |digits: &str| digits.parse::<BigInt>().map_err(|_| Stop::Undefined);
    if let Some((mantissa, exponent)) = written.split_once(['e', 'E']) {
        let scale = Expr::whole(10).power(Expr::Number(integer(exponent)?.into()));
        return Ok(Expr::Product(vec![literal(mantissa, rounded_digits)?, scale]));
    }
    let Some((whole, decimals)) = written.split_once('.') else {
        return Ok(Expr::Number(integer(written)?.into()));
    };
    if written.len() > MAX_DECIMALS {
        return Err(Stop::OverBudget);
    }
    let (decimals, period) = decimals.split_once('r').unwrap_or((decimals, ""));
    let ten_to = |digits: &str| BigInt::from(10).pow(digits.len() as u32);
    let mut value = BigRational::from(integer(&format!("0{whole}{decimals}"))?);
    if !period.is_empty() {
        value += BigRational::new(integer(period)?, ten_to(period) - 1);
    }
    let digits = format!("{whole}{decimals}").trim_start_matches('0').len();
    let value = value / ten_to(decimals);
    // Data sets write whole numbers as `60.0`.
    if rounded_digits.is_some_and(|least| digits >= least)
        && period.is_empty()
        && !value.is_integer()
    {
        return Ok(Expr::Rounded {
            value,
            margin: BigRational::new(1.into(), 2 * ten_to(decimals)),
        });
    }
    Ok(Expr::Number(value))
}
