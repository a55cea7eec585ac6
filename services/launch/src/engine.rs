//! All that the command line asks of libtorch. `no_engine.rs` takes its place in a build without.

use crate::Build;
pub use crate::batch_sizes::batch_sizes;
use crate::devices::announcing;
pub use crate::devices::{announce_devices, worker_notice};
use crate::model_folder::{Contents, Precision};
use anyhow::Result;
use reroll_model::{Dtype, Trained};

use reroll_config::Config;
use reroll_journal::FileBlobs;
use reroll_model::{Architecture, PolicyShape, WeightStore};
use reroll_protocol::{Assignment, Digest, Event, Failure, Job, ModelSource, Service, Task};
use reroll_protocol::{PolicyReply, PolicyRequest};
use reroll_reward::RewardService;
pub use reroll_rollout::serve_orders;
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
        let store = match one_process {
            true => WeightStore::with_recordings(crate::estimate::recording_room),
            false => WeightStore::on_disk(),
        };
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
        reroll_model::Error::Unsupported { .. } => format!("{error} by the built-in engine"),
        _ => error.to_string(),
    })
}

pub fn is_beyond_built_in(folder: &Path) -> bool {
    Architecture::is_beyond_built_in(folder)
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
pub fn export(assignment: &Assignment, dir: &Path, contents: Contents) -> Result<Digest> {
    let as_adapter = contents == Contents::Adapter;
    let source = &assignment.inputs().model;
    source.verify(|name| !name.ends_with(".safetensors"))?;
    let blobs = FileBlobs(assignment.folder.clone());
    let job = Job { assignment, blobs: &blobs, cancelled: &AtomicBool::new(false) };
    let has_lora = assignment.config().has_lora();
    if as_adapter && !has_lora {
        return Err(Failure::invalid("the run has no adapter: it has no lora_target").into());
    }
    let dtype = match contents {
        Contents::ModelIn(Precision::Float32) => Some(Dtype::F32),
        Contents::ModelIn(Precision::Bfloat16) => Some(Dtype::BF16),
        Contents::ModelIn(Precision::Float16) => Some(Dtype::F16),
        Contents::Model | Contents::Adapter => None,
    };
    let whole = |trained: Trained<'_>| reroll_model::export(trained, &source.folder, dir, dtype);
    let (written, digest) = match reroll_trainer::head_folder(&job)? {
        Some((folder, digest)) if as_adapter => {
            (reroll_model::export_folder(folder.path(), dir), digest)
        }
        Some((folder, digest)) if has_lora && is_beyond_built_in(&source.folder) => {
            std::fs::create_dir_all(dir)?;
            let merged = tempfile::tempdir_in(dir)?;
            let written = reroll_model::merge_adapter(folder.path(), &source.folder, merged.path());
            (written.and_then(|()| whole(Trained::Folder(merged.path()))), digest)
        }
        Some((folder, digest)) if has_lora => {
            let weights = PolicyShape::of(assignment)?.load_folder(folder.path());
            (weights.and_then(|it| whole(Trained::Weights(&it))), digest)
        }
        Some((folder, digest)) => (whole(Trained::Folder(folder.path())), digest),
        None => {
            let weights = reroll_trainer::head_weights(&job)?;
            let is_hubs = source.folder.parent().is_some_and(|it| it.ends_with("snapshots"))
                && !Path::new(&source.name).exists();
            let base =
                if is_hubs { source.name.as_str() } else { &source.folder.to_string_lossy() };
            let written = match as_adapter {
                true => reroll_model::export_adapter(&weights, base, dir),
                false => whole(Trained::Weights(&weights)),
            };
            (written, weights.digest())
        }
    };
    written.map_err(Failure::from)?;
    reroll_text::export_text(assignment.config(), assignment.inputs(), dir)?;
    Ok(digest)
}

pub fn check_reward_model(model: &ModelSource) -> Result<(), Failure> {
    Ok(reroll_model::check_reward_model(&model.folder)?)
}

pub fn merge_adapter(adapter: &Path, base: &Path, folder: &Path) -> Result<()> {
    Ok(reroll_model::merge_adapter(adapter, base, folder).map_err(Failure::from)?)
}
