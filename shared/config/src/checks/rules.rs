//! The rules that tie keys together.

use crate::types::{ActorWorker, MAX_ROWS, NormType, Source, TrainedRole};
use std::collections::HashSet;

use crate::Config;
use crate::error::{Problem, suggestion};
use crate::node::{Data, Node, is_within, join, overlaps};

const DATA: &str = "actor_train.data_args";
const SHARES: &str = "actor_train.data_args.domain_interleave_probs";
const GROUP_SIZE: &str = "num_return_sequences_in_group";
const LENGTHS: [&str; 3] = ["prompt_length", "response_length", "sequence_length"];
/// Domains are limited because each has a queue, and an entry in several events of each step.
pub(super) const MAX_DOMAINS: usize = 64;
const MAX_DOMAIN_NAME_BYTES: usize = 64;
/// The whole config has to fit in one event, and in a message.
const MAX_CONFIG_BYTES: usize = 128 * 1024;

/// Checks `config`, which was read from `tree`. A rule that reads a key with a `known` problem is
/// skipped: it would complain about a default that the user never chose.
pub(crate) fn broken_rules(config: &Config, tree: &Node, known: &[Problem]) -> Vec<Problem> {
    let mut rules = Rules { config, tree, known, broken: Vec::new() };
    rules.model_and_sampling();
    rules.templates();
    match config.source() {
        Source::Prompts => {
            rules.data();
            rules.prompt_columns();
            rules.lengths();
            rules.domains();
            rules.quotas();
        }
        Source::Episodes => {
            rules.episodes();
            rules.environments();
        }
        Source::Records => {
            rules.data();
            rules.records();
        }
    }
    rules.agent();
    rules.adapter();
    rules.teachers();
    rules.engines();
    rules.token_budget();
    rules.batches();
    rules.algorithm();
    rules.size();
    rules.broken.extend(super::judge::broken_judge_rules(config, tree, known));
    rules.broken.extend(super::rewards::missing_keys(config, tree, known));
    rules.broken
}

/// `worker_cls` has no sensible default, and its absence is how a misspelt domain shows.
pub(crate) fn rewards_without_grader(config: &Config, tree: &Node) -> Vec<Problem> {
    if config.pipeline != crate::Pipeline::Rlvr {
        return Vec::new();
    }
    let rewards = || tree.get("rewards").into_iter().flat_map(Node::entries);
    let graded = || rewards().filter(|(_, r)| r.get("worker_cls").is_some()).map(|(name, _)| name);
    rewards()
        .filter(|(_, reward)| {
            matches!(reward.data, Data::Map(_)) && reward.get("worker_cls").is_none()
        })
        .take(MAX_DOMAINS)
        .map(|(domain, reward)| {
            let key = join("rewards", domain) + ".worker_cls";
            Problem::new(&reward.place, &key, "is required")
                .hint("name a grader, such as `math`")
                .suggest(domain, graded())
        })
        .collect()
}

pub(super) struct Rules<'a> {
    pub config: &'a Config,
    pub tree: &'a Node,
    known: &'a [Problem],
    pub broken: Vec<Problem>,
}

