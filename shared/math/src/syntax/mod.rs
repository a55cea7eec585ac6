//! From text to tokens to a tree.

mod lexer;
mod scalar;
mod spelling;
mod structure;
mod tree;
mod vocabulary;

pub(crate) use lexer::{Commas, Token, tokens};
pub(crate) use structure::parse;
pub(crate) use tree::{Expr, Series};
