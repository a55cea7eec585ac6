//! Sets of real numbers, written as intervals, inequalities or operations on them. Two are equal
//! if they agree at, beside, between and beyond all their ends.

use std::cmp::Ordering;

use crate::arithmetic::{Evaluator, Value};
use crate::syntax::Expr;
use crate::{Result, Stop};

/// What is known of a set before any number is tried.
#[derive(Default)]
struct Outline<'a> {
    /// The variable of its inequalities.
    subject: Option<&'a str>,
    ends: Vec<&'a Expr>,
    /// Whether it has ends that are not written out, as `x^2 < 2` does.
    is_implicit: bool,
}

impl<'a> Outline<'a> {
    fn of(expr: &'a Expr) -> Option<Self> {
        let mut outline = Self::default();
        outline.add(expr).map(|()| outline)
    }

    fn add(&mut self, expr: &'a Expr) -> Option<()> {
        match expr {
            Expr::Reals => {}
            Expr::Ordered('(' | '[', ends, ')' | ']') if ends.len() == 2 => self.ends.extend(ends),
            Expr::SetOperation(a, _, b) => return self.add(a).and_then(|()| self.add(b)),
            Expr::Unordered { items, joined_by_or } if are_conditions(items, *joined_by_or) => {
                return items.iter().try_for_each(|item| self.add(item));
            }
            Expr::Unordered { items, .. } => self.ends.extend(items),
            Expr::Relation(sides, signs) => {
                let variables = expr.variables();
                let subject = match &sides[..] {
                    _ if variables.len() == 1 => *variables.first()?,
                    [subject, _] | [_, subject, _] => subject.variable()?,
                    _ => return None,
                };
                if *self.subject.get_or_insert(subject) != subject {
                    return None;
                }
                if signs.contains(&'∈') {
                    let [element, set] = &sides[..] else { return None };
                    return element.variable().and_then(|_| self.add(set));
                }
                for side in sides.iter().filter(|side| side.variable() != Some(subject)) {
                    if side.variables().contains(subject) {
                        self.is_implicit = true;
                    } else {
                        self.ends.push(side);
                    }
                }
            }
            _ => return None,
        }
        Some(())
    }
}

/// Whether the items describe a set, rather than list its elements.
fn are_conditions(items: &[Expr], joined_by_or: bool) -> bool {
    let is_condition = |item: &Expr| match item {
        Expr::Relation(_, signs) => joined_by_or || !signs.contains(&'='),
        Expr::Ordered(..) => joined_by_or,
        _ => false,
    };
    !items.is_empty() && items.iter().all(is_condition)
}

/// Tuples, lists and equations are not taken for sets unless the other side is one.
fn is_surely_a_set(expr: &Expr) -> bool {
    expr.contains(|part| match part {
        Expr::Relation(_, signs) => !signs.contains(&'='),
        _ => matches!(part, Expr::SetOperation(..) | Expr::Reals),
    })
}

/// A number to try, with the values of the ends so that they are worked out once.
struct Probe<'a> {
    subject: &'a str,
    x: Value,
    ends: &'a [Expr],
    end_values: &'a [Value],
}

