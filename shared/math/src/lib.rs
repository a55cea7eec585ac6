//! Reads mathematical answers in LaTeX or ASCII and decides whether two are equal.
//!
//! Only integer arithmetic is used and work is counted in steps, so a verdict is the same on
//! every machine and under any load.

mod answer;
mod arithmetic;
mod compare;
mod extract;
mod numeric;
mod question;
mod syntax;
mod unit;

pub use answer::Answer;
pub use extract::{LastBox, grade};
pub use numeric::Number;

/// How an answer compares with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Equal,
    Different,
    /// An answer is too long, too deep or too costly to evaluate.
    OverBudget,
}

/// Why reading or evaluating ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stop {
    /// Not in the grammar, or without a value, such as `0/0`.
    Undefined,
    OverBudget,
}

type Result<T> = std::result::Result<T, Stop>;

fn pattern(source: &str) -> regex::Regex {
    regex::Regex::new(source).expect("the pattern is valid")
}
