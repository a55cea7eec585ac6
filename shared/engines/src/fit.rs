//! Overrides that put a config on fewer GPUs, with the same rows in each update.

use reroll_config::{Config, ModelRole, Strategy, StrategyArgs};

const EXPERTS: &str = "expert_model_parallel_size";
/// These keys describe pipeline-parallel stages, and are cleared if their number changes.
const STAGE_KEYS: [&str; 4] = [
    "virtual_pipeline_model_parallel_size",
    "pipeline_model_parallel_layout",
    "account_for_embedding_in_pipeline_split",
    "account_for_loss_in_pipeline_split",
];

/// Overrides for one node with this many GPUs. Whether the model fits their memory is not checked.
pub fn overrides_that_fit(config: &Config, gpus: usize) -> Vec<String> {
    let is_attached =
        |role| role == ModelRole::ActorInfer && !config.actor_infer.server_urls.is_empty();
    let is_beyond = |&role: &ModelRole| {
        !is_attached(role) && config.placement(role).gpus.iter().any(|&id| id as usize >= gpus)
    };
    let roles = config.model_roles().into_iter().filter(|_| gpus > 0).filter(is_beyond);
    roles.flat_map(|role| fit(config, role, gpus)).collect()
}

fn fit(config: &Config, role: ModelRole, gpus: usize) -> Vec<String> {
    let (key, stated) = (config.role_key(role), config.strategy(role));
    let gpus = gpus.min(config.placement(role).gpus.len());
    let mut args = narrowed(&stated, gpus);
    let each = args.devices_per_replica();
    let (mut replicas, mut overrides) = (gpus / each, Vec::new());

    let trained = match role {
        ModelRole::ActorTrain => {
            let own = &config.actor_train;
            Some((config.rows_per_update(), &own.training_args, own.model_args.ulysses_size))
        }
        ModelRole::Critic => {
            let own = &config.critic;
            Some((config.critic_rows_per_update(), &own.training_args, own.model_args.ulysses_size))
        }
        _ => None,
    };
    if let Some((rows, training, ulysses_size)) = trained {
        let microbatches = rows / training.per_device_train_batch_size;
        replicas = largest_divisor(microbatches, replicas);
        let steps = microbatches / replicas;
        overrides.push(format!("{key}.training_args.gradient_accumulation_steps={steps}"));
        overrides.extend((ulysses_size > 1).then(|| format!("{key}.model_args.ulysses_size=1")));
    }
    let devices = Vec::from_iter((0..replicas * each).map(|id| id.to_string()));
    overrides.push(format!("{key}.device_mapping=[{}]", devices.join(",")));

    let is_megatron =
        matches!(args.strategy_name, Some(Strategy::MegatronTrain | Strategy::MegatronInfer));
    if is_megatron && args.size(EXPERTS) > 1 {
        let room = replicas * args.size("context_parallel_size");
        let fits =
            |size: &usize| args.size(EXPERTS).is_multiple_of(*size) && room.is_multiple_of(*size);
        let size = (1..=room).rev().find(fits).unwrap_or(1);
        args.strategy_config.insert(EXPERTS.into(), size.into());
    }
    let changed =
        args.strategy_config.iter().filter(|(name, to)| stated.strategy_config[*name] != **to);
    overrides.extend(
        changed.map(|(name, to)| format!("{key}.strategy_args.strategy_config.{name}={to}")),
    );
    overrides
}

/// Lowers parallel sizes, the last first, until one replica fits. A divisor of a size that suited
/// the model's heads and layers suits them too.
fn narrowed(stated: &StrategyArgs, gpus: usize) -> StrategyArgs {
    let mut args = stated.clone();
    for name in stated.size_names().iter().rev() {
        let size = args.size(name).max(1);
        let room = gpus / (args.devices_per_replica() / size);
        if size == 1 || size <= room {
            continue;
        }
        args.strategy_config.insert((*name).into(), largest_divisor(size, room).into());
        if *name == "pipeline_model_parallel_size" {
            let stages =
                args.strategy_config.iter_mut().filter(|(key, _)| STAGE_KEYS.contains(&&***key));
            stages.for_each(|(_, value)| *value = serde_json::Value::Null);
        }
    }
    args
}

fn largest_divisor(number: usize, most: usize) -> usize {
    (1..=most).rev().find(|&divisor| number.is_multiple_of(divisor)).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_layout_fits_any_smaller_node_and_keeps_its_rows_per_update() {
        for (tensor, stages, replicas, steps) in
            [(1, 1, 16, 4), (2, 2, 3, 1), (4, 2, 2, 5), (8, 4, 1, 2)]
        {
            let mut config = Config::default();
            let train = &mut config.actor_train;
            train.device_mapping = (0..tensor * stages * replicas).collect();
            train.training_args.gradient_accumulation_steps = steps;
            train.strategy_args.strategy_name = Some(Strategy::MegatronTrain);
            train.strategy_args.strategy_config = [
                ("tensor_model_parallel_size".into(), tensor.into()),
                ("pipeline_model_parallel_size".into(), stages.into()),
            ]
            .into();
            for gpus in 1..12 {
                let (changes, _) =
                    config.parse_overrides(&overrides_that_fit(&config, gpus)).unwrap();
                let fitted = config.with_changes(&changes).unwrap();
                let (devices, args) =
                    (&fitted.actor_train.device_mapping, &fitted.actor_train.strategy_args);
                assert!(
                    devices.len() <= gpus
                        && devices.len().is_multiple_of(args.devices_per_replica())
                );
                assert_eq!(fitted.rows_per_update(), config.rows_per_update());
                assert_eq!(overrides_that_fit(&fitted, gpus), [""; 0]);
            }
        }
    }
}
