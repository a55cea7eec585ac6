//! Takes a config to what a run needs: checked inputs, estimates, engines and workers.

#[cfg(feature = "torch")]
mod batch_sizes;
mod before_each;
#[cfg(feature = "torch")]
mod devices;
#[cfg_attr(not(feature = "torch"), path = "no_engine.rs")]
pub mod engine;
pub mod estimate;
mod gpus;
pub mod graders;
pub mod in_process;
pub mod judges;
pub mod model_folder;
mod models;
pub mod outside;
pub mod preflight;
pub mod served;
pub mod system_envs;
pub mod trust;
pub mod workers;

use clap::ValueEnum;
pub use gpus::gpus;
pub use models::check_policy;
use reroll_protocol::Service;
use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum WorkerKind {
    Sampler,
    Rollout,
    Reward,
    Advantage,
    Trainer,
    Environment,
}

impl WorkerKind {
    pub fn runs_a_model(self) -> bool {
        matches!(self, Self::Rollout | Self::Trainer)
    }
}

/// Makes a service, on the thread that will own it.
pub type Build = Box<dyn Fn() -> Box<dyn Service> + Send>;

static SHOW_NOTICE: OnceLock<fn(String)> = OnceLock::new();

/// Says how to tell the user something. Workers do so from their own threads, long after a launch.
pub fn show_notices_with(show: fn(String)) {
    SHOW_NOTICE.get_or_init(|| show);
}

fn notice(text: String) {
    if let Some(show) = SHOW_NOTICE.get() {
        show(text);
    }
}
