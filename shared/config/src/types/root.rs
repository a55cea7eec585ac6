//! The top-level keys.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;

const YEAR_S: u64 = 365 * 24 * 3600;

settings! {
    /// Everything that defines a run.
    pub struct Config {
        /// The kind of training. A file that leaves it out has it inferred from its other keys.
        pub pipeline: Pipeline,
        /// The run's name, for display.
        pub exp_name: String = "reroll".into(),
        /// Seeds the data order, sampling and the mini-batch shuffle.
        pub seed: u64 = 42,
        /// The run's folder: its log, blobs and checkpoints.
        #[schemars(length(min = 1))]
        pub output_dir: String = "./output".into(),
        /// The folder for text logs. Unset: inside the run's folder.
        #[schemars(length(min = 1))]
        pub logging_dir: Option<String>,
        /// Where metrics go, besides the run's log.
        pub track_with: Tracker,
        /// The tracker's settings.
        pub tracker_kwargs: TrackerKwargs,
        /// Each step's responses go into `RUN_ID/step-N.jsonl` in this folder, as `reroll rollouts`
        /// prints them.
        #[schemars(length(min = 1))]
        pub rollout_dump_dir: Option<String>,
        /// Pipeline steps in the run. Each is one rollout and the updates made from it. In SFT, DPO and
        /// distillation a step is one update, and if this is unset `num_train_epochs` alone ends the run.
        #[schemars(range(min = 1, max = MAX_STEPS))]
        pub max_steps: u64 = 500,
        /// Steps between checkpoints.
        #[schemars(range(min = 1))]
        pub save_steps: u64 = 50,
        /// Steps between validations.
        #[schemars(range(min = 1))]
        pub eval_steps: u64 = 10,
        /// Steps between progress lines.
        #[schemars(range(min = 1))]
        pub logging_steps: u64 = 1,
        /// How many of the newest checkpoints are kept. 0 keeps all.
        pub max_ckpt_to_keep: usize,
        /// Also saves the weights with the best validation, and keeps them until others do better.
        pub keep_best_checkpoint: bool = true,
        /// Finishes the run after this many validations in a row that do not beat the best.
        #[schemars(range(min = 1, max = MAX_STEPS))]
        pub early_stopping_patience: Option<u64>,
        /// A checkpoint to start from, or `true` for the latest. A run that `output_dir` already
        /// holds is resumed whatever this says.
        pub resume_from_checkpoint: ResumeFrom,
        /// The same as `resume_from_checkpoint: true`, unless that key names a path.
        pub auto_resume: bool,
        /// A second home for checkpoints.
        pub checkpoint_config: CheckpointConfig,

        /// The policy model, for roles that name none: a folder, a Hugging Face name, or the folder of a
        /// finished run. Also spelt `student_pretrain`.
        pub pretrain: String,
        /// The model that the critic starts from, unless `critic` names one.
        pub reward_pretrain: Option<String>,
        /// Prompts per step; in an agentic run, episodes.
        #[schemars(range(min = 1, max = MAX_ROWS))]
        pub rollout_batch_size: usize = 128,
        /// Responses per prompt: the size of a group.
        #[schemars(range(min = 1, max = MAX_GROUP_SIZE))]
        pub num_return_sequences_in_group: usize = 1,
        /// The longest prompt that is kept, in tokens.
        #[schemars(range(min = 1, max = MAX_TOKENS))]
        pub prompt_length: usize = 1024,
        /// The longest response, in tokens. This or `sequence_length` is required.
        #[schemars(range(min = 1, max = MAX_TOKENS))]
        pub response_length: Option<usize>,
        /// `prompt_length` plus the longest response. It wins over `response_length`. With `agent` it
        /// limits a conversation, and `response_length` each reply.
        #[schemars(range(min = 2, max = MAX_TOKENS))]
        pub sequence_length: Option<usize>,
        /// `prompt_length` for validation. Goes together with `val_sequence_length`.
        #[schemars(range(min = 1, max = MAX_TOKENS))]
        pub val_prompt_length: Option<usize>,
        /// `sequence_length` for validation. Goes together with `val_prompt_length`.
        #[schemars(range(min = 2, max = MAX_TOKENS))]
        pub val_sequence_length: Option<usize>,
        /// The chat template for all rows. It wins over `actor_train.data_args.template`.
        pub global_template: Option<String>,
        /// The chat template for rows with a given tag. It wins over `global_template`.
        pub tag_to_template: IndexMap<String, String>,
        /// Variables for the chat template, such as `enable_thinking`. A row's own column of this name wins.
        pub chat_template_kwargs: IndexMap<String, serde_json::Value>,
        /// Ids of training rows that are never sampled.
        pub exclude_rows: Vec<String>,
        /// Draws a prompt less often, the more of its latest groups have had equal rewards throughout.
        pub draw_by_history: bool,
        /// With a query filter: how often a step may draw prompts. If the batch is still not full
        /// then, rejected groups fill it, masked.
        #[schemars(range(min = 1, max = 100))]
        pub max_query_draws: u32 = 10,
        /// How many steps generation may run ahead of training, rounded up. 0 is synchronous.
        #[schemars(range(min = 0, max = 64))]
        pub async_generation_ratio: f64,

        /// The policy that is trained, and its data. Also spelt `sft_train`, `student` and `student_train`.
        pub actor_train: ActorTrain,
        /// The policy as it is sampled from.
        pub actor_infer: ActorInfer,
        /// The frozen model that KL terms are measured against.
        pub reference: Reference,
        /// The value model that `gae` trains beside the policy.
        pub critic: Critic,
        /// Held-out data, and how it is sampled.
        pub validation: Validation,
        /// How each domain is graded, by the domain's name.
        pub rewards: IndexMap<String, Reward>,
        /// The model that all judges of the type `cluster` share.
        pub reward_model: JudgeModel,
        /// Your own program, in place of a single response.
        pub agent: Agent,

        #[serde(flatten)]
        pub records: RecordKeys,
        #[serde(flatten)]
        pub dpo: DpoKeys,
        #[serde(flatten)]
        pub distill: DistillKeys,

        /// The teachers, by name. A single one may go without, and is then named `default`.
        pub teacher: IndexMap<String, Teacher>,
        /// The model of a teacher that names none.
        #[schemars(length(min = 1))]
        pub teacher_pretrain: Option<String>,
        /// RLVR and agentic: advantages come from the teachers alone. `student_train` turns it on.
        pub is_pure_opd: bool,
        /// RLVR and agentic: the KL from the teachers is taken off the rewards' advantages.
        pub use_opd: bool,

        /// Agentic: the environments, by their tags.
        pub custom_envs: IndexMap<String, CustomEnv>,
        /// Agentic: the episodes of training.
        pub train_env_manager: EnvManager,
        /// Agentic: the episodes of validation.
        pub val_env_manager: EnvManager,
        /// Agentic: episodes per validation. Negative: each row of `roll_math`'s data once.
        #[schemars(range(max = MAX_ROWS))]
        pub val_batch_size: i64 = 128,
        /// Agentic: a judge that environments may ask.
        pub reward: JudgeModel,
        /// Agentic: what is done when a step's rows do not fill whole updates.
        pub batch_adjust_mode: BatchAdjustMode,
        /// Agentic, or with `agent`: a turn reuses the keys and values of the turns before it.
        pub keep_episode_cache: bool = true,
        /// Agentic, or with `agent`: the tasks of episodes that one rollout worker serves at a time, each with a
        /// cache of its own. `run` starts as many environment workers, at its launch.
        #[schemars(range(min = 1, max = 256))]
        pub concurrent_cohorts: usize = 2,

        #[serde(flatten)]
        pub advantages: AdvantageKeys,
        #[serde(flatten)]
        pub loss: LossKeys,

        /// Passes over each rollout.
        #[schemars(range(min = 1, max = 1000))]
        pub ppo_epochs: usize = 1,
        /// Clips the global L2 norm of the gradient. In SFT, DPO and distillation, 0 turns it off.
        #[schemars(range(min = 0))]
        pub max_grad_norm: f64 = 1.0,
        /// The first steps leave the policy as it is, so that the critic can catch up.
        #[schemars(range(max = MAX_STEPS))]
        pub critic_warmup: u64,
        /// Divides logits by the sampling temperature for all log-probs. `false` is ROLL's way.
        pub temperature_scaled_log_probs: bool = true,

        /// Whether roles get the engines that their `strategy_name`s ask for.
        pub engines: super::EngineChoice,
        /// Lets transformers run the Python files in a model's folder.
        pub trust_remote_code: bool,
        /// Device ids count through the nodes, this many to each. Unset: all are on one.
        #[schemars(range(min = 1, max = 1024))]
        pub num_gpus_per_node: Option<usize>,
        /// For each node after the first: what runs a command there, such as `ssh gpu-2`.
        pub node_commands: Vec<String>,
        /// With `node_commands`: the first node's IP address, as the others reach it.
        #[schemars(length(min = 1))]
        pub node_address: Option<String>,
        /// Responses that one vLLM or SGLang server is asked for at a time.
        #[schemars(range(min = 1, max = MAX_ROWS))]
        pub max_running_requests: usize = 128,

        /// Makes the final weights independent of kills and of the number of workers. Unset: on
        /// for the built-in engine on a CPU. GPUs and outside engines are never exact.
        pub exact: Option<bool>,
        /// Compute threads per model. Unset: the machine's cores at the first launch.
        #[schemars(range(min = 1, max = 1024))]
        pub threads: Option<usize>,
        /// Responses, or episodes, per rollout task. On a GPU the default is sized from its memory.
        #[schemars(range(min = 1, max = 4096))]
        pub rollout_task_size: usize = 64,
        /// Leaves a group out of the trainer's passes when its gradient is provably zero, as when
        /// all its advantages are 0 and there is no KL loss or entropy bonus.
        pub skip_zero_gradient_groups: bool = true,
        /// Tokens that the KV cache holds at once. On a GPU the default is sized from its memory.
        #[schemars(range(min = 1, max = 1u64 << 30))]
        pub rollout_token_budget: usize = 32_768,
        /// The sampler's activations that a step keeps, in GiB, so that a trainer in the same process
        /// need not compute them again. It changes no result, and takes at most half of the spare memory.
        #[schemars(range(min = 0, max = 1u64 << 20))]
        pub rollout_activations_gib: f64 = 3.0,
        /// The memory that the built-in engine may count on, in GiB. A run whose estimate is higher
        /// is refused. Unset: the machine's, or its cgroup's limit.
        #[schemars(extend("exclusiveMinimum" = 0))]
        pub memory_limit_gib: Option<f64>,
        /// A task's deadline, in seconds.
        #[schemars(range(min = 1, max = YEAR_S))]
        pub rpc_timeout: u64 = 3600,
        /// Seconds of silence after which a worker counts as lost.
        #[schemars(range(max = YEAR_S), extend("exclusiveMinimum" = 0))]
        pub worker_timeout_s: f64 = 15.0,
        /// How often one task is tried before it counts as failed.
        #[schemars(range(min = 1, max = 1000))]
        pub max_task_attempts: u32 = 5,
        /// Environment variables for every process. The run stores only values that are plain
        /// switches, such as `1` or `strict`.
        pub system_envs: crate::SystemEnvs,
    }
}

