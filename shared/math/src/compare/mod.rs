//! Whether two trees give the same answer. Every rule is symmetric.

mod region;
mod relation;

use std::collections::BTreeMap;

use crate::arithmetic::{Evaluator, POINTS, USUAL_POINTS, Value};
use crate::syntax::Expr;
use crate::unit::{DEGREE, PERCENT};
use crate::{Result, Stop};

pub(crate) use relation::assignment;

/// A factor before a larger matrix or tuple is not multiplied in.
const MAX_SCALED_ENTRIES: usize = 36;

impl Evaluator {
    pub(crate) fn same(&mut self, a: &Expr, b: &Expr) -> Result<bool> {
        self.spend(1)?;
        Ok(a == b || self.same_shape(a, b)? || self.same_region(a, b)?)
    }

    fn same_shape(&mut self, a: &Expr, b: &Expr) -> Result<bool> {
        use Expr::{Measure, Ordered, Relation, SetOperation, Unordered};
        match (a, b) {
            (Relation(..), Relation(..)) => self.same_relation(a, b),
            (Unordered { items: a, .. }, Unordered { items: b, .. }) => {
                match (parts_by_name(a), parts_by_name(b)) {
                    (Some(sorted), None) if b.iter().all(is_bare) => self.same_parts(a, &sorted, b),
                    (None, Some(sorted)) if a.iter().all(is_bare) => self.same_parts(b, &sorted, a),
                    _ => self.pair_off(a, b, Self::same),
                }
            }
            (Unordered { items, joined_by_or }, other)
            | (other, Unordered { items, joined_by_or }) => {
                // `\frac12 or 0.5` is one answer in two forms.
                let mut forms = items.iter();
                Ok(self.list_matches(items, other)?
                    || forms.try_fold(*joined_by_or, |all, it| Ok(all && self.same(it, other)?))?)
            }
            (relation @ Relation(..), other) | (other, relation @ Relation(..)) => {
                match assignment(relation) {
                    Some((_, value)) => self.same(value, other),
                    None => self.restates(relation, other),
                }
            }
            (Measure(a, a_unit), Measure(b, b_unit)) => Ok(a_unit == b_unit && self.same(a, b)?),
            (measure @ Measure(amount, unit), other) | (other, measure @ Measure(amount, unit)) => {
                let is_radians =
                    || other.contains(|part| matches!(part, Expr::Symbol(it) if it == "π"));
                let has_a_value = unit == PERCENT || unit == DEGREE && is_radians();
                Ok(self.same(amount, other)? || has_a_value && self.same_value(measure, other)?)
            }
            (Ordered(a_open, a, a_close), Ordered(b_open, b, b_close)) => {
                // Brackets matter to an interval, but not to a vector.
                let is_vector =
                    |open| open != ':' && (a.len() > 2 || [*a_open, *b_open].contains(&'⟨'));
                let alike = (a_open, a_close) == (b_open, b_close)
                    || is_vector(*a_open) && is_vector(*b_open);
                Ok(alike && self.same_in_order(a, b)?)
            }
            (Ordered(':', terms, _), other) | (other, Ordered(':', terms, _)) => match &terms[..] {
                [top, bottom] => {
                    let fraction = Expr::Product(vec![top.clone(), bottom.clone().reciprocal()]);
                    self.same_value(&fraction, other)
                }
                _ => Ok(false),
            },
            (SetOperation(a, '∪', b), SetOperation(c, '∪', d)) => {
                Ok(self.same(a, c)? && self.same(b, d)? || self.same(a, d)? && self.same(b, c)?)
            }
            _ if let Some(a) = scaled_tuple(a) => self.same(&a, b),
            _ if let Some(b) = scaled_tuple(b) => self.same(a, &b),
            _ => match (matrix(a), matrix(b), a, b) {
                (Some((a_width, a)), Some((b_width, b)), ..) => {
                    Ok(a_width == b_width && self.same_in_order(&a, &b)?)
                }
                (Some((width, entries)), _, _, Ordered('(' | '⟨', items, ')' | '⟩'))
                | (_, Some((width, entries)), Ordered('(' | '⟨', items, ')' | '⟩'), _) => {
                    Ok((width == 1 || width == entries.len())
                        && self.same_in_order(&entries, items)?)
                }
                _ => self.same_value(a, b),
            },
        }
    }

