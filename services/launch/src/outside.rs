//! Settles which roles get outside engines, and tells the user.

use reroll_config::{Changes, Config, EngineChoice, ModelRole, Strategy};
use reroll_engines::{Choice, Machine, Package, devices_of, overrides_that_fit};
use reroll_protocol::{Failure, Setup};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// What FSDP2 reads of `strategy_config`. The other engines refuse what they do not know.
const FSDP2_KEYS: [&str; 6] = [
    "fsdp_size",
    "param_dtype",
    "reduce_dtype",
    "reshard_after_forward",
    "offload_policy",
    "wrap_policy",
];

/// Keys of `strategy_config` that these engines accept, but that have no effect under reroll.
const DEEPSPEED_UNREAD: [&str; 6] =
    ["optimizer", "scheduler", "fp16", "bf16", "gradient_clipping", "gradient_accumulation_steps"];
const MEGATRON_UNREAD: [&str; 7] = [
    "bf16",
    "fp16",
    "max_grad_norm",
    "calculate_per_token_loss",
    "moe_z_loss_coeff",
    "moe_aux_loss_coeff",
    "moe_router_load_balancing_type",
];

/// The outside engine of each role that has one, by the role's key in the config.
pub type Engines = BTreeMap<String, Strategy>;

/// Where the roles of a config would compute.
pub struct EnginePlan<'a> {
    config: &'a Config,
    gpus: usize,
    choices: Vec<Choice>,
}

impl<'a> EnginePlan<'a> {
    /// `hosts` says whether a role's service runs in this process.
    pub fn new(config: &'a Config, hosts: impl Fn(ModelRole) -> bool) -> Self {
        // Asking for GPUs loads CUDA, which a config without engines has no need of here.
        Self::on(config, if config.names_an_engine() { crate::gpus() } else { 0 }, hosts)
    }

    pub fn on(config: &'a Config, gpus: usize, hosts: impl Fn(ModelRole) -> bool) -> Self {
        let lacks = |package: Package| package.python().err().map(|failure| failure.message);
        let choose = |role| {
            let machine = Machine { gpus: hosts(role).then_some(gpus), lacks: &lacks };
            reroll_engines::choose(config, role, &machine)
        };
        Self { config, gpus, choices: config.model_roles().into_iter().map(choose).collect() }
    }

    pub fn engines(&self) -> Engines {
        let outside = |it: &Choice| Some((self.config.role_key(it.role), it.engine?));
        self.choices.iter().filter_map(outside).collect()
    }

    /// Why a run cannot start on the engines that it would get.
    pub fn refusal(&self) -> Option<String> {
        let why = |it: &Choice| {
            let (engine, role) =
                (it.engine.filter(|_| !it.missing.is_empty())?, self.config.role_key(it.role));
            Some(format!("{role} cannot have {engine}: {}", it.missing.join("; ")))
        };
        let sampler = self.choices.iter().find(|it| it.role == ModelRole::ActorInfer);
        let unfit = sampler.and_then(|it| self.config.why_log_probs_unfit(it.engine?));
        let lines = Vec::from_iter(self.choices.iter().filter_map(why).chain(unfit));
        (!lines.is_empty())
            .then(|| Vec::from_iter(lines.into_iter().chain(self.advice())).join("\n"))
    }

    pub fn settled(&self) -> Result<Engines, Failure> {
        self.refusal().map_or_else(|| Ok(self.engines()), |why| Err(Failure::invalid(why)))
    }

    fn advice(&self) -> Option<String> {
        let overrides = overrides_that_fit(self.config, self.gpus);
        let quoted = overrides
            .iter()
            .map(|it| if it.contains('[') { format!("'{it}'") } else { it.clone() });
        (!overrides.is_empty() && self.config.node_commands.is_empty()).then(|| {
            let (gpus, rows) = (self.gpus, self.config.rows_per_update());
            format!(
                "these overrides fit {gpus} GPU(s), and keep {rows} rows per update: {}",
                Vec::from_iter(quoted).join(" ")
            )
        })
    }

