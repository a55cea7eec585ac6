//! Which engine each role gets on the machine at hand.

use std::collections::BTreeMap;

use reroll_config::{Config, EngineChoice, ModelRole, Strategy};

use crate::{Nodes, Package};

/// What the choice depends on besides the config.
pub struct Machine<'a> {
    /// This machine's GPUs. None if another process hosts the role, so that they do not matter.
    pub gpus: Option<usize>,
    /// Why a package cannot be used, if it cannot.
    pub lacks: &'a dyn Fn(Package) -> Option<String>,
}

#[derive(Debug)]
pub struct Choice {
    pub role: ModelRole,
    pub named: Option<Strategy>,
    /// None for the built-in engine.
    pub engine: Option<Strategy>,
    /// What the named engine lacks here. If it is chosen all the same, the run cannot start.
    pub missing: Vec<String>,
}

pub fn choose(config: &Config, role: ModelRole, machine: &Machine<'_>) -> Choice {
    let named = config.strategy(role).strategy_name;
    let built_in = |missing| Choice { role, named, engine: None, missing };
    let Some(strategy) = named else { return built_in(Vec::new()) };
    if let Some(why) = why_never(config, role, strategy) {
        return built_in(vec![why.to_owned()]);
    }
    let missing = missing(config, (role, strategy), machine);
    let is_used = missing.is_empty() || config.engines == EngineChoice::Named;
    Choice { role, named, engine: named.filter(|_| is_used), missing }
}

/// The devices that a role's outside engine is started on. `engines` are by their roles' keys.
/// transformers takes only the first, except where the config gives it a frozen model on each.
pub fn devices_of<'a>(
    config: &'a Config,
    role: ModelRole,
    engines: &BTreeMap<String, Strategy>,
) -> &'a [u32] {
    let (devices, engine_of) =
        (config.placement(role).gpus, |role| engines.get(&config.role_key(role)).copied());
    let is_on_each = role != ModelRole::ActorInfer
        && config.strategy(role).strategy_name == Some(Strategy::HfInfer)
        && engine_of(ModelRole::ActorTrain) != Some(Strategy::HfTrain);
    match engine_of(role) {
        Some(Strategy::HfTrain | Strategy::HfInfer) if !is_on_each => {
            &devices[..devices.len().min(1)]
        }
        _ => devices,
    }
}

fn why_never(config: &Config, role: ModelRole, strategy: Strategy) -> Option<&'static str> {
    match role {
        _ if config.engines == EngineChoice::BuiltIn => Some("`engines` is built_in"),
        ModelRole::Critic => Some("a critic has no other"),
        ModelRole::ActorInfer if !strategy.is_server() && strategy != Strategy::HfInfer => {
            Some("only vllm, sglang and hf_infer generate")
        }
        ModelRole::Reference | ModelRole::Teacher(_) if strategy.is_server() => {
            Some("a frozen model needs one of the *_infer strategies")
        }
        _ => None,
    }
}

fn missing(
    config: &Config,
    (role, strategy): (ModelRole, Strategy),
    machine: &Machine<'_>,
) -> Vec<String> {
    if role == ModelRole::ActorInfer && !config.actor_infer.server_urls.is_empty() {
        return Vec::new();
    }
    let (package, devices) = (Package::of(strategy), config.placement(role).gpus);
    let (args, is_named) = (config.strategy(role), config.engines == EngineChoice::Named);
    let mut missing = Vec::new();
    let each = args.devices_per_replica();
    if !devices.len().max(1).is_multiple_of(each) {
        let count = devices.len();
        missing.push(format!("its {count} device(s) do not split into replicas of {each}"));
    }
    missing.extend(Nodes(config).holding(devices).err().map(|failure| failure.message));
    let spans_nodes = |own| Nodes(config).holding(own).is_ok_and(|nodes| nodes.len() > 1);
    if strategy.is_server() && devices.chunks(each).any(spans_nodes) {
        missing.push("a server would span nodes: start it yourself, and set server_urls".into());
    }
    if strategy == Strategy::MegatronTrain && config.has_lora() {
        missing.push("LoRA needs fsdp2_train or deepspeed_train".into());
    }
    let Some(gpus) = machine.gpus else {
        let hint = "other processes host it, so only `engines=named` can say that it is there";
        missing.extend((!is_named).then(|| hint.to_owned()));
        return missing;
    };
    missing.extend((machine.lacks)(package));
    let needed = devices.iter().map(|&id| Nodes(config).locate(id).1 as usize + 1).max();
    let needed = needed.unwrap_or(usize::from(package.needs_gpus()));
    if needed > gpus && !(is_named && gpus == 0) {
        missing.push(format!("it needs {needed} GPU(s) on this machine, which has {gpus}"));
    }
    missing
}

#[cfg(test)]
mod tests {
    use super::*;

    fn engines(config: &Config, gpus: Option<usize>, is_installed: bool) -> Vec<Option<Strategy>> {
        let lacks = |_| (!is_installed).then(|| "absent".to_owned());
        let engine = |role| choose(config, role, &Machine { gpus, lacks: &lacks }).engine;
        config.model_roles().into_iter().map(engine).collect()
    }

    #[test]
    fn a_named_engine_is_used_where_it_and_its_gpus_are() {
        let mut config = Config::default();
        config.loss.use_kl_loss = true;
        config.loss.kl_loss_coef = 0.1;
        config.actor_train.strategy_args.strategy_name = Some(Strategy::DeepspeedTrain);
        config.actor_train.device_mapping = vec![0, 1];
        // The last is the critic of the default estimator.
        let outside = [Some(Strategy::DeepspeedTrain), None, Some(Strategy::DeepspeedInfer), None];
        assert_eq!(engines(&config, Some(2), true), outside);
        for (gpus, is_installed) in
            [(Some(1), true), (Some(0), true), (Some(2), false), (None, true)]
        {
            assert_eq!(engines(&config, gpus, is_installed), [None; 4]);
        }
        config.engines = EngineChoice::Named;
        assert_eq!(engines(&config, None, false), outside);
        config.engines = EngineChoice::BuiltIn;
        assert_eq!(engines(&config, Some(2), true), [None; 4]);
    }
}
