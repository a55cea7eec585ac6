//! Values that follow from the keys. They are meaningful for a valid config, and never panic.

use super::{Config, DataArgs, GeneratingArgs, Source, Strategy, StrategyArgs, TrainingArgs};

/// Shares that sum to 1 within this are used as written: dividing by a sum that is off by a
/// rounding error would move a quota that ROLL computes correctly.
const SHARE_SUM_TOLERANCE: f64 = 1e-9;

/// How responses are sampled.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    /// Divides the logits. 0 is greedy.
    pub temperature: f64,
    /// The probability mass that is kept. 1 keeps all.
    pub top_p: f64,
    /// How many of the likeliest tokens are kept. `None` keeps all.
    pub top_k: Option<usize>,
    /// 1 is no penalty.
    pub repetition_penalty: f64,
    /// Texts that end a response.
    pub stop_strings: Vec<String>,
    /// The longest response, in tokens.
    pub max_new_tokens: usize,
    /// Responses per prompt.
    pub num_return_sequences: usize,
}

impl Sampling {
    fn new(args: &GeneratingArgs, max_new_tokens: usize, num_return_sequences: usize) -> Self {
        Self {
            temperature: args.temperature,
            top_p: args.top_p,
            top_k: usize::try_from(args.top_k).ok().filter(|&k| k > 0),
            repetition_penalty: args.repetition_penalty,
            stop_strings: args.stop_strings.clone(),
            max_new_tokens,
            num_return_sequences,
        }
    }
}

/// What decides the mini-batch of a role that is trained.
pub(crate) struct TrainedRole<'a> {
    pub name: &'static str,
    pub training_args: &'a TrainingArgs,
    pub devices: &'a [u32],
    pub devices_per_rank: usize,
}

impl TrainedRole<'_> {
    pub fn ranks(&self) -> usize {
        (self.devices.len() / self.devices_per_rank).max(1)
    }

    pub fn rows_per_update(&self) -> usize {
        let args = self.training_args;
        args.per_device_train_batch_size
            .saturating_mul(args.gradient_accumulation_steps)
            .saturating_mul(self.ranks())
    }
}

fn devices_per_rank(strategy: &StrategyArgs, ulysses_size: usize) -> usize {
    match strategy.strategy_name {
        Some(Strategy::MegatronTrain) => strategy.devices_per_replica(),
        _ => ulysses_size.max(1),
    }
}

