//! Tells an answer from its question. Values need not be simplified, so without this `7 + 5`
//! would answer "What is 7 + 5?".

use std::sync::LazyLock;

use num_rational::BigRational;
use regex::Regex;

use crate::compare::assignment;
use crate::syntax::{Expr, Token};
use crate::{Answer, pattern};

static NUMERAL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[0-9]+(?:(?:,|\{,\}|,\\!)[0-9]{3}(?-u:\b))*(?:\.[0-9]+)?"));

/// Whether `gold` is a plain number while `answer` is a calculation that is left undone, on two
/// of the question's numbers or on nothing but them.
pub(crate) fn is_repeated(question: &str, answer: &Answer, gold: &Answer) -> bool {
    let is_plain = |answer: &Answer| answer.readings.iter().any(is_plain);
    if is_plain(answer) || !is_plain(gold) {
        return false;
    }
    let given: Vec<String> = NUMERAL
        .find_iter(question)
        .map(|found| found.as_str().replace([',', '{', '}', '\\', '!'], ""))
        .collect();
    let used: Vec<&String> = answer
        .tokens
        .iter()
        .filter_map(|token| if let Token::Number(digits) = token { Some(digits) } else { None })
        .collect();
    let shared = used.iter().filter(|digits| given.contains(digits)).count();
    shared >= used.len().clamp(1, 2)
}

/// A decimal, or a fraction in lowest terms, with any name and unit.
fn is_plain(expr: &Expr) -> bool {
    match expr {
        Expr::Number(_) => true,
        Expr::Measure(amount, _) => is_plain(amount),
        Expr::Relation(..) => assignment(expr).is_some_and(|(_, value)| is_plain(value)),
        Expr::Unordered { items, .. } => matches!(&items[..], [item] if is_plain(item)),
        Expr::Product(factors) => {
            let factors: Vec<&Expr> =
                factors.iter().filter(|factor| **factor != Expr::whole(-1)).collect();
            match factors[..] {
                [Expr::Number(top), Expr::Power(bottom, exponent)]
                    if **exponent == Expr::whole(-1) =>
                {
                    matches!(&**bottom, Expr::Number(bottom) if is_reduced(top, bottom))
                }
                [Expr::Power(bottom, exponent)] => {
                    matches!(**bottom, Expr::Number(_)) && **exponent == Expr::whole(-1)
                }
                _ => false,
            }
        }
        _ => false,
    }
}

fn is_reduced(top: &BigRational, bottom: &BigRational) -> bool {
    top.is_integer()
        && bottom.is_integer()
        && bottom.numer().bits() > 1
        && (top / bottom).denom().magnitude() == bottom.numer().magnitude()
}