impl Rules<'_> {
    /// Reports a problem with `key`, unless it or one of the `others` that the rule reads has one.
    pub fn refuse(
        &mut self,
        key: &str,
        others: &[&str],
        message: impl Into<String>,
        hint: impl Into<String>,
    ) {
        let is_read = |known: &Problem| {
            overlaps(&known.key, key) || others.iter().any(|other| overlaps(&known.key, other))
        };
        if !self.known.iter().any(is_read) {
            self.broken.push(Problem::new(self.tree.place_of(key), key, message).hint(hint));
        }
    }

    fn prompt_columns(&mut self) {
        const NAMES: [&str; 3] = ["messages", "question", "prompt"];
        let config = self.config;
        for parent in [DATA, "validation.data_args"] {
            let is_set = |name: &&str| !config.get(&join(parent, name)).is_null();
            match NAMES.into_iter().filter(is_set).collect::<Vec<_>>()[..] {
                [] if parent == DATA && !config.has_agent() => self.refuse(
                    &join(DATA, "messages"),
                    &[&join(DATA, "question"), &join(DATA, "prompt")],
                    "this or `prompt` is required",
                    "name the column that holds the conversation, such as `messages: messages`, \
                     or set `question` to a column of plain questions",
                ),
                [first, second, ..] => self.refuse(
                    &join(parent, second),
                    &[],
                    format!("cannot be set together with `{first}`"),
                    "set one of them to null",
                ),
                _ => {}
            }
        }
    }

    fn data(&mut self) {
        if self.config.actor_train.data_args.file_name.is_empty() {
            self.refuse(&join(DATA, "file_name"), &[], "is required", "name the training data");
        }
    }

    fn model_and_sampling(&mut self) {
        let config = self.config;
        if config.policy_model().is_empty() {
            let others = ["actor_train.model_args.model_name_or_path"];
            self.refuse(
                "pretrain",
                &others,
                "is required",
                "name a folder or a Hugging Face model",
            );
        }

        let samplers = [("actor_infer", config.sampling()), ("validation", config.val_sampling())];
        for (role, sampling) in samplers {
            if sampling.stop_strings.iter().any(String::is_empty) {
                let key = join(role, "generating_args.stop_strings");
                self.refuse(
                    &key,
                    &[],
                    "an empty text would end every response at once",
                    "remove it",
                );
            }
        }
    }

    fn lengths(&mut self) {
        let config = self.config;
        if config.response_length.is_none() && config.sequence_length.is_none() {
            let message = "this or `sequence_length` is required";
            self.refuse(
                "response_length",
                &LENGTHS,
                message,
                "give the longest response, in tokens",
            );
        } else if config.max_new_tokens() == 0 {
            let message = format!("leaves no room after a prompt of {}", config.prompt_length);
            self.refuse("sequence_length", &LENGTHS, message, "raise it above `prompt_length`");
        }
        let (prompt, sequence) = ("val_prompt_length", "val_sequence_length");
        match (config.val_prompt_length, config.val_sequence_length) {
            (Some(_), None) => self.needs(prompt, sequence),
            (None, Some(_)) => self.needs(sequence, prompt),
            (Some(length), Some(total)) if total <= length => {
                let message = format!("leaves no room after a prompt of {length}");
                self.refuse(sequence, &[], message, format!("raise it above `{prompt}`"));
            }
            _ => {}
        }
    }

    fn needs(&mut self, key: &str, other: &str) {
        self.refuse(key, &[other], format!("needs `{other}`"), "set both or neither");
    }

    fn token_budget(&mut self) {
        let config = self.config;
        let longest = config.sequence_length().max(config.val_sequence_length.unwrap_or(0));
        if config.rollout_token_budget < longest && config.source() != Source::Records {
            let budget = config.rollout_token_budget;
            let message = format!("{budget} tokens cannot hold one sequence of {longest}");
            let hint = format!("raise it to at least {longest}, or shorten the sequences");
            self.refuse("rollout_token_budget", &LENGTHS, message, hint);
        }
    }

    fn batches(&mut self) {
        let config = self.config;
        let rows = config.rows_per_step();
        if rows > MAX_ROWS {
            let message = format!("a step would have {rows} rows, and the limit is {MAX_ROWS}");
            return self.refuse("rollout_batch_size", &[GROUP_SIZE], message, "lower it");
        }
        self.updates(&config.trained_actor());
        if config.has_critic() {
            self.updates(&config.trained_critic());
        }
    }

    fn updates(&mut self, role: &TrainedRole<'_>) {
        let config = self.config;
        let &TrainedRole { name, training_args: args, devices, devices_per_rank: per_rank } = role;
        let keys = [
            "device_mapping",
            "strategy_args",
            "model_args.ulysses_size",
            "training_args.per_device_train_batch_size",
            "training_args.gradient_accumulation_steps",
        ]
        .map(|key| join(name, key));
        let [mapping, strategy, ulysses, size, steps] = keys.each_ref().map(String::as_str);
        let split = [mapping, strategy, ulysses];
        if devices.iter().collect::<HashSet<_>>().len() < devices.len() {
            return self.refuse(mapping, &[], "names a device twice", "list each once");
        }
        if !devices.len().is_multiple_of(per_rank) {
            let message =
                format!("{} devices do not split into ranks of {per_rank}", devices.len());
            return self.refuse(mapping, &split, message, "change it or the parallel sizes");
        }

        let (rows, per_update) = (config.rows_per_step(), role.rows_per_update());
        if config.source() != Source::Episodes && !rows.is_multiple_of(per_update) {
            let ranks = role.ranks();
            let message = format!(
                "a step's {rows} rows ({} prompts x {} responses) do not split into updates of \
                 {per_update} (batch size {} x {} accumulation steps x {ranks} data-parallel ranks) \
                 for `{name}`",
                config.rollout_batch_size,
                config.num_return_sequences_in_group,
                args.per_device_train_batch_size,
                args.gradient_accumulation_steps,
            );
            let one_rank = if ranks > 1 { format!(" {mapping}=null") } else { String::new() };
            let hint = format!("for one update a step, set {size}=1 {steps}={rows}{one_rank}");
            let others = [&split[..], &[GROUP_SIZE, "adv_estimator", size, steps]].concat();
            self.refuse("rollout_batch_size", &others, message, hint);
        }
    }

    fn domains(&mut self) {
        let rewards = &self.config.rewards;
        let shares = &self.config.actor_train.data_args.domain_interleave_probs;
        if rewards.is_empty() && !self.config.has_agent() {
            let hint = "add a domain, such as `rewards: {math_rule: {worker_cls: math}}`";
            return self.refuse("rewards", &[], "is required", hint);
        }
        if rewards.len().max(shares.len()) > MAX_DOMAINS {
            let key = if rewards.len() > MAX_DOMAINS { "rewards" } else { SHARES };
            return self.refuse(key, &[], format!("has over {MAX_DOMAINS} domains"), "merge some");
        }
        for domain in rewards.keys().filter(|domain| !is_domain_name(domain)) {
            let hint = format!("use 1 to {MAX_DOMAIN_NAME_BYTES} letters, digits, `_` and `-`");
            self.refuse(&join("rewards", domain), &[], "is not a valid name for a domain", hint);
        }
        if shares.is_empty() && rewards.len() > 1 {
            let message = "is required when there are several rewards";
            self.refuse(SHARES, &[], message, "give each domain to train on its share");
        }
        for (domain, &share) in shares {
            let key = join(SHARES, domain);
            if !rewards.contains_key(domain) {
                let hint = suggestion(domain, rewards.keys().map(String::as_str))
                    .unwrap_or_else(|| "add it to `rewards`, or remove it here".into());
                self.refuse(&key, &[&join("rewards", domain)], "this domain has no reward", hint);
            } else if share <= 0.0 {
                let hint = format!("to drop the domain, remove it or pass '~{key}'");
                self.refuse(&key, &[], "a share must be above 0", hint);
            }
        }
    }

    fn quotas(&mut self) {
        if self.broken.iter().any(|broken| is_within(&broken.key, SHARES)) {
            return;
        }
        let prompts = self.config.rollout_batch_size;
        for (domain, _) in self.config.domain_quotas().iter().filter(|(_, quota)| *quota == 0) {
            self.refuse(
                &join(SHARES, domain),
                &[SHARES, "rollout_batch_size"],
                format!("this share of {prompts} prompts rounds down to none"),
                "raise it or `rollout_batch_size`, or remove the domain",
            );
        }
    }

    fn algorithm(&mut self) {
        let config = self.config;
        let actor = &config.actor_train;
        let needs = config.advantages.adv_estimator.needs();
        let by_group = needs.group_method.is_some()
            || [config.advantages.norm_mean_type, config.advantages.norm_std_type]
                .contains(&Some(NormType::Group));
        if config.max_grad_norm == 0.0 && config.source() != Source::Records {
            let hint = "to turn clipping off, use a large number";
            self.refuse("max_grad_norm", &[], "must be above 0", hint);
        }
        if by_group
            && config.pipeline == crate::Pipeline::Rlvr
            && config.num_return_sequences_in_group < 2
        {
            let message =
                "adv_estimator or the group normalisation compares the responses to one prompt";
            self.refuse(GROUP_SIZE, &[], message, "set it to 2 or more");
        }
        if needs.turns && config.source() != Source::Episodes {
            let hint = "use grpo, reinforce or gae";
            self.refuse("adv_estimator", &[], "this one needs the turns of an agentic run", hint);
        }
        if config.async_generation_ratio > 0.0 && config.async_generation_ratio < 1.0 {
            let hint = "use 0 for synchronous training, or 1 to run one step ahead";
            self.refuse("async_generation_ratio", &[], "must be 0 or at least 1", hint);
        }
        if actor.worker_cls == ActorWorker::PolicyGradient && actor.pg_variant.is_none() {
            let hint = "choose ppo, vanilla, tis, topr, cispo or kimi15";
            self.refuse("actor_train.pg_variant", &[], "is required by ActorPGWorker", hint);
        }
        if config.advantages.difficulty_mask
            && config.advantages.difficulty_low_threshold
                >= config.advantages.difficulty_high_threshold
        {
            self.empty_range("difficulty_low_threshold", "difficulty_high_threshold");
        }
        if actor.tis_lower_bound > actor.tis_upper_bound {
            self.empty_range("actor_train.tis_lower_bound", "actor_train.tis_upper_bound");
        }
        for (index, filter) in config.loss.train_infer_correction.filters.iter().enumerate() {
            let key = |name| format!("train_infer_correction.filters.{index}.{name}");
            if filter.ratio_low > filter.ratio_high {
                self.empty_range(&key("ratio_low"), &key("ratio_high"));
            }
            if filter.diff_low > filter.diff_high {
                self.empty_range(&key("diff_low"), &key("diff_high"));
            }
        }
    }

    fn empty_range(&mut self, low: &str, high: &str) {
        self.refuse(low, &[high], format!("leaves nothing between it and `{high}`"), "lower it");
    }

    fn size(&mut self) {
        let json = self.config.to_json();
        let keys = json.as_object().into_iter().flatten();
        let largest = keys.max_by_key(|(_, value)| value.to_string().len());
        if let Some((key, _)) = largest.filter(|_| json.to_string().len() > MAX_CONFIG_BYTES) {
            let message = format!("makes the config larger than {} KiB", MAX_CONFIG_BYTES / 1024);
            self.refuse(key, &[], message, "shorten it");
        }
    }
}

/// A domain's name becomes part of a NATS subject.
pub(super) fn is_domain_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    (1..=MAX_DOMAIN_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed)
}
