//! From text to tokens to a tree.

mod lexer;
mod scalar;
mod spelling;
mod structure;
mod tree;
mod vocabulary;

pub(crate) use lexer::{Commas, Token, tokens};
pub(crate) use structure::{parse, parse_as_rounded};
pub(crate) use tree::{Expr, Series};
pub(crate) use vocabulary::{SET_OPEN, is_function, is_in, is_word, truth};
