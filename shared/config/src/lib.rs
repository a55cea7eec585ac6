//! ROLL's YAML files: composed, typed and validated.
//!
//! [`Config`] holds the keys that reroll honours, under ROLL's names and nesting. Whatever follows
//! from them is a method, so that a stored config never disagrees with itself.

mod types;

pub use types::*;
