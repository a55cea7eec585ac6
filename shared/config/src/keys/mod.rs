//! Every key that a file may hold, with its type and its fate.
//!
//! The honoured keys come from the JSON Schema of [`Config`](crate::Config), and ROLL's other keys
//! from `other_keys.yaml`. Both end up in one tree, against which files are read.

mod aliases;
mod honoured;
mod others;
mod read;
mod shape;
mod spelling;
mod suggest;

use std::sync::LazyLock;

pub(crate) use aliases::{Spellings, names_of, unified_argument};
pub(crate) use read::{Reading, Use, check_map, read};
pub(crate) use shape::{Fate, Record};
pub(crate) use spelling::hoist_megatron_training_args;
pub(crate) use suggest::meant_key;
#[cfg(test)]
pub(crate) use {shape::Key, shape::Shape, spelling::RESPELT};

/// The keys of the top level.
pub(crate) static KEYS: LazyLock<Record> = LazyLock::new(|| {
    let mut keys = honoured::keys::<crate::Config>();
    others::add_to(&mut keys);
    keys
});
