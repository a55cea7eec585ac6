//! The typed settings. A field's comment and bounds are also its entry in the key reference.

mod agent;
mod agentic;
mod algorithm;
mod derived;
mod environments;
mod episodes;
mod estimator;
mod implied;
mod judge;
mod lora;
mod offline;
mod placement;
mod rewards;
mod roles;
mod root;
mod strategy;
mod tracking;

pub use agent::*;
pub use agentic::*;
pub use algorithm::*;
pub use derived::Sampling;
pub(crate) use derived::TrainedRole;
pub use environments::*;
pub use episodes::{EnvLayout, Normalization};
pub use estimator::*;
pub use judge::*;
pub use lora::Lora;
pub use offline::*;
pub use placement::{ModelRole, Placement};
pub use rewards::*;
pub use roles::*;
pub use root::*;
pub use strategy::*;
pub use tracking::*;

/// Bounds every token count: far past any model's context, and far from overflow.
const MAX_TOKENS: usize = 1 << 24;
/// Bounds every count of prompts or rows.
pub(crate) const MAX_ROWS: usize = 1 << 20;
/// Bounds every count of steps.
const MAX_STEPS: u64 = 1_000_000_000;
/// A group is graded as one task, whose result must fit in one message.
const MAX_GROUP_SIZE: usize = 512;

/// Declares a group of keys, each with its default next to its type. Missing keys take their
/// defaults when deserializing, which keeps logs from earlier versions readable.
macro_rules! settings {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$field_meta:meta])* pub $field:ident: $type:ty $(= $default:expr)?,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: settings!(@default $($default)?),)* }
            }
        }
    };
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}

/// Declares the values that one key can take.
macro_rules! choice {
    ($(#[$meta:meta])* pub enum $name:ident $variants:tt) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "snake_case")]
        $(#[$meta])*
        pub enum $name $variants
    };
}

use {choice, settings};
