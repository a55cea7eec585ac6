//! The grammar of a value, on text without markup:
//!
//! ```text
//! value   = [sign] power ["/" [sign] power]
//! power   = atom ["^" exponent] ["*" "10^" exponent]
//! atom    = literal [fraction] | "\frac" argument argument | "{" value "}" | "(" value ")"
//! literal = digits with thousands commas, a decimal part and an `e` exponent
//! ```

use std::sync::LazyLock;

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::Zero;
use regex::Regex;

use super::MAX_ANSWER_BYTES;
use crate::pattern;
use crate::unit::integer;

const MAX_DEPTH: u32 = 8;
const MAX_POWER_BITS: u64 = 4096;

static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^([1-9][0-9]{0,2}(?:,[0-9]{3})+(?-u:\b)|[0-9]*)(?:\.([0-9]+))?(?:[eE]([-+]?[0-9]+))?")
});
/// What makes a mixed number of a whole one: `1 1/2` or `1\frac{1}{2}`.
static FRACTION_PART: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?: +([0-9]{1,9})/([0-9]{1,9})(?-u:\b)| *\\frac *\{([0-9]+)\} *\{([0-9]+)\}| *\\frac *([0-9])([0-9]))",
    )
});

type Read<'a> = Option<(BigRational, &'a str)>;

/// The value at the start of `text`, and what follows it.
pub(super) fn read(text: &str) -> Read<'_> {
    value(text, 0)
}

fn value(text: &str, depth: u32) -> Read<'_> {
    let (numerator, rest) = signed(text, depth, power)?;
    // In `5 km/h` and `5/day` the slash belongs to the unit.
    match after(rest, "/").filter(|rest| !rest.trim_start().starts_with(char::is_alphabetic)) {
        Some(rest) => {
            let (denominator, rest) = signed(rest, depth, power)?;
            Some((divide(numerator, denominator)?, rest))
        }
        None => Some((numerator, rest)),
    }
}

fn signed(text: &str, depth: u32, unsigned: fn(&str, u32) -> Read<'_>) -> Read<'_> {
    let text = after(text, "$").unwrap_or(text);
    let negative = after(text, "-");
    let text = negative.or_else(|| after(text, "+")).unwrap_or(text);
    let text = text.trim_start().trim_start_matches(['$', '€', '£', '¥', '₹']);
    let (value, rest) = unsigned(text, depth)?;
    Some((if negative.is_some() { -value } else { value }, rest))
}

fn power(text: &str, depth: u32) -> Read<'_> {
    let (mut value, mut rest) = atom(text, depth)?;
    if let Some(exponent) = after(rest, "^") {
        (value, rest) = raise(value, exponent, depth)?;
    }
    if let Some(exponent) = ["*", "10", "^"].into_iter().try_fold(rest, after) {
        let (factor, rest) = raise(integer(10), exponent, depth)?;
        return Some((value * factor, rest));
    }
    Some((value, rest))
}

fn raise(base: BigRational, text: &str, depth: u32) -> Read<'_> {
    let (exponent, rest) = signed(text, depth, atom)?;
    if !exponent.is_integer() || after(rest, "^").is_some() {
        return None;
    }
    Some((bounded_power(base, i32::try_from(exponent.numer()).ok()?)?, rest))
}

fn bounded_power(base: BigRational, exponent: i32) -> Option<BigRational> {
    let bits = base.numer().bits().max(base.denom().bits()) * u64::from(exponent.unsigned_abs());
    let undefined = base.is_zero() && exponent <= 0;
    (bits <= MAX_POWER_BITS && !undefined).then(|| base.pow(exponent))
}

fn atom(text: &str, depth: u32) -> Read<'_> {
    if depth > MAX_DEPTH {
        return None;
    }
    if let Some(rest) = after(text, r"\frac") {
        let (numerator, rest) = argument(rest, depth)?;
        let (denominator, rest) = argument(rest, depth)?;
        return Some((divide(numerator, denominator)?, rest));
    }
    for (open, close) in [("{", "}"), ("(", ")")] {
        if let Some(inside) = after(text, open) {
            let (value, rest) = value(inside, depth + 1)?;
            return Some((value, after(rest, close)?));
        }
    }
    literal(text.trim_start())
}

/// Without braces a LaTeX argument is one character: `\frac12` is a half.
fn argument(text: &str, depth: u32) -> Read<'_> {
    let text = text.trim_start();
    match text.chars().next()? {
        '{' => atom(text, depth),
        digit => Some((integer(digit.to_digit(10)?.into()), &text[1..])),
    }
}

fn literal(text: &str) -> Read<'_> {
    let parts = LITERAL.captures(text).filter(|parts| parts[0].len() <= MAX_ANSWER_BYTES)?;
    let rest = &text[parts[0].len()..];
    let decimals = parts.get(2).map_or("", |decimals| decimals.as_str());
    let digits: BigInt = (parts[1].replace(',', "") + decimals).parse().ok()?;
    let exponent: i32 = parts.get(3).map_or(Ok(0), |exponent| exponent.as_str().parse()).ok()?;
    let shift = exponent.checked_sub(i32::try_from(decimals.len()).ok()?)?;
    let value = BigRational::from_integer(digits) * bounded_power(integer(10), shift)?;

    if parts[0].len() == parts[1].len()
        && let Some(fraction) = FRACTION_PART.captures(rest)
    {
        let (written, [numerator, denominator]) = fraction.extract();
        let fraction = divide(numerator.parse().ok()?, denominator.parse().ok()?)?;
        return (fraction < integer(1)).then(|| (value + fraction, &rest[written.len()..]));
    }
    Some((value, rest))
}

fn after<'a>(text: &'a str, token: &str) -> Option<&'a str> {
    text.trim_start_matches(' ').strip_prefix(token)
}

fn divide(numerator: BigRational, denominator: BigRational) -> Option<BigRational> {
    (!denominator.is_zero()).then(|| numerator / denominator)
}
