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
            if is_figure(name) && value.variables().is_empty() && *value != Expr::whole(0) =>
        {
            Some((name, value))
        }
        _ => None,
    }
}

/// A quantity of a figure, whose points have capitals: `AB`, `|AB|`, `AB/CD` or `V_1 : V_2`.
fn is_figure(expr: &Expr) -> bool {
    let is_point = |name: &&str| name.starts_with(char::is_uppercase);
    let is_algebra = |part: &Expr| match part {
        Expr::Number(_) => *part != Expr::whole(-1),
        Expr::Call(name, _) => name != "abs" && !name.ends_with('_'),
        _ => matches!(part, Expr::Sum(_)),
    };
    let points = expr.variables();
    points.len() > 1 && points.iter().all(is_point) && !expr.contains(is_algebra)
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
        if a_signs == b_signs && self.same_in_order(a_sides, b_sides)? {
            return Ok(true);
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

    /// Whether a chain such as `f(x) = (x+1)^2 = x^2+2x+1` gives `value` on every side but a name.
    pub(super) fn restates(&mut self, chain: &Expr, value: &Expr) -> Result<bool> {
        let Expr::Relation(sides, signs) = chain else { return Ok(false) };
        let forms = &sides[usize::from(sides.len() > 2 && sides[0].is_name())..];
        let is_chain = signs.iter().all(|sign| *sign == '=') && !value.variables().is_empty();
        forms.iter().try_fold(is_chain, |so_far, form| Ok(so_far && self.same(form, value)?))
    }

    pub(crate) fn differ_by_a_constant(&mut self, a: &Expr, b: &Expr) -> Result<bool> {
        let (gap, mut first, mut agreeing) = (a.minus(b), None, 0);
        let holds = self.holds_everywhere(a, b, |this| {
            let gap = this.value(&gap)?;
            let agrees = this.equal(&gap, first.get_or_insert_with(|| gap.clone()))?;
            agreeing += usize::from(agrees);
            Ok(agrees)
        })?;
        Ok(holds && agreeing > 2)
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
