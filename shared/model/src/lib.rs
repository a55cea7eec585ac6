//! The built-in engine: Llama, Qwen2 and Qwen3, with their weights and optimizer.
//!
//! [`Weights`] are immutable f32 master values. A [`Model`] computes with them: it scores and
//! differentiates ragged rows for the trainer, and decodes through a [`KvCache`] for rollouts.
//! With LoRA they are an adapter, which refers to its frozen base.
//! A [`Critic`] is the same network with a value head.
//! [`AdamW`] turns weights and [`Gradients`] into new weights. No tensor type appears in the
//! interface. These run the CPU's own kernels, where the same inputs and thread count always give
//! the same bits.
//!
//! Services hold a [`Role`], which computes with those, or with libtorch's tensors on a [`Device`].

mod adapter;
mod architecture;
mod cpu;
mod critic;
mod critic_files;
mod decode;
mod device;
mod error;
mod export;
mod files;
mod head;
mod layout;
mod model;
mod network;
mod optimizer;
mod pack;
#[cfg(test)]
mod parity;
mod policy_files;
mod role;
mod sizes;
mod store;
mod vocabulary;
mod weights;

pub use architecture::Architecture;
pub use cpu::parallel::map as parallel_map;
pub use cpu::softmax::Softmax;
pub use cpu::{Precision, TaskThreads, set_threads, tune_allocator};
pub use critic::Critic;
pub use critic_files::check_critic;
pub use decode::{Continuation, KvCache, Logits};
pub use device::{Backend, Decoder, Device, Draw, PagedCache, Prefix, Site, Work};
pub use error::{Error, Result};
pub use export::{describe_model, export, export_adapter, export_folder};
pub use files::Durability;
pub use model::{Choices, Likeliest, Model, Pass, Row, TokenValues};
pub use optimizer::{AdamW, AdamWSettings, Gradients, Update};
pub use policy_files::{PolicyShape, initial_policy};
pub use role::{ActiveRole, Generator, Role};
pub use sizes::Sizes;
pub use store::WeightStore;
pub use vocabulary::check_tokenizer;
pub use weights::Weights;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic fails one task, and must not fail every later one too.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
