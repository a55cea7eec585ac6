//! Reads mathematical answers in LaTeX or ASCII and decides whether two are equal.
//!
//! Only integer arithmetic is used and work is counted in steps, so a verdict is the same on
//! every machine and under any load.

mod answer;
mod arithmetic;
mod compare;
mod form;
mod gold;
mod question;
mod response;
mod syntax;
mod unit;

pub use answer::Answer;
pub use response::{Boxed, Link, grade};

/// How an answer compares with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Equal,
    Different,
    /// Not equal by any rule, but one side is prose or cannot be parsed. Only `grade` says so.
    Undecided,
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
