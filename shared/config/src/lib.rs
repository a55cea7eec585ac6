//! ROLL's YAML files: composed, typed and validated.
//!
//! [`load`] composes a file as Hydra does, gives each key its fate (honoured, accepted with a
//! notice, or refused) and checks the result. [`Config`] holds the honoured keys, under ROLL's
//! names and nesting. Whatever follows from them is a method, so that a stored config never
//! disagrees with itself. [`Config::plan`] resolves the keys into what one pipeline does, and
//! [`Changes`] carry a run from one config to the next.

mod changes;
mod checks;
mod compose;
mod error;
mod fixed;
mod keys;
mod load;
mod lone;
mod node;
mod plan;
mod secrets;
mod set;
mod sweep;
mod system_envs;
mod template;
#[cfg(test)]
mod tests;
mod types;
mod written;

pub use changes::{Changes, FOLDER_KEYS};
pub use error::ConfigError;
pub use fixed::{Scope, graded_domain, sets_length, why_fixed};
pub use load::{BATCH_SIZE_KEYS, Loaded, compose, load, read_secrets};
pub use lone::{LONE_DOMAIN, load_evaluated, load_reward, load_served};
pub use plan::*;
pub use secrets::{Secrets, is_secret_name};
pub use sweep::{Combination, sweep};
pub use system_envs::{SystemEnvs, Variables, WANDB_KEY_VARIABLE, variable, withhold_logins};
pub use template::fill_template;
pub use types::*;

/// Where reroll keeps, for this user, what it can fetch or compute again.
pub fn cache_folder() -> Option<std::path::PathBuf> {
    let stated = std::env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(Into::into);
    stated.or_else(|| Some(std::env::home_dir()?.join(".cache"))).map(|it| it.join("reroll"))
}
