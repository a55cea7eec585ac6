//! The keys of the model roles and of validation.

use indexmap::IndexMap;

use super::{ActorWorker, LrScheduler, PgVariant, StrategyArgs, choice, settings};
use super::{MAX_GROUP_SIZE, MAX_ROWS, MAX_TOKENS};

/// Bounds device ids and parallel sizes.
pub(crate) const MAX_DEVICES: usize = 1 << 16;

settings! {
    /// The policy that is trained.
    pub struct ActorTrain {
        /// The model.
        pub model_args: TrainModelArgs,
        /// The optimizer and its schedule.
        pub training_args: TrainingArgs,
        /// The training data. Validation reads its files with the same columns and template.
        pub data_args: DataArgs,
        /// The family of policy losses, by ROLL's class name or path.
        pub worker_cls: ActorWorker,
        /// The policy loss. `ActorPGWorker` requires it, and `ActorWorker` does not read it.
        pub pg_variant: Option<PgVariant>,
        /// For `tis`: the ratio's lower bound.
        #[schemars(range(min = 0))]
        pub tis_lower_bound: f64,
        /// For `tis`: the ratio's upper bound.
        #[schemars(range(min = 0))]
        pub tis_upper_bound: f64 = 1.0,
        /// For `topr`: the weight of responses that score above 0.
        #[schemars(range(min = 0))]
        pub topr_positive_weight: f64 = 1.0,
        /// For `topr`: the weight of all other responses.
        #[schemars(range(min = 0))]
        pub topr_negative_weight: f64 = 1.0,
        /// For `cispo`: how far the weight may fall below 1.
        #[schemars(range(min = 0))]
        pub cispo_epsilon_low: f64 = 0.1,
        /// For `cispo`: how far the weight may rise above 1.
        #[schemars(range(min = 0))]
        pub cispo_epsilon_high: f64 = 0.1,
        /// For `cispo`: drops the tokens that PPO would clip.
        pub cispo_use_unified_mask: bool,
        /// For `kimi15`: the weight of the squared log-ratio.
        #[schemars(range(min = 0))]
        pub kimi15_tau: f64 = 0.1,
        /// `false` divides the gradient by data-parallel ranks x accumulation steps.
        pub apply_loss_scale: bool = true,
        /// Tokens per micro-batch, which bounds memory. 0 leaves it to the engine.
        #[schemars(range(max = MAX_TOKENS))]
        pub max_tokens_per_microbatch_in_train: usize,
        /// The GPUs that the file is written for, as a list or as `list(range(A,B))`. Their number
        /// sets the rows per update, on any machine. An outside engine has a rank on each. The
        /// built-in engine trains on the first, or on the CPU of a machine without GPUs.
        #[schemars(inner(range(max = MAX_DEVICES)))]
        pub device_mapping: Vec<u32>,
        /// The engine, and how it splits the model over those GPUs.
        pub strategy_args: StrategyArgs,
        /// Agentic: `batch_adjust_mode` makes the rows a multiple of this x data-parallel ranks.
        #[schemars(range(min = 1, max = MAX_ROWS))]
        pub infer_batch_size: usize = 16,
        /// Environment variables for this role, on top of the global ones.
        pub system_envs: crate::SystemEnvs,
    }
}

settings! {
    /// The policy as it is sampled from. Its weights are `actor_train`'s.
    pub struct ActorInfer {
        /// The model.
        pub model_args: InferModelArgs,
        /// Sampling for training.
        pub generating_args: InferGeneratingArgs,
        /// The GPUs that servers are started on. The built-in engine generates on the first.
        /// Unset: `actor_train`'s.
        #[schemars(inner(range(max = MAX_DEVICES)))]
        pub device_mapping: Vec<u32>,
        /// The engine: `vllm` or `sglang`.
        pub strategy_args: StrategyArgs,
        /// With `sglang` and no parallel size in `strategy_config`: its `tp_size`.
        #[schemars(range(min = 1, max = MAX_DEVICES))]
        pub num_gpus_per_worker: usize = 1,
        /// Running servers of that engine, such as `http://10.0.0.5:8000`. Without any, the rollout
        /// service starts its own.
        pub server_urls: Vec<String>,
        /// Seconds that a server may fail its health check, and that a task waits while none works.
        #[schemars(range(max = 86_400), extend("exclusiveMinimum" = 0))]
        pub server_timeout_s: f64 = 120.0,
        /// After a reload, a server's log-probs for a fixed text may be this far from the
        /// trainer's, on average. A quantised server may need more.
        #[schemars(extend("exclusiveMinimum" = 0))]
        pub probe_tolerance: f64 = 0.25,
        /// How vLLM's and SGLang's servers get new weights.
        pub weight_transfer: WeightTransfer,
        /// Environment variables for this role, on top of the global ones.
        pub system_envs: crate::SystemEnvs,
    }
}

