//! Whether two trees give the same answer. Every rule is symmetric.

mod region;
mod relation;

use crate::arithmetic::{Evaluator, POINTS, USUAL_POINTS};
use crate::syntax::Expr;
use crate::unit::PERCENT;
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
                self.pair_off(a, b, Self::same)
            }
            (Unordered { items, .. }, other) | (other, Unordered { items, .. }) => {
                self.list_matches(items, other)
            }
            (relation @ Relation(..), other) | (other, relation @ Relation(..)) => {
                assignment(relation).map_or(Ok(false), |(_, value)| self.same(value, other))
            }
            (Measure(a, a_unit), Measure(b, b_unit)) => Ok(a_unit == b_unit && self.same(a, b)?),
            (measure @ Measure(amount, unit), other) | (other, measure @ Measure(amount, unit)) => {
                Ok(self.same(amount, other)?
                    || unit == PERCENT && self.same_value(measure, other)?)
            }
            (Ordered(a_open, a, a_close), Ordered(b_open, b, b_close)) => {
                // Brackets matter to an interval, but not to a vector.
                let is_vector =
                    |open| open != ':' && (a.len() > 2 || [*a_open, *b_open].contains(&'⟨'));
                let alike = (a_open, a_close) == (b_open, b_close)
                    || is_vector(*a_open) && is_vector(*b_open);
                Ok(alike && self.same_in_order(a, b)?)
            }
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
            (_, Expr::Ordered('(', coordinates, ')')) => {
                let Some(mut named) = items.iter().map(assignment).collect::<Option<Vec<_>>>()
                else {
                    return Ok(false);
                };
                named.sort_by_key(|(name, _)| name.variable());
                named.dedup_by_key(|(name, _)| name.variable());
                let values: Vec<Expr> = named.into_iter().map(|(_, value)| value.clone()).collect();
                Ok(values.len() == items.len() && self.same_in_order(&values, coordinates)?)
            }
            _ => match assignment(other) {
                Some((name, Expr::Unordered { items: values, .. })) => {
                    self.pair_off(items, values, |this, item, value| {
                        let is_renamed = assignment(item).is_some_and(|(own, _)| own != name);
                        Ok(!is_renamed && this.same(item, value)?)
                    })
                }
                Some((_, point @ Expr::Ordered(..))) => self.list_matches(items, point),
                _ => Ok(false),
            },
        }
    }

    fn same_in_order(&mut self, a: &[Expr], b: &[Expr]) -> Result<bool> {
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