impl Config {
    /// The key, if any, by which the sampler's log-probs enter the loss. Otherwise they are only
    /// compared with the trainer's.
    pub fn why_sampler_log_probs_train(&self) -> Option<&'static str> {
        let correction = &self.loss.train_infer_correction;
        let corrects =
            correction.is_weight.enabled || correction.filters.iter().any(|it| it.enabled);
        let uses = [
            ("async_generation_ratio", self.staleness() > 0),
            ("train_infer_correction", corrects),
            ("add_token_level_kl", self.advantages.add_token_level_kl),
            ("teacher", self.has_teachers()),
        ];
        uses.into_iter().find_map(|(key, is_used)| is_used.then_some(key))
    }

    /// Why `engine` cannot give the log-probs that the loss needs: those of the whole distribution,
    /// as the trainer computes them.
    pub fn why_log_probs_unfit(&self, engine: super::Strategy) -> Option<String> {
        let (key, sampling) = (self.why_sampler_log_probs_train()?, self.sampling());
        let is_cut = sampling.top_p < 1.0 || sampling.top_k.is_some();
        let is_penalised = sampling.repetition_penalty != 1.0;
        let is_unfit = match engine {
            super::Strategy::Vllm => self.log_prob_temperature() != 1.0 && (is_cut || is_penalised),
            super::Strategy::HfInfer => false,
            _ => is_penalised && self.temperature_scaled_log_probs,
        };
        is_unfit.then(|| {
            format!(
                "`{key}` trains on the sampler's log-probs, and with these generating_args {engine} \
                 does not give those that the trainer computes; add \
                 'actor_infer.generating_args={{top_p:1,top_k:0,repetition_penalty:1}}', or \
                 temperature_scaled_log_probs=false"
            )
        })
    }

    /// The longest prompt plus the longest response, in tokens.
    pub fn sequence_length(&self) -> usize {
        let response_length = self.response_length.unwrap_or(0);
        self.sequence_length.unwrap_or(self.prompt_length.saturating_add(response_length))
    }

    /// The longest training response, in tokens.
    pub fn max_new_tokens(&self) -> usize {
        if self.source() == Source::Episodes {
            return self.turn_generating_args(false).1;
        }
        if self.has_agent() {
            return self.response_length.unwrap_or(self.sequence_length());
        }
        self.sequence_length().saturating_sub(self.prompt_length)
    }

    /// The longest validation prompt, in tokens.
    pub fn val_prompt_length(&self) -> usize {
        self.val_prompt_length.unwrap_or(self.prompt_length)
    }

    /// The longest validation response, in tokens.
    pub fn val_max_new_tokens(&self) -> usize {
        if self.has_agent() {
            return self.max_new_tokens();
        }
        let sequence_length = self.val_sequence_length.unwrap_or(self.sequence_length());
        sequence_length.saturating_sub(self.val_prompt_length())
    }

    /// The folder or Hugging Face name of the model that training starts from.
    pub fn policy_model(&self) -> &str {
        self.actor_train.model_args.model_name_or_path.as_deref().unwrap_or(&self.pretrain)
    }

    /// The reference model, if DPO or a KL term with a weight above 0 needs one.
    pub fn reference_model(&self) -> Option<&str> {
        let in_loss = self.loss.use_kl_loss && self.loss.kl_loss_coef > 0.0;
        let in_reward = self.advantages.add_token_level_kl && self.advantages.init_kl_coef > 0.0;
        let is_policy = self.pretrain.is_empty() || self.has_lora();
        let fallback = if is_policy { self.policy_model() } else { &self.pretrain };
        let teacher = self.teacher_models().next().map(|(_, model)| model);
        let named = self.reference.model_args.model_name_or_path.as_deref();
        let is_needed = in_loss || in_reward || self.pipeline == super::Pipeline::Dpo;
        is_needed.then(|| named.or(teacher).unwrap_or(fallback))
    }

    /// Whether a critic is trained beside the policy.
    pub fn has_critic(&self) -> bool {
        self.advantages.adv_estimator.needs().critic && self.source() != Source::Records
    }

    /// The folder or Hugging Face name of the model that the critic starts from, if there is one.
    pub fn critic_model(&self) -> Option<&str> {
        let named = self.critic.model_args.model_name_or_path.as_deref();
        let shared = self.reward_pretrain.as_deref().filter(|name| !name.is_empty());
        self.has_critic().then(|| named.or(shared).unwrap_or(self.policy_model()))
    }

    /// Whether some domain replaces groups that fail a query filter.
    pub fn filters_queries(&self) -> bool {
        let mut kinds = self.rewards.values().map(|reward| reward.query_filter_config.kind);
        kinds.any(|kind| kind != super::QueryFilterKind::NoFilter)
    }

    /// Responses per step. An episode counts as one, and so does a pair.
    pub fn rows_per_step(&self) -> usize {
        if self.source() == Source::Records {
            return self.rows_per_update();
        }
        self.rollout_batch_size.saturating_mul(self.num_return_sequences_in_group)
    }

    pub(crate) fn trained_actor(&self) -> TrainedRole<'_> {
        let role = &self.actor_train;
        TrainedRole {
            name: "actor_train",
            training_args: &role.training_args,
            devices: &role.device_mapping,
            devices_per_rank: devices_per_rank(&role.strategy_args, role.model_args.ulysses_size),
        }
    }

    pub(crate) fn trained_critic(&self) -> TrainedRole<'_> {
        let role = &self.critic;
        TrainedRole {
            name: "critic",
            training_args: &role.training_args,
            devices: &role.device_mapping,
            devices_per_rank: devices_per_rank(&role.strategy_args, role.model_args.ulysses_size),
        }
    }

    /// The data-parallel ranks that ROLL would train this file with; 1 without a device mapping.
    pub fn data_parallel_size(&self) -> usize {
        self.trained_actor().ranks()
    }

    /// Responses per optimizer update: the mini-batch, over all of ROLL's ranks.
    pub fn rows_per_update(&self) -> usize {
        self.trained_actor().rows_per_update()
    }

    /// Responses per update of the critic.
    pub fn critic_rows_per_update(&self) -> usize {
        self.trained_critic().rows_per_update()
    }

    /// Optimizer updates per step, over all of `ppo_epochs`.
    pub fn updates_per_step(&self) -> usize {
        (self.rows_per_step() / self.rows_per_update().max(1)).saturating_mul(self.ppo_epochs)
    }

    /// k, where step n samples from policy max(0, n - k).
    pub fn staleness(&self) -> u64 {
        self.async_generation_ratio.ceil() as u64
    }

    /// Each trained domain's prompts per step, in batch order. They sum to `rollout_batch_size`,
    /// and in a valid config each is at least 1.
    pub fn domain_quotas(&self) -> Vec<(String, usize)> {
        if self.source() == Source::Records {
            return vec![(super::RECORDS_DOMAIN.to_owned(), self.rows_per_step())];
        }
        let prompts = self.rollout_batch_size;
        let shares = &self.actor_train.data_args.domain_interleave_probs;
        if shares.is_empty() && self.source() == Source::Prompts {
            return self.domains().take(1).map(|domain| (domain.to_owned(), prompts)).collect();
        }
        let sum: f64 = shares.values().sum();
        let divisor = if (sum - 1.0).abs() <= SHARE_SUM_TOLERANCE { 1.0 } else { sum };
        let mut left = prompts;
        let mut quotas = Vec::with_capacity(shares.len());
        for (index, (domain, share)) in shares.iter().enumerate() {
            let rounded_down = (share / divisor * prompts as f64) as usize;
            let quota = if index + 1 == shares.len() { left } else { rounded_down.min(left) };
            left -= quota;
            quotas.push((domain.clone(), quota));
        }
        quotas
    }

    /// The validation files and their columns: those of training, except where `validation` names
    /// its own.
    pub fn val_data_args(&self) -> DataArgs {
        let own = self.validation.data_args.clone();
        let train = self.actor_train.data_args.clone();
        let subset =
            own.subset.or(train.subset.clone().filter(|_| own.file_name == train.file_name));
        let mut args = DataArgs { file_name: own.file_name, split: own.split, subset, ..train };
        if own.messages.is_some() || own.question.is_some() || own.prompt.is_some() {
            (args.messages, args.question, args.prompt) = (own.messages, own.question, own.prompt);
        }
        if own.ground_truth.is_some() || own.ground_truth_after.is_some() {
            args.ground_truth_after = own.ground_truth_after;
        }
        args.ground_truth = own.ground_truth.unwrap_or(args.ground_truth);
        args.tag = own.tag.unwrap_or(args.tag);
        args.id = own.id.unwrap_or(args.id);
        args
    }

    /// How training responses are sampled.
    pub fn sampling(&self) -> Sampling {
        if self.source() == Source::Episodes {
            let (args, longest) = self.turn_generating_args(false);
            return Sampling::new(&args, longest, self.train_env_manager.group_size);
        }
        let args = &self.actor_infer.generating_args.sampling;
        Sampling::new(args, self.max_new_tokens(), self.num_return_sequences_in_group)
    }

    /// How validation responses are sampled.
    pub fn val_sampling(&self) -> Sampling {
        if self.source() == Source::Episodes {
            let (args, longest) = self.turn_generating_args(true);
            return Sampling::new(&args, longest, self.val_env_manager.group_size);
        }
        let args = &self.validation.generating_args;
        Sampling::new(&args.sampling, self.val_max_new_tokens(), args.num_return_sequences)
    }

    /// What sampler, trainer and reference divide logits by before they take log-probs.
    pub fn log_prob_temperature(&self) -> f64 {
        let of_turns = self.train_env_manager.generating_args.temperature;
        let temperature = of_turns.unwrap_or(self.actor_infer.generating_args.sampling.temperature);
        if self.temperature_scaled_log_probs
            && temperature > 0.0
            && self.source() != Source::Records
        {
            temperature
        } else {
            1.0
        }
    }
}
