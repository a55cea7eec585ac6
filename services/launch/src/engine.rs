//! All that the command line asks of libtorch. `no_engine.rs` takes its place in a build without.

use crate::Build;
use crate::devices::announcing;
pub use crate::devices::{announce_devices, worker_notice};
use anyhow::Result;

use reroll_config::Config;
use reroll_journal::FileBlobs;
use reroll_model::{Architecture, PolicyShape, WeightStore};
use reroll_protocol::{Assignment, Digest, Event, Failure, Job, ModelSource, Service, Task};
use reroll_protocol::{PolicyReply, PolicyRequest};
use reroll_reward::RewardService;
use reroll_rollout::{LocalChat, RolloutService, Servers};
use reroll_trainer::TrainerService;
use std::{path::Path, sync::atomic::AtomicBool};

pub struct Engine {
    store: WeightStore,
    servers: Servers,
}

impl Engine {
    /// Within one process, weights are handed over in memory.
    pub fn new(one_process: bool) -> Self {
        let store = if one_process { WeightStore::in_memory() } else { WeightStore::on_disk() };
        Self { store, servers: Servers::default() }
    }

    /// Readies the process for model workers. Call it before any thread starts.
    pub fn prepare() -> Result<()> {
        reroll_model::tune_allocator();
        Ok(())
    }

    /// The reward service for a command that grades by itself, local judges included.
    pub fn reward() -> RewardService {
        RewardService::with_chat(LocalChat::default())
    }

    pub fn rollout(&self) -> Result<Build> {
        let (store, servers) = (self.store.clone(), self.servers.clone());
        Ok(Box::new(move || {
            let rollout = RolloutService::sharing(store.clone(), servers.clone());
            announcing(RolloutWorker { rollout, judges: Self::reward() })
        }))
    }

    pub fn trainer(&self) -> Result<Build> {
        let store = self.store.clone();
        Ok(Box::new(move || announcing(TrainerService::new(store.clone()))))
    }
}

/// Besides generating, a rollout worker grades the domains that have a local judge.
struct RolloutWorker {
    rollout: RolloutService,
    judges: RewardService,
}

impl Service for RolloutWorker {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        match job.assignment.task {
            Task::Score { .. } => self.judges.handle(job),
            _ => self.rollout.handle(job),
        }
    }

    fn converse(
        &mut self,
        job: &Job<'_>,
        cohort: u64,
        request: PolicyRequest,
    ) -> Result<PolicyReply, Failure> {
        self.rollout.converse(job, cohort, request)
    }
}

pub fn check_architecture(folder: &Path) -> Result<(), String> {
    Architecture::read(folder).map(drop).map_err(|error| match error {
        reroll_model::Error::Unsupported { .. } => {
            format!("{error} by the built-in engine; docs/guides/engines.md has the others")
        }
        _ => error.to_string(),
    })
}

pub fn check_critic_architecture(folder: &Path) -> Result<(), String> {
    Architecture::read_critic(folder).map(drop).map_err(|error| error.to_string())
}

pub fn check_critic(critic: &ModelSource, policy: &ModelSource) -> Result<(), Failure> {
    Ok(reroll_model::check_critic(&critic.folder, &policy.folder)?)
}

/// Refuses a model that plays `role`, unless it has the policy's tokens.
pub fn check_tokenizer(
    role: &str,
    model: &ModelSource,
    policy: &ModelSource,
) -> Result<(), Failure> {
    Ok(reroll_model::check_tokenizer(role, &model.folder, &policy.folder)?)
}

/// Refuses an adapter that would adapt nothing.
pub fn check_adapter(config: &Config, policy: &ModelSource) -> Result<(), Failure> {
    let Some(lora) = config.lora().map_err(Failure::invalid)? else { return Ok(()) };
    Ok(Architecture::read(&policy.folder)?.adapter_parameters(&lora).map(drop)?)
}

/// Writes the weights at the head of the task's lineage, and gives their digest.
pub fn export(assignment: &Assignment, dir: &Path, as_adapter: bool) -> Result<Digest> {
    let source = &assignment.inputs().model;
    source.verify(|name| !name.ends_with(".safetensors"))?;
    let blobs = FileBlobs(assignment.folder.clone());
    let job = Job { assignment, blobs: &blobs, cancelled: &AtomicBool::new(false) };
    let has_lora = assignment.config().has_lora();
    if as_adapter && !has_lora {
        return Err(Failure::invalid("the run has no adapter: it has no lora_target").into());
    }
    if let Some((folder, digest)) = reroll_trainer::head_folder(&job)? {
        let written = match has_lora && !as_adapter {
            true => PolicyShape::of(assignment)?
                .load_folder(folder.path())
                .and_then(|it| reroll_model::export(&it, &source.folder, dir)),
            false => reroll_model::export_folder(folder.path(), dir),
        };
        return Ok(written.map(|()| digest).map_err(Failure::from)?);
    }
    let weights = reroll_trainer::head_weights(&job)?;
    let is_local = Path::new(&source.name).exists();
    let base = if is_local { &source.folder.to_string_lossy() } else { source.name.as_str() };
    let written = match as_adapter {
        true => reroll_model::export_adapter(&weights, base, dir),
        false => reroll_model::export(&weights, &source.folder, dir),
    };
    written.map_err(Failure::from)?;
    Ok(weights.digest())
}
