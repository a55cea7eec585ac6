//! ROLL's YAML files: composed, typed and validated.
//!
//! [`load`] composes a file as Hydra does, gives each key its fate (honoured, accepted with a
//! notice, or refused) and checks the result. [`Config`] holds the honoured keys, under ROLL's
//! names and nesting. Whatever follows from them is a method, so that a stored config never
//! disagrees with itself. [`Changes`] carry a run from one config to the next.

mod changes;
mod checks;
mod compose;
mod error;
#[cfg(test)]
mod examples;
mod fixed;
mod keys;
mod load;
mod lone_reward;
mod node;
mod reference;
mod secrets;
mod set;
mod system_envs;
mod template;
mod types;

pub use changes::Changes;
pub use error::ConfigError;
pub use fixed::{Scope, graded_domain, sets_length, why_fixed};
pub use load::{Loaded, compose, load};
pub use lone_reward::{LONE_DOMAIN, load_reward};
pub use reference::{json_schema, key_reference};
pub use system_envs::{Exports, SystemEnvs};
pub use template::fill_template;
pub use types::*;
