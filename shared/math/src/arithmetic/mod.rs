//! The value of an expression: an exact rational where possible, else a complex number of 384 bits.

mod complex;
mod evaluate;
mod float;
mod functions;
mod value;

pub(crate) use evaluate::{Evaluator, POINTS, USUAL_POINTS};
pub(crate) use value::Value;