settings! {
    /// The frozen model that KL terms are measured against.
    pub struct Reference {
        /// The model.
        pub model_args: ReferenceModelArgs,
        /// Its GPUs. The built-in engine uses the first. Unset: `actor_train`'s.
        #[schemars(inner(range(max = MAX_DEVICES)))]
        pub device_mapping: Vec<u32>,
        /// The engine. Unset: the forward-only form of `actor_train`'s.
        pub strategy_args: StrategyArgs,
        /// Agentic: as `actor_train`'s.
        #[schemars(range(min = 1, max = MAX_ROWS))]
        pub infer_batch_size: usize = 16,
        /// Environment variables for this role, on top of the global ones.
        pub system_envs: crate::SystemEnvs,
    }
}

settings! {
    /// The value model that `gae` trains beside the policy.
    pub struct Critic {
        /// The model.
        pub model_args: CriticModelArgs,
        /// The optimizer and its schedule. The critic makes one pass over each step's rows.
        pub training_args: TrainingArgs,
        /// The GPUs that the file is written for. Their number sets the critic's rows per update.
        /// The built-in engine trains it on the first. Unset: on `actor_train`'s, as one rank.
        #[schemars(inner(range(max = MAX_DEVICES)))]
        pub device_mapping: Vec<u32>,
        /// How the file splits the model over those GPUs.
        pub strategy_args: StrategyArgs,
        /// Agentic: as `actor_train`'s.
        #[schemars(range(min = 1, max = MAX_ROWS))]
        pub infer_batch_size: usize = 16,
        /// Environment variables for this role, on top of the global ones.
        pub system_envs: crate::SystemEnvs,
    }
}

settings! {
    /// Held-out data, and how it is sampled.
    pub struct Validation {
        /// The held-out data.
        pub data_args: ValidationDataArgs,
        /// Sampling for validation.
        pub generating_args: ValidationGeneratingArgs,
    }
}

choice! {
    /// The type that a model computes in.
    #[derive(Default)]
    pub enum Dtype {
        /// 32-bit floats.
        Fp32,
        /// bfloat16 where the hardware has it, else 32-bit floats.
        #[default]
        Bf16,
    }
}

settings! {
    /// The model that is trained.
    pub struct TrainModelArgs {
        /// A folder or a Hugging Face name. Unset: `pretrain`.
        #[schemars(length(min = 1))]
        pub model_name_or_path: Option<String>,
        /// The type that training computes in. Master weights are always 32-bit.
        pub dtype: Dtype,
        /// Trains only a low-rank adapter on these projections: `all-linear`, a list such as
        /// `q_proj,v_proj`, or a regular expression for whole module names.
        #[schemars(length(min = 1))]
        pub lora_target: Option<String>,
        /// The adapter's rank.
        #[schemars(range(min = 1, max = 1024))]
        pub lora_rank: usize = 8,
        /// The adapter is scaled by this over its rank. 0 is twice the rank.
        #[schemars(range(max = MAX_ROWS))]
        pub lora_alpha: usize,
        /// With `fsdp2_train`: GPUs that share one sequence, and so count as one rank.
        #[schemars(range(min = 1, max = MAX_DEVICES))]
        pub ulysses_size: usize = 1,
    }
}

