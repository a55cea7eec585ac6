//! transformers, FSDP2, DeepSpeed and Megatron. Their ranks run the Python package beside this file, which
//! knows nothing of losses: it hands over outputs, and gets their gradients back.

mod group;
mod passes;
mod wire;

use std::path::Path;

use reroll_config::{Config, Dtype, ModelRole, Strategy};
use reroll_engines::Package;
use reroll_protocol::{Assignment, Digest, Failure, ModelSource};

use self::group::Group;
use self::passes::Passes;
use self::wire::{Launch, Lora, Order, RankInfo, Report};

/// The folder of a checkpoint's shards. Its name tells which engine and ranks can read them.
pub fn shards_name(assignment: &Assignment, strategy: Strategy) -> String {
    match &assignment.inputs().shard_layout {
        Some(layout) => format!("{strategy}-{}", Digest::of(layout.as_bytes()).short()),
        None => strategy.to_string(),
    }
}

/// One role's model, spread over its devices.
pub struct Ranks {
    group: Group,
    /// Where a checkpoint has its shards.
    shards: String,
    infos: Vec<RankInfo>,
    is_parked: bool,
}

impl Ranks {
    pub fn frozen(
        assignment: &Assignment,
        role: (ModelRole, Strategy),
        source: &ModelSource,
    ) -> Result<Box<Self>, Failure> {
        Self::start(assignment, role, source, (0, None))
    }

    /// From the initial model, or from what [`Ranks::save`] wrote into `checkpoint`.
    pub fn trained(
        assignment: &Assignment,
        strategy: Strategy,
        seed: u64,
        checkpoint: Option<&Path>,
    ) -> Result<Box<Self>, Failure> {
        let shards = checkpoint.map(|folder| folder.join(shards_name(assignment, strategy)));
        let role = (ModelRole::ActorTrain, strategy);
        Self::start(assignment, role, &assignment.inputs().model, (seed, shards.as_deref()))
    }

    fn start(
        assignment: &Assignment,
        (role, strategy): (ModelRole, Strategy),
        source: &ModelSource,
        (seed, checkpoint): (u64, Option<&Path>),
    ) -> Result<Box<Self>, Failure> {
        source.verify(|_| true)?;
        let config = assignment.config();
        let (placement, lora) = (config.placement(role), config.lora().map_err(Failure::invalid)?);
        let lora = lora.as_ref().filter(|_| role == ModelRole::ActorTrain);
        let group = Group::launch(assignment, role, &Package::of(strategy).python()?)?;
        let launch = Launch {
            strategy,
            settings: serde_json::json!(config.strategy(role).strategy_config),
            model: &source.folder,
            trust_remote_code: config.trust_remote_code,
            dtype: match Package::of(strategy) {
                Package::Transformers => reroll_model::Site::usable_dtype(placement),
                _ => placement.dtype,
            },
            wants_gpus: !placement.gpus.is_empty(),
            threads: (assignment.threads / group.ranks()).max(1),
            timeout_s: config.rpc_timeout,
            seed,
            lora: lora.map(|lora| Lora {
                rank: lora.rank,
                alpha: lora.alpha,
                pattern: lora.pattern(),
                names: &lora.names,
            }),
            checkpoint,
        };
        let infos = vec![RankInfo::default(); group.ranks()];
        let mut ranks =
            Self { group, shards: shards_name(assignment, strategy), infos, is_parked: false };
        ranks.infos = ranks.ask_all(&Order::Start(&launch), |report| match report {
            Report::RankInfo(info) => Some(info),
            _ => None,
        })?;
        Ok(Box::new(ranks))
    }

    pub fn engine<'a>(&'a mut self, config: &'a Config) -> Passes<'a> {
        self.is_parked = false;
        Passes { config, group: &mut self.group, infos: &self.infos }
    }

    pub fn is_lost(&mut self) -> bool {
        self.group.is_lost()
    }

    /// Hashes each rank's shard, so the same weights have another digest if sharded differently.
    pub fn digest(&mut self) -> Result<Digest, Failure> {
        let digests = self.ask_all(&Order::Digest, |report| match report {
            Report::Digest(digest) => Some(digest),
            _ => None,
        })?;
        Ok(Digest::of(digests.concat().as_bytes()))
    }

    /// Makes `folder` a Hugging Face model, or a PEFT adapter.
    pub fn export(&mut self, assignment: &Assignment, folder: &Path) -> Result<(), Failure> {
        self.tell_all(&Order::Export { folder })?;
        let config = assignment.config();
        if !config.has_lora() {
            let is_wide = config.actor_train.model_args.dtype == Dtype::Fp32;
            let dtype = if is_wide { "float32" } else { "bfloat16" };
            reroll_model::describe_model(&assignment.inputs().model.folder, folder, dtype)?;
        }
        Ok(())
    }

    /// Each rank writes its own shard of the weights and the optimizer.
    pub fn save(&mut self, checkpoint: &Path) -> Result<(), Failure> {
        self.tell_all(&Order::Save { folder: &checkpoint.join(&self.shards) })
    }

    /// Moves the ranks' tensors off the GPUs. If that fails the group ends, which frees them too.
    pub fn park(&mut self) {
        self.is_parked = self.is_parked || self.tell_all(&Order::Park).is_ok();
    }

    fn tell_all(&mut self, order: &Order) -> Result<(), Failure> {
        self.ask_all(order, |report| matches!(report, Report::Done(())).then_some(())).map(drop)
    }

    fn ask_all<T>(
        &mut self,
        order: &Order,
        expected: impl Fn(Report) -> Option<T>,
    ) -> Result<Vec<T>, Failure> {
        self.is_parked = false;
        let ranks = 0..self.infos.len();
        ranks.clone().try_for_each(|rank| self.group.send(rank, order))?;
        ranks.map(|rank| self.group.receive(rank, &expected)).collect()
    }
}