    /// A list against something that is not one.
    fn list_matches(&mut self, items: &[Expr], other: &Expr) -> Result<bool> {
        match (items, other) {
            ([item], _) => self.same(item, other),
            // `x = 1, y = 2` is the point `(1, 2)`, but `x = 1, x = 2` is not.
            (_, Expr::Ordered('(', coordinates, ')')) => by_name(items, |name| name)
                .map_or(Ok(false), |it| self.same_in_order(&it, coordinates)),
            _ => match assignment(other) {
                Some((name, Expr::Unordered { items: values, .. })) => {
                    self.pair_off(items, values, |this, item, value| {
                        let is_renamed = assignment(item).is_some_and(|(own, _)| own != name);
                        Ok(!is_renamed && this.same(item, value)?)
                    })
                }
                Some((Expr::Ordered(_, names, _), Expr::Ordered('(', values, ')')))
                    if names.len() == values.len() && !items.iter().any(is_bare) =>
                {
                    let named = names.iter().zip(values).map(|(name, value)| {
                        Expr::Relation(vec![name.clone(), value.clone()], vec!['='])
                    });
                    self.pair_off(items, &Vec::from_iter(named), Self::same)
                }
                Some((_, point @ Expr::Ordered(..))) => self.list_matches(items, point),
                _ => Ok(false),
            },
        }
    }

    /// Parts with names of their own match bare values in the order written, or in that of the names.
    fn same_parts(&mut self, named: &[Expr], sorted: &[Expr], bare: &[Expr]) -> Result<bool> {
        Ok(self.same_in_order(named, bare)? || self.same_in_order(sorted, bare)?)
    }

    pub(crate) fn same_in_order(&mut self, a: &[Expr], b: &[Expr]) -> Result<bool> {
        a.iter()
            .zip(b)
            .try_fold(a.len() == b.len(), |so_far, (a, b)| Ok(so_far && self.same(a, b)?))
    }

    /// Whether each item has a partner of its own on the other side.
    fn pair_off<T>(
        &mut self,
        a: &[T],
        b: &[T],
        matches: impl Fn(&mut Self, &T, &T) -> Result<bool>,
    ) -> Result<bool> {
        if a.len() != b.len() {
            return Ok(false);
        }
        let mut unpaired: Vec<&T> = b.iter().collect();
        'items: for item in a {
            for index in 0..unpaired.len() {
                if matches(self, item, unpaired[index])? {
                    unpaired.remove(index);
                    continue 'items;
                }
            }
            return Ok(false);
        }
        Ok(true)
    }

    fn same_value(&mut self, a: &Expr, b: &Expr) -> Result<bool> {
        for (rounded, other) in [(a, b), (b, a)] {
            if let Some(Expr::Rounded { value, margin }) = rounded_factor(rounded)
                && other.variables().is_empty()
            {
                let (value, margin) = (Value::Exact(value.clone()), Value::Exact(margin.clone()));
                let (whole, other) = (self.value(rounded)?, self.value(other)?);
                let ratio = self.div(&other, &whole)?;
                let unrounded = self.mul(&ratio, &value)?;
                let error = self.sub(&unrounded, &value)?;
                return Ok(self.add(&error, &margin)?.sign()?.is_ge()
                    && self.sub(&error, &margin)?.sign()?.is_lt());
            }
        }
        self.holds_everywhere(a, b, |this| {
            // Both are evaluated first, so that the order of the sides cannot matter.
            match (this.value(a), this.value(b)) {
                (Ok(a), Ok(b)) => this.equal(&a, &b),
                (Err(Stop::Undefined), _) | (_, Err(Stop::Undefined)) => Err(Stop::Undefined),
                _ => Err(Stop::OverBudget),
            }
        })
    }

    /// Whether `test` passes at every point where `a` and `b` are defined, and there is one.
    ///
    /// A failure at a doubtful point is forgiven if the test passed at another, so that
    /// `\sqrt{ab}` equals `\sqrt a \sqrt b`. It is not where one side takes an absolute value
    /// and the other does not: `\ln|x|` is not `\ln x`.
    fn holds_everywhere(
        &mut self,
        a: &Expr,
        b: &Expr,
        mut test: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<bool> {
        let varies = |expr: &Expr| expr.contains(|part| part.variable().is_some());
        let has_abs = |expr: &Expr| {
            expr.contains(|part| matches!(part, Expr::Call(name, _) if name == "abs"))
        };
        let (mut passed, mut passed_surely, mut failed) = (false, false, false);
        let mut overflowed = false;
        for point in 0..if varies(a) || varies(b) { POINTS } else { 1 } {
            let is_in_doubt = passed && failed && !passed_surely;
            if point == USUAL_POINTS && !is_in_doubt {
                break;
            }
            (self.point, self.is_doubtful) = (point, false);
            match test(self) {
                Ok(true) => {
                    passed = true;
                    passed_surely |= !self.is_doubtful;
                }
                Ok(false) if self.is_doubtful && has_abs(a) == has_abs(b) => failed = true,
                Ok(false) => return Ok(false),
                Err(Stop::Undefined) => {}
                // With steps left, it was a value that grew too large at this point.
                Err(Stop::OverBudget) => overflowed = self.spend(0).map(|()| true)?,
            }
        }
        if overflowed && !passed_surely {
            return Err(Stop::OverBudget);
        }
        Ok(passed_surely || passed && !failed)
    }
}

