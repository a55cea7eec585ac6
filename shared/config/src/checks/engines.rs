//! The rules for outside engines.

use std::net::IpAddr;

use super::Condition;
use super::rules::Rules;
use crate::types::MAX_DEVICES;
use crate::{Config, ModelRole, Strategy};

/// Entries of `strategy_config` that would put a secret into the log, and what to do instead.
const SECRETS: [(&str, &str); 4] = [
    ("api_key", KEYED),
    ("admin_api_key", KEYED),
    ("hf_token", "put it in the environment variable HF_TOKEN"),
    ("ssl_keyfile_password", "servers are reached over plain HTTP"),
];

const KEYED: &str =
    "servers that reroll starts get a random key; REROLL_SERVER_KEY holds that of your own";

pub(super) fn idle(config: &Config) -> Vec<Condition> {
    let has_servers =
        config.actor_infer.strategy_args.strategy_name.is_some_and(Strategy::is_server);
    vec![
        (
            &[
                "max_running_requests",
                "actor_infer.server_timeout_s",
                "actor_infer.probe_tolerance",
            ],
            !has_servers,
            "`actor_infer` names neither `vllm` nor `sglang`",
        ),
        (
            &["actor_train.strategy_args.strategy_config"],
            config.actor_train.strategy_args.strategy_name.is_none(),
            "no `strategy_name` is set",
        ),
        (
            &["actor_infer.strategy_args.strategy_config"],
            config.actor_infer.strategy_args.strategy_name.is_none(),
            "no `strategy_name` is set",
        ),
        (
            &["actor_infer.strategy_args.strategy_config"],
            !config.actor_infer.server_urls.is_empty(),
            "the servers of `server_urls` are running already",
        ),
        (
            &["node_commands", "num_gpus_per_node"],
            !config.names_an_engine(),
            "no outside engine is used",
        ),
        (
            &["actor_infer.num_gpus_per_worker"],
            config.strategy(ModelRole::ActorInfer) == config.actor_infer.strategy_args,
            "the parallel sizes in `strategy_config` decide it",
        ),
        (
            &["actor_infer.weight_transfer"],
            !config.broadcasts_weights()
                && config.actor_infer.weight_transfer != Default::default(),
            "it is for whole weights on their way to vLLM or SGLang",
        ),
        (&["node_address"], config.node_commands.is_empty(), "`node_commands` is empty"),
    ]
}

impl Rules<'_> {
    pub(super) fn engines(&mut self) {
        let config = self.config;
        config.model_roles().into_iter().for_each(|role| self.strategy(role));
        self.server_urls();
        if config.broadcasts_weights() && config.broadcasting_gpu().is_none() {
            let message = "`nccl` needs a GPU of actor_train's that no server uses";
            self.refuse("actor_infer.weight_transfer", &[], message, "use `files`");
        }
        if config.node_commands.is_empty() {
            return;
        }
        if config.node_address.as_ref().is_none_or(|text| text.parse::<IpAddr>().is_err()) {
            let hint = "set it to the address at which the other nodes reach this one";
            self.refuse("node_address", &[], "must be an IP address, with `node_commands`", hint);
        }
        if config.num_gpus_per_node.is_none() {
            self.refuse("node_commands", &[], "needs `num_gpus_per_node`", "set that too");
        }
        if config.node_commands.iter().any(|command| command.trim().is_empty()) {
            self.refuse("node_commands", &[], "has an empty entry", "write one like `ssh gpu-2`");
        }
    }

    fn strategy(&mut self, role: ModelRole) {
        let (args, parent) = (self.config.stated_strategy(role), self.config.role_key(role));
        let entry = |name: &str| format!("{parent}.strategy_args.strategy_config.{name}");
        let is_trained = matches!(role, ModelRole::ActorTrain | ModelRole::Critic);
        if let Some(name) = args.strategy_name.filter(|name| is_trained && !name.trains()) {
            let hint = "use fsdp2_train, deepspeed_train or megatron_train";
            let key = format!("{parent}.strategy_args.strategy_name");
            self.refuse(&key, &[], format!("{name} cannot train"), hint);
        }
        for name in args.size_names() {
            let size = args.strategy_config.get(*name).filter(|value| !value.is_null());
            let is_valid = |size| (1..=MAX_DEVICES as u64).contains(&size);
            if size.is_some_and(|size| !size.as_u64().is_some_and(is_valid)) {
                let message = format!("must be a whole number from 1 to {MAX_DEVICES}");
                self.refuse(&entry(name), &[], message, "it counts GPUs");
            }
        }
        for (secret, hint) in SECRETS {
            for name in args.strategy_config.keys().filter(|it| it.replace('-', "_") == secret) {
                self.refuse(&entry(name.as_str()), &[], "would be stored in the run's log", hint);
            }
        }
    }

    fn server_urls(&mut self) {
        const KEY: &str = "actor_infer.server_urls";
        let infer = &self.config.actor_infer;
        let is_plain = |url: &String| {
            let rest = url.strip_prefix("http://");
            rest.is_some_and(|rest| !rest.is_empty() && !rest.contains(['@', '?', '#', ' ']))
        };
        if !infer.server_urls.iter().all(is_plain) {
            let hint = "write each like http://10.0.0.5:8000; a key goes into REROLL_SERVER_KEY";
            self.refuse(KEY, &[], "takes plain http:// addresses, without credentials", hint);
        }
        let is_server = infer.strategy_args.strategy_name.is_some_and(Strategy::is_server);
        if !infer.server_urls.is_empty() && !is_server {
            let name = "actor_infer.strategy_args.strategy_name";
            let hint = format!("set {name} to vllm or sglang");
            self.refuse(KEY, &[name], "does not say which engine they run", hint);
        }
    }
}