settings! {
    /// The model that is sampled from.
    pub struct InferModelArgs {
        /// The type that generation computes in.
        pub dtype: Dtype,
    }
}

settings! {
    /// A frozen model.
    pub struct ReferenceModelArgs {
        /// A folder or a Hugging Face name. Unset: `pretrain` or else the policy's initial model for
        /// the reference, and `teacher_pretrain` for a teacher.
        #[schemars(length(min = 1))]
        pub model_name_or_path: Option<String>,
        /// The type that it computes in.
        pub dtype: Dtype,
    }
}

settings! {
    /// The critic's model.
    pub struct CriticModelArgs {
        /// A folder or a Hugging Face name, with the policy's tokenizer. Unset: `reward_pretrain`,
        /// or else the policy's initial model.
        #[schemars(length(min = 1))]
        pub model_name_or_path: Option<String>,
        /// The type that the critic computes in. Its master weights and its head are 32-bit.
        pub dtype: Dtype,
        /// With `fsdp2_train`: GPUs that share one sequence, and so count as one rank.
        #[schemars(range(min = 1, max = MAX_DEVICES))]
        pub ulysses_size: usize = 1,
    }
}

settings! {
    /// AdamW and its schedule.
    pub struct TrainingArgs {
        /// The peak learning rate.
        #[schemars(range(min = 0))]
        pub learning_rate: f64 = 5e-5,
        /// Decoupled weight decay.
        #[schemars(range(min = 0))]
        pub weight_decay: f64,
        /// The decay of the first moment.
        #[schemars(range(min = 0), extend("exclusiveMaximum" = 1))]
        pub adam_beta1: f64 = 0.9,
        /// The decay of the second moment.
        #[schemars(range(min = 0), extend("exclusiveMaximum" = 1))]
        pub adam_beta2: f64 = 0.999,
        /// How the learning rate moves after its warm-up.
        pub lr_scheduler_type: LrScheduler,
        /// Updates over which the rate rises from 0. Above 0, it wins over `warmup_ratio`.
        pub warmup_steps: u64,
        /// The warm-up as a share of all updates.
        #[schemars(range(min = 0, max = 1))]
        pub warmup_ratio: f64,
        /// Rows per update = this x `gradient_accumulation_steps` x data-parallel ranks.
        #[schemars(range(min = 1, max = MAX_ROWS))]
        pub per_device_train_batch_size: usize = 8,
        /// The second factor of the rows per update.
        #[schemars(range(min = 1, max = MAX_ROWS))]
        pub gradient_accumulation_steps: usize = 1,
        /// SFT, DPO and distillation: passes over the data.
        #[schemars(range(max = MAX_ROWS), extend("exclusiveMinimum" = 0))]
        pub num_train_epochs: f64 = 1.0,
    }
}

settings! {
    /// The training data and its columns.
    pub struct DataArgs {
        /// Files and folders, relative to the working directory, or data sets on the hub as `OWNER/NAME`.
        pub file_name: Vec<String>,
        /// Which split of a folder or a hub data set is read, such as `train_sft`. Unset: `train`.
        #[schemars(length(min = 1))]
        pub split: Option<String>,
        /// Which of a data set's subsets is read, by the name of its folder.
        #[schemars(length(min = 1))]
        pub subset: Option<String>,
        /// The chat template that renders `messages` or `question`.
        #[schemars(length(min = 1))]
        pub template: String = "native".into(),
        /// The column that holds a conversation. This, `question` or `prompt` is required.
        #[schemars(length(min = 1))]
        pub messages: Option<String>,
        /// The column that holds plain text, which the template renders as one user message.
        #[schemars(length(min = 1))]
        pub question: Option<String>,
        /// The column that holds a raw prompt, which gets no template. As in TRL and verl, a list of
        /// messages there is a chat.
        #[schemars(length(min = 1))]
        pub prompt: Option<String>,
        /// The column that holds the right answer.
        #[schemars(length(min = 1))]
        pub ground_truth: String = "ground_truth".into(),
        /// The answer is what follows the last occurrence of this text in its column, such as
        /// `"####"` for GSM8K. Unset: the whole column.
        #[schemars(length(min = 1))]
        pub ground_truth_after: Option<String>,
        /// The column that routes a row to its domain.
        #[schemars(length(min = 1))]
        pub tag: String = "tag".into(),
        /// The column that names a row.
        #[schemars(length(min = 1))]
        pub id: String = "id".into(),
        /// Each domain's share of a step's prompts. The last domain takes what rounding leaves.
        /// It may be left out when there is one reward.
        pub domain_interleave_probs: IndexMap<String, f64>,
    }
}

