//! The built-in engine: decoder-only transformers, with their weights and optimizer.
//!
//! Each module may use only those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | `description` | The [`Architecture`] that `config.json` states, and where each tensor lies |
//! | `rows` | The token sequences that are asked about, and the answers |
//! | `kernels` | The CPU's arithmetic, each operation with its derivative |
//! | `weights` | Immutable [`Weights`], LoRA adapters, and their files |
//! | `training` | [`Gradients`], and the [`AdamW`] that turns them into new weights |
//! | `backends` | The network on those kernels ([`Model`], [`Critic`]) and on a [`Device`] |
//! | `role` | What a service holds: a [`Role`] computes on either backend |
//!
//! No tensor type appears in the interface.

mod backends;
mod description;
mod error;
mod kernels;
#[cfg(test)]
mod parity;
mod role;
mod rows;
mod training;
mod weights;

pub use backends::cpu::critic::Critic;
pub use backends::cpu::decode::{Continuation, KvCache, Logits};
pub use backends::cpu::model::{Model, Pass};
pub use backends::cpu::sizes::Sizes;
pub use backends::device::{Backend, Decoder, Device, Draw, Drawn, PagedCache, Prefix, Site, Work};
pub use description::architecture::Architecture;
pub use description::families::model_types;
pub use description::vocabulary::check_tokenizer;
pub use error::{Error, Result};
pub use kernels::parallel::map as parallel_map;
pub use kernels::softmax::Softmax;
pub use kernels::{Precision, TaskThreads, set_threads, tune_allocator};
pub use role::{ActiveRole, Generator, Role};
pub use rows::{Choices, Likeliest, Row, TokenValues};
pub use training::{AdamW, AdamWSettings, Gradients, Update};
pub use weights::Weights;
pub use weights::critic::{check_critic, check_reward_model};
pub use weights::export::{Dtype, Trained, describe_model, export, export_adapter, export_folder};
pub use weights::merge::merge_adapter;
pub use weights::policy::{PolicyShape, initial_policy};
pub use weights::store::WeightStore;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic fails one task, and must not fail every later one too.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
