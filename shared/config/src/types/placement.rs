//! Where each model is asked to compute.

use super::strategy::SGLANG_SIZES;
use super::{Config, Dtype, EngineChoice, Source, Strategy, StrategyArgs};

/// A role that holds a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelRole {
    /// The policy as it is trained.
    ActorTrain,
    /// The policy as it is sampled from.
    ActorInfer,
    /// The frozen model of the KL terms.
    Reference,
    /// The value model.
    Critic,
    /// The teacher at this position in `teacher`.
    Teacher(usize),
}

/// What a role asks for. The machine decides what it gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement<'a> {
    /// The role's key.
    pub name: &'static str,
    /// Its `device_mapping`, or else that of `actor_train`. Empty asks for the CPU.
    pub gpus: &'a [u32],
    /// The type to compute in.
    pub dtype: Dtype,
}

impl Config {
    /// Whether whole weights go to the rollout servers over NCCL. An adapter always goes as a file.
    pub fn broadcasts_weights(&self) -> bool {
        let engine = self.actor_infer.strategy_args.strategy_name;
        self.actor_infer.weight_transfer == super::WeightTransfer::Nccl
            && matches!(engine, Some(super::Strategy::Vllm | super::Strategy::Sglang))
            && !self.has_lora()
    }

    /// The GPU that weights are broadcast from. NCCL allows no two members of a group on one GPU.
    pub fn broadcasting_gpu(&self) -> Option<u32> {
        let mut training = self.placement(ModelRole::ActorTrain).gpus.iter().copied();
        training.find(|id| !self.serving_gpus().contains(id))
    }

    /// The rollout servers' GPUs. Those that the user has started are on none unless the file says so.
    pub fn serving_gpus(&self) -> &[u32] {
        match self.actor_infer.server_urls[..] {
            [] => self.placement(ModelRole::ActorInfer).gpus,
            _ => &self.actor_infer.device_mapping,
        }
    }

    /// The roles that this run uses.
    pub fn model_roles(&self) -> Vec<ModelRole> {
        let mut roles = vec![ModelRole::ActorTrain];
        roles.extend((self.source() != Source::Records).then_some(ModelRole::ActorInfer));
        roles.extend((0..self.teacher_models().count()).map(ModelRole::Teacher));
        roles.extend(self.reference_model().map(|_| ModelRole::Reference));
        roles.extend(self.has_critic().then_some(ModelRole::Critic));
        roles
    }

    /// The dotted key of the role's settings, such as `actor_train` or `teacher.NAME`.
    pub fn role_key(&self, role: ModelRole) -> String {
        match role {
            ModelRole::Teacher(at) => format!("teacher.{}", &self.teacher.keys()[at]),
            _ => self.placement(role).name.to_owned(),
        }
    }

    /// The GPUs and the number type that `role` asks for.
    pub fn placement(&self, role: ModelRole) -> Placement<'_> {
        let Self { actor_train: train, actor_infer: infer, reference, critic, .. } = self;
        let (name, own, dtype) = match role {
            ModelRole::ActorTrain => ("actor_train", &train.device_mapping, train.model_args.dtype),
            ModelRole::ActorInfer => ("actor_infer", &infer.device_mapping, infer.model_args.dtype),
            ModelRole::Reference => {
                ("reference", &reference.device_mapping, reference.model_args.dtype)
            }
            ModelRole::Teacher(at) => {
                ("teacher", &self.teacher[at].device_mapping, self.teacher[at].model_args.dtype)
            }
            ModelRole::Critic => ("critic", &critic.device_mapping, critic.model_args.dtype),
        };
        Placement { name, gpus: if own.is_empty() { &train.device_mapping } else { own }, dtype }
    }

    /// The role's `strategy_args` as written, without what it inherits from the trainer.
    pub(crate) fn stated_strategy(&self, role: ModelRole) -> &StrategyArgs {
        match role {
            ModelRole::ActorTrain => &self.actor_train.strategy_args,
            ModelRole::ActorInfer => &self.actor_infer.strategy_args,
            ModelRole::Reference => &self.reference.strategy_args,
            ModelRole::Critic => &self.critic.strategy_args,
            ModelRole::Teacher(at) => &self.teacher[at].strategy_args,
        }
    }

    /// The engine that `role` asks for. A frozen model that names none follows the trainer.
    pub fn strategy(&self, role: ModelRole) -> StrategyArgs {
        let mut args = self.stated_strategy(role).clone();
        if matches!(role, ModelRole::Reference | ModelRole::Teacher(_)) {
            let trainer = &self.actor_train.strategy_args;
            // DeepSpeed's settings are mostly the optimizer's.
            let passes_on = trainer.strategy_name != Some(Strategy::DeepspeedTrain);
            if args.strategy_name.is_none() && args.strategy_config.is_empty() && passes_on {
                args.strategy_config.clone_from(&trainer.strategy_config);
            }
            let named = args.strategy_name.or(trainer.strategy_name);
            args.strategy_name = named.map(Strategy::forward_only);
        }
        let each = self.actor_infer.num_gpus_per_worker;
        let is_unsized = args.size_names().iter().all(|it| !args.strategy_config.contains_key(*it));
        if args.strategy_name == Some(Strategy::Sglang) && is_unsized && each > 1 {
            args.strategy_config.insert(SGLANG_SIZES[0].into(), each.into());
        }
        args
    }

    /// Whether some role asks for an outside engine.
    pub fn names_an_engine(&self) -> bool {
        let names = |role| self.stated_strategy(role).strategy_name.is_some();
        self.engines != EngineChoice::BuiltIn && self.model_roles().into_iter().any(names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_without_gpus_of_its_own_follows_the_trainer() {
        let mut config = Config::default();
        config.actor_infer.device_mapping = vec![4];
        assert!(config.placement(ModelRole::Reference).gpus.is_empty());
        config.actor_train.device_mapping = vec![2, 3];
        assert_eq!(config.placement(ModelRole::Reference).gpus, [2, 3]);
        assert_eq!(config.placement(ModelRole::ActorInfer).gpus, [4]);
    }
}