    /// A notice for each role where the built-in engine stands in for what the file asks for.
    pub fn stand_ins(&self) -> Vec<String> {
        let config = self.config;
        let stand_in = |it: &Choice| {
            let is_trainer = it.role == ModelRole::ActorTrain;
            let devices = config.placement(it.role).gpus.len();
            let mut wanted = Vec::from_iter(it.named.map(|name| name.to_string()));
            if devices > 0 && (is_trainer || it.named.is_some()) {
                wanted.push(format!("{devices} GPU(s)"));
            }
            let mut text = format!(
                "{}: the built-in engine stands in for {}",
                config.role_key(it.role),
                wanted.join(" on ")
            );
            if is_trainer {
                text += &format!(", and keeps its {} rows per update", config.rows_per_update());
            }
            text.extend((!it.missing.is_empty()).then(|| format!(": {}", it.missing.join("; "))));
            if !config.strategy(it.role).strategy_config.is_empty() {
                text += "; its strategy_config tunes nothing";
            }
            (it.engine.is_none() && !wanted.is_empty()).then_some(text)
        };
        let advice = self.advice().filter(|_| config.engines == EngineChoice::Auto);
        self.choices.iter().filter_map(stand_in).chain(advice).collect()
    }

    /// The folder of the role's model, if that is on this machine.
    fn model_at_hand(&self, role: ModelRole) -> Option<PathBuf> {
        let name = match role {
            ModelRole::Reference => self.config.reference_model(),
            ModelRole::Teacher(at) => self.config.teacher_models().nth(at).map(|(_, name)| name),
            _ => Some(self.config.policy_model()),
        };
        reroll_text::peek_model(name?, false).ok()?
    }

    /// For `check`: each role, with its engine and devices.
    pub fn rows(&self, is_beyond_built_in: fn(&Path) -> bool) -> Vec<(String, String)> {
        let row = |it: &Choice| {
            let text = match (it.engine, self.config.placement(it.role).gpus) {
                (Some(_), _) => describe(self.config, it.role, &self.engines(), self.gpus),
                (None, _)
                    if self.model_at_hand(it.role).is_some_and(|it| is_beyond_built_in(&it)) =>
                {
                    "transformers, since the built-in engine lacks the model".to_owned()
                }
                (None, [first, ..]) if self.gpus > 0 => {
                    format!("built-in, on GPU {}", *first as usize % self.gpus)
                }
                (None, _) => "built-in, on the CPU".to_owned(),
            };
            (self.config.role_key(it.role), text)
        };
        self.choices.iter().map(row).collect()
    }
}

fn describe(config: &Config, role: ModelRole, engines: &Engines, gpus: usize) -> String {
    let engine = engines[&config.role_key(role)];
    let (devices, urls) = (devices_of(config, role, engines), &config.actor_infer.server_urls);
    if role == ModelRole::ActorInfer && !urls.is_empty() {
        return format!("{engine}, at {}", urls.join(", "));
    }
    let replicas = (devices.len() / config.strategy(role).devices_per_replica()).max(1);
    let runs = devices.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let place = match gpus == 0 || devices.is_empty() {
        true => "the CPU".to_owned(),
        false => format!("GPUs {}", Vec::from_iter(runs).join(",")),
    };
    format!(
        "{engine}, {replicas} {}(s) on {place}",
        if role == ModelRole::ActorInfer { "server" } else { "replica" }
    )
}

