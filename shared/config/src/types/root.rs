//! The top-level keys.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;

/// Bounds every token count: far past any model's context, and far from overflow.
pub(super) const MAX_TOKENS: usize = 1 << 24;
/// Bounds every count of prompts or rows.
pub(crate) const MAX_ROWS: usize = 1 << 20;
/// Bounds every count of steps.
pub(super) const MAX_STEPS: u64 = 1_000_000_000;
/// A group is graded as one task, whose result must fit in one message.
pub(super) const MAX_GROUP_SIZE: usize = 512;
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
        /// A checkpoint to start from, or `true` for the latest. A run that `output_dir` already
        /// holds is resumed whatever this says.
        pub resume_from_checkpoint: ResumeFrom,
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
        /// `prompt_length` plus the longest response. It wins over `response_length`.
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
        /// Ids of training rows that are never sampled.
        pub exclude_rows: Vec<String>,
        /// With a query filter: how often a step may draw prompts. Places that are still open then
        /// are masked.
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

        /// SFT: the column with the system text. Unset, or empty in a row: the template's own.
        #[schemars(length(min = 1))]
        pub system_key: Option<String>,
        /// SFT and DPO: the column with the user's text.
        #[schemars(length(min = 1))]
        pub prompt_key: String = "instruction".into(),
        /// SFT: a column whose text follows the prompt's, after a newline.
        #[schemars(length(min = 1))]
        pub query_key: Option<String>,
        /// SFT: the column with the response.
        #[schemars(length(min = 1))]
        pub response_key: String = "output".into(),
        /// DPO: the column with the better response.
        #[schemars(length(min = 1))]
        pub chosen_key: String = "chosen".into(),
        /// DPO: the column with the worse response.
        #[schemars(length(min = 1))]
        pub rejected_key: String = "rejected".into(),
        /// DPO: scales the margin. A higher one keeps the policy nearer the reference.
        #[schemars(extend("exclusiveMinimum" = 0))]
        pub beta: f64 = 0.1,
        /// DPO: the share of preferences that are taken to be flipped.
        #[schemars(range(min = 0, max = 0.5))]
        pub label_smoothing: f64,
        /// DPO: IPO's squared loss, on summed log-probs.
        pub ipo: bool,

        /// The teachers, by name. A single one may go without, and is then named `default`.
        pub teacher: IndexMap<String, Teacher>,
        /// The model of a teacher that names none.
        #[schemars(length(min = 1))]
        pub teacher_pretrain: Option<String>,
        /// RLVR and agentic: advantages come from the teachers alone. `student_train` turns it on.
        pub is_pure_opd: bool,
        /// RLVR and agentic: the KL from the teachers is taken off the rewards' advantages.
        pub use_opd: bool,
        /// Distillation: the column with the user's text.
        #[schemars(length(min = 1))]
        pub question_key: String = "question".into(),
        /// Distillation: the column with the response.
        #[schemars(length(min = 1))]
        pub answer_key: String = "answer".into(),
        /// Distillation: the divergence.
        pub kd_objective: KdObjective,
        /// Distillation: the divergence's share of the loss. The rest is cross-entropy.
        #[schemars(range(min = 0, max = 1))]
        pub distill_loss_weight: f64 = 0.5,
        /// Distillation: both models are compared on this many of the teacher's likeliest tokens,
        /// which are logged. 0 is the whole vocabulary.
        #[schemars(range(max = MAX_TOKENS))]
        pub logits_topk: usize = 64,
        /// Distillation: divides both models' logits.
        #[schemars(extend("exclusiveMinimum" = 0))]
        pub kd_temperature: f64 = 1.0,
        /// Distillation: divides the teacher's logits a second time.
        #[schemars(extend("exclusiveMinimum" = 0))]
        pub teacher_temperature: f64 = 1.0,
        /// For `adaptive_kl`: the teacher's probability mass that counts as its tail.
        #[schemars(range(min = 0, max = 1))]
        pub adaptive_kl_alpha: f64 = 0.5,
        /// For the skewed KLs: the share of the first distribution in the second.
        #[schemars(range(min = 0, max = 1))]
        pub skew_lambda: f64 = 0.1,
        /// Distillation: the prompt's tokens carry a loss too.
        pub distill_on_prompt: bool,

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
        /// Agentic: how episodes' rewards are centred and scaled.
        pub reward_normalization: RewardNormalization,
        /// Agentic: what is done when a step's rows do not fill whole updates.
        pub batch_adjust_mode: BatchAdjustMode,
        /// Agentic: what one probability ratio covers.
        pub ratio_type: RatioType,
        /// For `gigpo`: the weight of the episode's reward.
        pub episode_reward_weight: f64 = 1.0,
        /// For `gigpo`: the weight of the turn's return.
        pub step_reward_weight: f64 = 1.0,
        /// For `gigpo` and `step_reinforce`: the discount per turn.
        #[schemars(range(min = 0, max = 1))]
        pub step_reward_gamma: f64 = 0.95,
        /// For a trajectory's row: each turn's reward lies on that turn, and not on the last.
        pub per_turn_rewards: bool,
        /// Agentic: a turn reuses the keys and values of the turns before it.
        pub keep_episode_cache: bool = true,
        /// Agentic: the tasks of episodes that one rollout worker serves at a time, each with a
        /// cache of its own. `run` starts as many environment workers, at its launch.
        #[schemars(range(min = 1, max = 256))]
        pub concurrent_cohorts: usize = 2,

        /// How rewards become advantages.
        pub adv_estimator: AdvEstimator,
        /// The discount per token.
        #[schemars(range(min = 0, max = 1))]
        pub gamma: f64 = 1.0,
        /// GAE's lambda.
        #[schemars(range(min = 0, max = 1))]
        pub lambd: f64 = 0.95,
        /// The first steps leave the policy as it is, so that the critic can catch up.
        #[schemars(range(max = MAX_STEPS))]
        pub critic_warmup: u64,
        /// The mean that is subtracted from rewards. `grpo` always uses the group's.
        pub norm_mean_type: Option<NormType>,
        /// The standard deviation that rewards are divided by. `grpo` always uses the group's.
        pub norm_std_type: Option<NormType>,
        /// Clamps normalised rewards to plus or minus this. 0 turns it off.
        #[schemars(range(min = 0))]
        pub reward_clip: Option<f64>,
        /// Clamps advantages to plus or minus this, even when it is 0.
        #[schemars(range(min = 0))]
        pub advantage_clip: Option<f64>,
        /// Standardises token rewards over each domain's tokens.
        pub whiten_rewards: bool,
        /// Standardises advantages over each domain's tokens.
        pub whiten_advantages: bool,

        /// Drops responses that reach the length limit from the loss.
        pub max_len_mask: bool,
        /// Drops groups whose mean score is not strictly between the two difficulty thresholds.
        pub difficulty_mask: bool,
        /// The lower threshold of `difficulty_mask`.
        pub difficulty_low_threshold: f64,
        /// The upper threshold of `difficulty_mask`.
        pub difficulty_high_threshold: f64 = 1.0,
        /// Keeps only responses that score 1, or score 0 in under `error_max_len_threshold` tokens.
        pub error_max_len_clip: bool,
        /// The length at which `error_max_len_clip` drops a wrong response.
        pub error_max_len_threshold: u64 = 9_999_999_999,
        /// Weights each row by its `difficulty` column.
        pub difficulty_loss_weight: bool,
        /// Weights short responses above long ones.
        pub length_loss_weight: bool,

        /// Subtracts a KL penalty from each token's reward.
        pub add_token_level_kl: bool,
        /// The form of that penalty.
        pub kl_penalty: KlPenalty,
        /// The weight of that penalty, or its first value when `target_kl` is set.
        #[schemars(range(min = 0))]
        pub init_kl_coef: f64 = 0.2,
        /// Adapts the penalty's weight so that the KL approaches this.
        #[schemars(extend("exclusiveMinimum" = 0))]
        pub target_kl: Option<f64>,
        /// The number of rows over which that weight adapts.
        #[schemars(range(min = 1))]
        pub kl_horizon: u64 = 10_000,
        /// Adds the k3 estimate of the KL from the reference to the loss.
        pub use_kl_loss: bool,
        /// The weight of the KL loss.
        #[schemars(range(min = 0))]
        pub kl_loss_coef: f64,

        /// Passes over each rollout.
        #[schemars(range(min = 1, max = 1000))]
        pub ppo_epochs: usize = 1,
        /// Clips the global L2 norm of the gradient. In SFT, DPO and distillation, 0 turns it off.
        #[schemars(range(min = 0))]
        pub max_grad_norm: f64 = 1.0,
        /// How token losses become one number.
        pub loss_agg_mode: LossAggMode,
        /// Whether the probability ratio is taken per token or per response.
        pub importance_sampling: ImportanceSampling,
        /// How far the probability ratio may move from 1. It also sets the dual-clip bound.
        #[schemars(range(min = 0))]
        pub pg_clip: f64 = 0.2,
        /// Clips with `pg_clip_low` and `pg_clip_high` in place of `pg_clip`.
        pub use_pg_clip_range: bool,
        /// How far the ratio may fall below 1.
        #[schemars(range(min = 0))]
        pub pg_clip_low: f64 = 0.2,
        /// How far the ratio may rise above 1.
        #[schemars(range(min = 0))]
        pub pg_clip_high: f64 = 0.2,
        /// Caps the ratio at 1 + 2 x `pg_clip` where the advantage is negative.
        pub dual_clip_loss: bool,
        /// Scales the policy loss and the KL loss together.
        #[schemars(range(min = 0))]
        pub rl_loss_coef: f64 = 1.0,
        /// The weight of the entropy bonus.
        #[schemars(range(min = 0))]
        pub entropy_loss_coef: f64,
        /// How far the critic's values may move from those at rollout time.
        #[schemars(range(min = 0))]
        pub value_clip: Option<f64>,
        /// Corrects for the gap between the sampler's and the trainer's log-probs.
        pub train_infer_correction: TrainInferCorrection,
        /// Divides logits by the sampling temperature for all log-probs. `false` is ROLL's way.
        pub temperature_scaled_log_probs: bool = true,

        /// Whether roles get the engines that their `strategy_name`s ask for.
        pub engines: super::EngineChoice,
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
        /// Responses, or episodes, per rollout task.
        #[schemars(range(min = 1, max = 4096))]
        pub rollout_task_size: usize = 64,
        /// Leaves a group out of the trainer's passes when its gradient is provably zero, as when
        /// all its advantages are 0 and there is no KL loss or entropy bonus.
        pub skip_zero_gradient_groups: bool = true,
        /// Tokens that the KV cache holds at once.
        #[schemars(range(min = 1, max = 1u64 << 30))]
        pub rollout_token_budget: usize = 32_768,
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
