//! What an answer says, without its spelling.

use std::collections::BTreeSet;

use num_rational::BigRational;

use crate::unit::integer;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expr {
    Number(BigRational),
    /// A positive decimal that stands for every number that rounds to it.
    Rounded {
        value: BigRational,
        /// Half a unit of its last place.
        margin: BigRational,
    },
    /// A variable, or one of `π`, `e` and `i`.
    Symbol(String),
    Sum(Vec<Expr>),
    Product(Vec<Expr>),
    Power(Box<Expr>, Box<Expr>),
    Call(String, Vec<Expr>),
    Series(Box<Series>),
    Infinity {
        is_negative: bool,
    },
    /// An amount with its unit or its base.
    Measure(Box<Expr>, String),
    /// An answer in words, in lower case and without spaces.
    Words(String),
    /// A tuple, an interval or a ratio: its opening mark, items and closing mark.
    Ordered(char, Vec<Expr>, char),
    /// Rows of equal length.
    Matrix(Vec<Vec<Expr>>),
    /// A set or a bare list.
    Unordered {
        items: Vec<Expr>,
        joined_by_or: bool,
    },
    /// Sides, and between them one of `= ≠ < ≤ > ≥ ∈` each.
    Relation(Vec<Expr>, Vec<char>),
    /// `∪`, `∩` or `∖`.
    SetOperation(Box<Expr>, char, Box<Expr>),
    Reals,
}

/// A finite `\sum` or `\prod`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Series {
    pub(crate) is_product: bool,
    pub(crate) index: String,
    pub(crate) first: Expr,
    pub(crate) last: Expr,
    pub(crate) term: Expr,
}

impl Expr {
    pub(crate) fn whole(value: i64) -> Self {
        Self::Number(integer(value))
    }

    pub(crate) fn negated(self) -> Self {
        match self {
            Self::Number(number) => Self::Number(-number),
            Self::Infinity { is_negative } => Self::Infinity { is_negative: !is_negative },
            Self::Product(mut factors) => {
                factors.push(Self::whole(-1));
                Self::Product(factors)
            }
            other => Self::Product(vec![Self::whole(-1), other]),
        }
    }

    pub(crate) fn power(self, exponent: Self) -> Self {
        Self::Power(Box::new(self), Box::new(exponent))
    }

    pub(crate) fn reciprocal(self) -> Self {
        self.power(Self::whole(-1))
    }

    pub(crate) fn minus(&self, other: &Self) -> Self {
        Self::Sum(vec![self.clone(), other.clone().negated()])
    }

    /// The name, if this is a variable.
    pub(crate) fn variable(&self) -> Option<&str> {
        match self {
            Self::Symbol(name) if !["π", "e", "i"].contains(&name.as_str()) => Some(name),
            _ => None,
        }
    }

    /// Whether this can be given a value: `x`, `f(0)`, `(x, y)` or `\text{area}`, but not `\ln 2`.
    pub(crate) fn is_name(&self) -> bool {
        match self {
            Self::Ordered('(', items, ')') => items.iter().all(Self::is_name),
            Self::Call(name, _) => {
                !name.starts_with('!')
                    && name.chars().take_while(char::is_ascii_lowercase).count() < 2
            }
            Self::Words(_) => true,
            _ => self.variable().is_some(),
        }
    }

    pub(crate) fn variables(&self) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        self.visit(&mut |expr| names.extend(expr.variable()));
        names
    }

    pub(crate) fn contains(&self, is_wanted: impl Fn(&Self) -> bool) -> bool {
        let mut found = false;
        self.visit(&mut |expr| found |= is_wanted(expr));
        found
    }

    fn visit<'a>(&'a self, visitor: &mut dyn FnMut(&'a Self)) {
        visitor(self);
        self.parts().into_iter().for_each(|part| part.visit(visitor));
    }

    pub(crate) fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Sum(items)
            | Self::Product(items)
            | Self::Call(_, items)
            | Self::Ordered(_, items, _)
            | Self::Unordered { items, .. }
            | Self::Relation(items, _) => items.iter().collect(),
            Self::Power(a, b) | Self::SetOperation(a, _, b) => vec![a, b],
            Self::Series(series) => vec![&series.first, &series.last, &series.term],
            Self::Measure(amount, _) => vec![amount],
            Self::Matrix(rows) => rows.iter().flatten().collect(),
            Self::Number(_)
            | Self::Rounded { .. }
            | Self::Symbol(_)
            | Self::Infinity { .. }
            | Self::Words(_)
            | Self::Reals => Vec::new(),
        }
    }
}