/// What a run's outside engines are, how far they have been tried, and what they do not read.
pub fn notices(config: &Config, engines: &Engines, gpus: usize) -> Vec<String> {
    let mut notices = Vec::new();
    for role in config.model_roles() {
        let key = config.role_key(role);
        let Some(&engine) = engines.get(&key) else { continue };
        let package = Package::of(engine);
        notices.push(format!(
            "{key}: {}; {package} {}",
            describe(config, role, engines, gpus),
            package.track_record()
        ));
        let settings = config.strategy(role).strategy_config;
        let is_unread = |name: &&str| match package {
            Package::Transformers => true,
            Package::Fsdp2 => !FSDP2_KEYS.contains(name),
            Package::Deepspeed => DEEPSPEED_UNREAD.contains(name) || name.starts_with("train_"),
            Package::Megatron => MEGATRON_UNREAD.contains(name),
            Package::Vllm if *name == "VLLM_USE_V1" => true,
            Package::Vllm | Package::Sglang => *name == "load_format" && settings[*name] == "dummy",
        };
        let unread = Vec::from_iter(settings.keys().map(String::as_str).filter(is_unread));
        if !unread.is_empty() {
            notices.push(format!(
                "no effect in {key}'s strategy_config (see docs/guides/engines.md): {}",
                unread.join(", ")
            ));
        }
    }
    if engines.contains_key("actor_train") && config.actor_train.model_args.ulysses_size > 1 {
        notices.push(
            "ulysses_size counts towards the rows per update, but no sequence is split".into(),
        );
    }
    if !engines.is_empty() && config.exact == Some(true) {
        notices.push("`exact: true` has no effect on outside engines, where a recovery may end on other bits".into());
    }
    notices
}

/// A run's engines after `changes`. Its checkpoints are one engine's, so only a fork that names
/// `engines` chooses anew.
pub fn after(
    plan: &EnginePlan<'_>,
    known: &Engines,
    changes: &Changes,
) -> Result<Engines, Failure> {
    if changes.contains_key("engines") {
        return plan.settled();
    }
    let (mut engines, chosen) = (known.clone(), plan.engines());
    for role in plan.config.model_roles() {
        let key = plan.config.role_key(role);
        let is_renamed = changes.contains_key(&format!("{key}.strategy_args.strategy_name"));
        if is_renamed && engines.get(&key) != chosen.get(&key) {
            return Err(Failure::invalid(format!(
                "{key}.strategy_args.strategy_name: a run keeps its engines; fork it with engines=named"
            )));
        }
        let is_frozen = matches!(role, ModelRole::Reference | ModelRole::Teacher(_));
        if is_frozen && engines.contains_key("actor_train") && !engines.contains_key(&key) {
            engines.extend(chosen.get(&key).map(|engine| (key, *engine)));
        }
    }
    Ok(engines)
}

/// What decides how the trainer's checkpoints are cut, for an engine that cannot cut them anew.
pub fn shard_layout(config: &Config, engines: &Engines) -> Option<String> {
    let (args, ranks) =
        (&config.actor_train.strategy_args, config.actor_train.device_mapping.len().max(1));
    let settings = &args.strategy_config;
    let cuts = match engines.get("actor_train")? {
        Strategy::DeepspeedTrain => {
            let stage = settings.get("zero_optimization").and_then(|zero| zero["stage"].as_u64());
            vec![format!("stage {}", stage.unwrap_or(2))]
        }
        Strategy::MegatronTrain => {
            let sizes = settings
                .keys()
                .filter(|name| name.ends_with("parallel_size") && args.size(name) > 1);
            let mut sizes = Vec::from_iter(sizes.map(|name| format!("{name} {}", args.size(name))));
            sizes.sort();
            sizes
        }
        _ => return None,
    };
    Some([vec![format!("{ranks} rank(s)")], cuts].concat().join(", "))
}

/// How many rollout workers keep a run's servers busy.
pub fn rollout_workers(setup: &Setup) -> usize {
    const WORKERS_MAX: usize = 32;
    let config = &setup.config;
    if setup.engine(ModelRole::ActorInfer).is_none() {
        return 1;
    }
    let infer = &config.actor_infer;
    let started = devices_of(config, ModelRole::ActorInfer, &setup.inputs.engines).len()
        / config.strategy(ModelRole::ActorInfer).devices_per_replica();
    let servers =
        if infer.server_urls.is_empty() { started.max(1) } else { infer.server_urls.len() };
    (servers * config.max_running_requests).div_ceil(config.rollout_task_size).min(WORKERS_MAX)
}