fn is_bare(item: &Expr) -> bool {
    assignment(item).is_none()
}

/// The values of `y = 2, x = 1` in the order of their names, if no two have the same `key`.
fn by_name(items: &[Expr], key: fn(&str) -> &str) -> Option<Vec<Expr>> {
    let named = items.iter().map(|item| match assignment(item)? {
        (Expr::Symbol(name) | Expr::Call(name, _), value) => Some((key(name), value)),
        _ => None,
    });
    let named = named.collect::<Option<BTreeMap<_, _>>>()?;
    (named.len() == items.len()).then(|| named.into_values().cloned().collect())
}

/// As `by_name`, except that `x_1` and `x_2` are roots of one unknown, which have no order.
fn parts_by_name(items: &[Expr]) -> Option<Vec<Expr>> {
    by_name(items, |name| name.split('_').next().unwrap_or(name)).filter(|it| it.len() > 1)
}

/// The decimal of `3.67`, `-3.67`, `3.67\%` or `3.67 \times 10^5`, if it is read as rounded.
fn rounded_factor(expr: &Expr) -> Option<&Expr> {
    let is_scale = |factor: &&Expr| match factor {
        Expr::Power(base, exponent) => **base == Expr::whole(10) && exponent.variables().is_empty(),
        other => matches!(other, Expr::Number(_)),
    };
    match expr {
        Expr::Rounded { .. } => Some(expr),
        Expr::Measure(amount, _) => rounded_factor(amount),
        Expr::Product(factors) => {
            match Vec::from_iter(factors.iter().filter(|it| !is_scale(it)))[..] {
                [factor] => rounded_factor(factor),
                _ => None,
            }
        }
        _ => None,
    }
}

/// `2(1, 3)` as `(2, 6)`.
fn scaled_tuple(expr: &Expr) -> Option<Expr> {
    let Expr::Product(factors) = expr else { return None };
    let (tuples, scale): (Vec<_>, Vec<_>) =
        factors.iter().partition(|factor| matches!(factor, Expr::Ordered(..)));
    let [Expr::Ordered(open @ ('(' | '⟨'), items, close)] = tuples[..] else { return None };
    let scaled = |item| Expr::Product(scale.iter().copied().chain([item]).cloned().collect());
    (items.len() <= MAX_SCALED_ENTRIES)
        .then(|| Expr::Ordered(*open, items.iter().map(scaled).collect(), *close))
}

/// The width and the entries of a matrix, with any factors beside it multiplied in.
fn matrix(expr: &Expr) -> Option<(usize, Vec<Expr>)> {
    let bare = |expr: &Expr| match expr {
        Expr::Matrix(rows) => Some((rows.first()?.len(), rows.concat())),
        _ => None,
    };
    let Expr::Product(factors) = expr else { return bare(expr) };
    let (index, (width, entries)) =
        factors.iter().enumerate().find_map(|(index, factor)| Some((index, bare(factor)?)))?;
    let scale =
        |entry| Expr::Product([&factors[..index], &[entry], &factors[index + 1..]].concat());
    (entries.len() <= MAX_SCALED_ENTRIES).then(|| (width, entries.into_iter().map(scale).collect()))
}