settings! {
    /// The held-out data.
    pub struct ValidationDataArgs {
        /// A file or folder, or a list of them. Without any there is no validation.
        pub file_name: Vec<String>,
        /// Which split of a folder or a hub data set is read, such as `train_sft`. Unset: `validation`, or else `test`.
        #[schemars(length(min = 1))]
        pub split: Option<String>,
        /// Which of a data set's subsets is read, by the name of its folder. Unset: as in training,
        /// if `file_name` is the same.
        #[schemars(length(min = 1))]
        pub subset: Option<String>,
        /// The column that holds a conversation. Without this, `question` or `prompt`: as in
        /// training.
        #[schemars(length(min = 1))]
        pub messages: Option<String>,
        /// The column that holds plain text, which the template renders as one user message.
        #[schemars(length(min = 1))]
        pub question: Option<String>,
        /// The column that holds a raw prompt, which gets no template. As in TRL and verl, a list of
        /// messages there is a chat.
        #[schemars(length(min = 1))]
        pub prompt: Option<String>,
        /// The column that holds the right answer. Unset: as in training.
        #[schemars(length(min = 1))]
        pub ground_truth: Option<String>,
        /// The text that the answer follows. Unset: as in training, unless `ground_truth` is set
        /// here.
        #[schemars(length(min = 1))]
        pub ground_truth_after: Option<String>,
        /// The column that routes a row to its domain. Unset: as in training.
        #[schemars(length(min = 1))]
        pub tag: Option<String>,
        /// The column that names a row. Unset: as in training.
        #[schemars(length(min = 1))]
        pub id: Option<String>,
    }
}

settings! {
    /// How tokens are drawn.
    pub struct GeneratingArgs {
        /// Divides the logits. 0 is greedy.
        #[schemars(range(min = 0))]
        pub temperature: f64 = 0.95,
        /// Samples from the likeliest tokens that together have this probability.
        #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
        pub top_p: f64 = 0.7,
        /// Samples from this many of the likeliest tokens. 0 or -1 allows all.
        #[schemars(range(min = -1))]
        pub top_k: i64 = 50,
        /// Above 1, makes tokens that have already appeared less likely.
        #[schemars(extend("exclusiveMinimum" = 0))]
        pub repetition_penalty: f64 = 1.0,
        /// Texts that end a response. They stay part of it.
        pub stop_strings: Vec<String>,
    }
}

settings! {
    /// Sampling for training.
    pub struct InferGeneratingArgs {
        /// The keys that validation has too.
        #[serde(flatten)]
        pub sampling: GeneratingArgs,
        /// Agentic: the longest turn, in tokens, unless a manager has its own.
        #[schemars(range(min = 1, max = MAX_TOKENS))]
        pub max_new_tokens: Option<usize>,
    }
}

settings! {
    /// Sampling for validation.
    pub struct ValidationGeneratingArgs {
        /// The keys that training has too, with the same defaults.
        #[serde(flatten)]
        pub sampling: GeneratingArgs,
        /// Responses per validation prompt.
        #[schemars(range(min = 1, max = MAX_GROUP_SIZE))]
        pub num_return_sequences: usize = 1,
    }
}

choice! {
    /// A way for weights to reach a rollout server.
    #[derive(Default)]
    pub enum WeightTransfer {
        /// Each server reads them from the run's folder.
        #[default]
        Files,
        /// They are broadcast from one of the trainer's GPUs, through the servers' own routes. This
        /// has never run on a real server.
        Nccl,
    }
}
