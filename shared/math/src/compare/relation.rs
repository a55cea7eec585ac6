//! Equations and inequalities, which may be rearranged and scaled.

use crate::arithmetic::{Evaluator, Value};
use crate::syntax::Expr;
use crate::{Result, Stop};

/// The name and the value of `x = 5`, `5 = x`, `f(x) = x^2`, `(x, y) = (1, 2)` or `x \in [0, 1]`.
pub(crate) fn assignment(expr: &Expr) -> Option<(&Expr, &Expr)> {
    let Expr::Relation(sides, signs) = expr else { return None };
    let names = |name: &Expr, value: &Expr| name.is_name() && !value.contains(|part| part == name);
    match (&sides[..], &signs[..]) {
        ([name, value], ['=' | '∈']) if names(name, value) => Some((name, value)),
        ([value, name], ['=']) if names(name, value) && value.variables().is_empty() => {
            Some((name, value))
        }
        ([name, value], ['='])
            if is_segment(name) && value.variables().is_empty() && *value != Expr::whole(0) =>
        {
            Some((name, value))
        }
        _ => None,
    }
}

/// `AB`, the length of a segment.
fn is_segment(expr: &Expr) -> bool {
    let is_point =
        |end: &Expr| end.variable().is_some_and(|name| name.starts_with(char::is_uppercase));
    matches!(expr, Expr::Product(ends) if ends.len() == 2 && ends.iter().all(is_point))
}

/// Each link of a chain as an expression and the sign, never `>` or `≥`, that relates it to zero.
fn links(sides: &[Expr], signs: &[char]) -> Vec<(Expr, char)> {
    let link = |(pair, sign): (&[Expr], &char)| match sign {
        '>' => (pair[1].minus(&pair[0]), '<'),
        '≥' => (pair[1].minus(&pair[0]), '≤'),
        _ => (pair[0].minus(&pair[1]), *sign),
    };
    sides.windows(2).zip(signs).map(link).collect()
}

impl Evaluator {
    pub(super) fn same_relation(&mut self, a: &Expr, b: &Expr) -> Result<bool> {
        let (Expr::Relation(a_sides, a_signs), Expr::Relation(b_sides, b_signs)) = (a, b) else {
            return Ok(false);
        };
        if let (Some((a_name, a_value)), Some((b_name, b_value))) = (assignment(a), assignment(b)) {
            let is_graph =
                |f: &Expr, y: &Expr| matches!(f, Expr::Call(..)) && y.variable() == Some("y");
            let alike = a_name == b_name || is_graph(a_name, b_name) || is_graph(b_name, a_name);
            if alike && self.same(a_value, b_value)? {
                return Ok(true);
            }
        }
        let (a_links, b_links) = (links(a_sides, a_signs), links(b_sides, b_signs));
        let is_scaled = self.pair_off(&a_links, &b_links, |this, (a, a_sign), (b, b_sign)| {
            Ok(a_sign == b_sign && this.proportional(a, b, "<≤".contains(*a_sign))?)
        })?;
        if is_scaled || a_signs.iter().chain(b_signs).any(|sign| *sign != '=') {
            return Ok(is_scaled);
        }
        Ok(self.pair_off(a_sides, b_sides, Self::same)?
            || self.solves(a, b)?
            || self.solves(b, a)?)
    }

    fn proportional(&mut self, a: &Expr, b: &Expr, keeps_sign: bool) -> Result<bool> {
        let (mut first, mut agreeing) = (None, 0);
        let holds = self.holds_everywhere(a, b, |this| {
            let (a, b) = (this.value(a)?, this.value(b)?);
            if a.is_zero() || b.is_zero() {
                return if a.is_zero() == b.is_zero() { Err(Stop::Undefined) } else { Ok(false) };
            }
            let ratio = this.div(&a, &b)?;
            let agrees = this.equal(&ratio, first.get_or_insert_with(|| ratio.clone()))?;
            agreeing += usize::from(agrees);
            Ok(agrees && (!keeps_sign || ratio.sign()?.is_gt()))
        })?;
        // At a single point any two numbers are proportional.
        Ok(holds && agreeing > 2)
    }

    /// Whether `solved`, such as `y = 1/x`, is the one solution of `equation`, such as `xy = 1`.
    fn solves(&mut self, solved: &Expr, equation: &Expr) -> Result<bool> {
        let (Some((name, root)), Expr::Relation(sides, _)) = (assignment(solved), equation) else {
            return Ok(false);
        };
        let (Some(name), [left, right]) = (name.variable(), &sides[..]) else { return Ok(false) };
        if solved.variables() != equation.variables() {
            return Ok(false);
        }
        let gap = left.minus(right);
        self.holds_everywhere(solved, equation, |this| {
            let root = this.value(root)?;
            let mut gap_at = |offset: i64| -> Result<Value> {
                let moved = this.add(&root, &offset.into())?;
                this.value_with(&gap, name, moved)
            };
            let (at_root, near, far) = (gap_at(0)?, gap_at(1)?, gap_at(3)?);
            let linear = this.mul(&near, &3.into())?;
            Ok(at_root.is_zero() && !near.is_zero() && this.equal(&far, &linear)?)
        })
    }
}