choice! {
    /// A kind of training.
    #[derive(Default)]
    pub enum Pipeline {
        /// Reinforcement learning from graded single-turn responses.
        #[default]
        Rlvr,
        /// Reinforcement learning in multi-turn environments.
        Agentic,
        /// Direct preference optimisation.
        Dpo,
        /// Distillation from a teacher, on fixed data.
        Distill,
        /// Supervised fine-tuning.
        Sft,
    }
}

/// Where a pipeline's responses come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// The policy answers the data's prompts.
    Prompts,
    /// The policy plays episodes in environments.
    Episodes,
    /// They are in the data.
    Records,
}

impl Config {
    /// Whether `draw_by_history` is on and has an effect.
    pub fn draws_by_history(&self) -> bool {
        self.draw_by_history
            && self.source() == Source::Prompts
            && self.num_return_sequences_in_group > 1
    }

    /// For resolving and checking the keys. Other crates take their part of [`Config::plan`].
    pub(crate) fn source(&self) -> Source {
        match self.pipeline {
            Pipeline::Rlvr => Source::Prompts,
            Pipeline::Agentic => Source::Episodes,
            Pipeline::Sft | Pipeline::Dpo | Pipeline::Distill => Source::Records,
        }
    }
}

/// The value of `resume_from_checkpoint`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum ResumeFrom {
    /// Whether to look for the latest checkpoint.
    Latest(bool),
    /// This checkpoint.
    Path(String),
}

impl Default for ResumeFrom {
    fn default() -> Self {
        Self::Latest(false)
    }
}

settings! {
    /// Where checkpoints are copied.
    pub struct CheckpointConfig {
        /// A folder that receives a copy of each checkpoint, from which the run can be resumed.
        #[schemars(length(min = 1))]
        pub output_dir: Option<String>,
    }
}