impl Evaluator {
    pub(super) fn same_region(&mut self, a: &Expr, b: &Expr) -> Result<bool> {
        if !is_surely_a_set(a) && !is_surely_a_set(b) {
            return Ok(false);
        }
        let (Some(left), Some(right)) = (Outline::of(a), Outline::of(b)) else { return Ok(false) };
        let is_renamed = left.subject.zip(right.subject).is_some_and(|(a, b)| a != b);
        if is_renamed || left.is_implicit && right.is_implicit {
            return Ok(false);
        }
        let subject = left.subject.or(right.subject).unwrap_or_default();
        let ends = [left.ends, right.ends].concat();
        let finite = ends.into_iter().filter(|end| !matches!(end, Expr::Infinity { .. }));
        let ends: Vec<Expr> = finite.cloned().collect();
        // Unless an end has a variable, one point is enough.
        let all_ends = Expr::Sum(ends.clone());
        self.holds_everywhere(&all_ends, &all_ends, |this| {
            let end_values = ends.iter().map(|end| this.value(end)).collect::<Result<Vec<_>>>()?;
            for x in this.numbers_around(&end_values)? {
                let probe = Probe { subject, x, ends: &ends, end_values: &end_values };
                if this.includes(a, &probe)? != this.includes(b, &probe)? {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }

    fn numbers_around(&mut self, ends: &[Value]) -> Result<Vec<Value>> {
        let mut probes: Vec<Value> = [-1_000_003, -101, -11, -3, 3, 11, 101, 1_000_003]
            .map(|top| Value::ratio(top, 7))
            .into();
        for (index, end) in ends.iter().enumerate() {
            probes.push(end.clone());
            for step in [-1, 1] {
                probes.push(self.add(end, &Value::ratio(step, 1 << 40))?);
            }
            for other in &ends[..index] {
                let sum = self.add(end, other)?;
                probes.push(self.div(&sum, &2.into())?);
            }
        }
        Ok(probes)
    }

    fn includes(&mut self, set: &Expr, probe: &Probe<'_>) -> Result<bool> {
        self.spend(1)?;
        let element = Expr::Symbol(probe.subject.to_owned());
        match set {
            Expr::Reals => Ok(true),
            Expr::Ordered(open, ends, close) => {
                let [low, high] = &ends[..] else { return Err(Stop::Undefined) };
                // Ends in the wrong order make a point, not an empty interval.
                if self.order(low, high, probe)?.is_gt() {
                    return Err(Stop::Undefined);
                }
                let is_inside = |order: Ordering, closed| order.is_lt() || closed && order.is_eq();
                Ok(is_inside(self.order(low, &element, probe)?, *open == '[')
                    && is_inside(self.order(&element, high, probe)?, *close == ']'))
            }
            Expr::SetOperation(a, operation, b) => {
                let (a, b) = (self.includes(a, probe)?, self.includes(b, probe)?);
                Ok(match operation {
                    '∪' => a || b,
                    '∩' => a && b,
                    _ => a && !b,
                })
            }
            Expr::Unordered { items, joined_by_or } if are_conditions(items, *joined_by_or) => {
                let each = items.iter().map(|item| self.includes(item, probe));
                let each = each.collect::<Result<Vec<_>>>()?;
                Ok(if *joined_by_or { each.contains(&true) } else { !each.contains(&false) })
            }
            Expr::Unordered { items, .. } => items.iter().try_fold(false, |found, item| {
                Ok(found || self.order(item, &element, probe)?.is_eq())
            }),
            Expr::Relation(sides, signs) if signs == &['∈'] => self.includes(&sides[1], probe),
            Expr::Relation(sides, signs) => {
                sides.windows(2).zip(signs).try_fold(true, |so_far, (pair, sign)| {
                    let signs = match self.order(&pair[0], &pair[1], probe)? {
                        Ordering::Less => "<≤≠",
                        Ordering::Equal => "=≤≥",
                        Ordering::Greater => ">≥≠",
                    };
                    Ok(so_far && signs.contains(*sign))
                })
            }
            _ => Err(Stop::Undefined),
        }
    }

    fn order(&mut self, a: &Expr, b: &Expr, probe: &Probe<'_>) -> Result<Ordering> {
        let infinity = |expr: &Expr| match expr {
            Expr::Infinity { is_negative } => 1 - 2 * i8::from(*is_negative),
            _ => 0,
        };
        if infinity(a) != 0 || infinity(b) != 0 {
            return Ok(infinity(a).cmp(&infinity(b)));
        }
        let mut value = |expr: &Expr| match probe.ends.iter().position(|end| end == expr) {
            Some(index) => Ok(probe.end_values[index].clone()),
            None => self.value_with(expr, probe.subject, probe.x.clone()),
        };
        let (a, b) = (value(a)?, value(b)?);
        self.sub(&a, &b)?.sign()
    }
}
