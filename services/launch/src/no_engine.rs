//! Stands in for `engine.rs` in a build without libtorch.

use crate::Build;
use anyhow::Result;
use reroll_config::{Changes, Config, ModelRole};
use reroll_protocol::{Assignment, Digest, Failure, Job, ModelSource, Setup};
use reroll_reward::RewardService;
use std::{path::Path, sync::mpsc::Receiver};

pub struct Engine;

fn lacking(purpose: &str) -> Failure {
    Failure::invalid(format!("this reroll was built without libtorch, which it needs to {purpose}"))
}

fn absent<T>(purpose: &str) -> Result<T> {
    Err(lacking(purpose).into())
}

impl Engine {
    pub fn new(_one_process: bool) -> Self {
        Self
    }

    pub fn prepare() -> Result<()> {
        absent("run the rollout and trainer services; leave them to another process")
    }

    /// It refuses local judges.
    pub fn reward() -> RewardService {
        RewardService::default()
    }

    pub fn rollout(&self) -> Result<Build> {
        absent("generate")
    }

    pub fn trainer(&self) -> Result<Build> {
        absent("train")
    }
}

pub fn batch_sizes(_setup: &Setup, _is_hosted: impl Fn(ModelRole) -> bool) -> Changes {
    Changes::new()
}

/// The model workers check it instead.
pub fn check_architecture(_folder: &Path) -> Result<(), String> {
    Ok(())
}

pub fn is_beyond_built_in(_folder: &Path) -> bool {
    false
}

pub fn check_critic_architecture(_folder: &Path) -> Result<(), String> {
    Ok(())
}

pub fn check_critic(_critic: &ModelSource, _policy: &ModelSource) -> Result<(), Failure> {
    Ok(())
}

pub fn check_tokenizer(
    _role: &str,
    _model: &ModelSource,
    _policy: &ModelSource,
) -> Result<(), Failure> {
    Ok(())
}

pub fn check_adapter(_config: &Config, _policy: &ModelSource) -> Result<(), Failure> {
    Ok(())
}

pub fn announce_devices(_setup: &Setup) {}

pub fn worker_notice() -> Option<String> {
    None
}

pub fn export(
    _assignment: &Assignment,
    _dir: &Path,
    _contents: crate::model_folder::Contents,
) -> Result<Digest> {
    absent("export weights")
}

pub fn check_reward_model(_model: &ModelSource) -> Result<(), Failure> {
    Ok(())
}

pub fn merge_adapter(_adapter: &Path, _base: &Path, _folder: &Path) -> Result<()> {
    absent("merge an adapter into its model")
}

pub fn serve_orders(
    _job: &Job<'_>,
    _inbox: Receiver<reroll_openai::Order>,
    _on_ready: impl FnOnce(),
) -> Result<(), Failure> {
    Err(lacking("generate"))
}
