//! Plain numbers in running text, for responses that have no box.

mod markup;
mod prose;
mod value;

use std::fmt;
use std::sync::LazyLock;

use num_rational::BigRational;
use regex::Regex;

use crate::pattern;
use crate::unit::{self, DOLLAR, PERCENT};

/// Longer text is not read as a number. With the limits on depth and on powers, this bounds
/// the work for any answer.
const MAX_ANSWER_BYTES: usize = 1000;

static NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\\?\p{L}+(?: \p{L}+)?(?:_\{?\w+\}?)?(?:\([\w ,.-]+\))?$"));
static ARITHMETIC: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[-+*/^(){}0-9.!$ ]|,[0-9]{3}|\\frac)+$"));

/// An exact rational number, with the unit and the name (`x = 5`) that were written beside it.
#[derive(Clone, Debug)]
pub struct Number {
    value: BigRational,
    unit: Option<String>,
    name: Option<String>,
    written: String,
}

impl Number {
    /// Reads text that is one number and nothing else. Sums and products are not numbers.
    pub fn parse(text: &str) -> Option<Self> {
        if text.len() > MAX_ANSWER_BYTES {
            return None;
        }
        let text = markup::strip(text);
        let mut sides = text.trim().trim_end_matches('.').split('=').map(str::trim);
        let answer = sides.next_back()?;
        let mut name = None;
        for (index, side) in sides.enumerate() {
            if index == 0 && NAME.is_match(side) {
                name = Some(side.replace(['{', '}'], ""));
            } else if !ARITHMETIC.is_match(side) {
                return None;
            }
        }
        let (value, rest) = value::read(answer)?;
        let (value, rest) = unit::scale(value, rest);
        let unit = unit::parse(rest)?.or_else(|| answer.contains('$').then(|| DOLLAR.to_owned()));
        Some(Self { value, unit, name, written: answer.to_owned() })
    }

    /// The last number in running text. There is none if the last digits belong to something
    /// else, such as `\sqrt{2}` or `3x`.
    pub fn last_in(text: &str) -> Option<Self> {
        prose::last_number(text)
    }

    pub(crate) fn written(&self) -> &str {
        &self.written
    }

    /// Whether both give the same answer. A unit or a name may be left out but not changed, and
    /// `25%` is both `25` and `0.25`.
    pub fn matches(&self, other: &Self) -> bool {
        let agree = |a: &Option<String>, b: &Option<String>| a.is_none() || b.is_none() || a == b;
        let is_share_of = |percent: &Self, plain: &Self| {
            percent.unit.as_deref() == Some(PERCENT)
                && plain.unit.is_none()
                && percent.value == &plain.value * BigRational::from_integer(100.into())
        };
        agree(&self.name, &other.name)
            && agree(&self.unit, &other.unit)
            && (self.value == other.value || is_share_of(self, other) || is_share_of(other, self))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.value)?;
        self.unit.iter().try_for_each(|unit| write!(formatter, " {unit}"))
    }
}
