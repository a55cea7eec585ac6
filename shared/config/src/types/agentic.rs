//! The keys that say which episodes a step plays, and how their rewards become advantages.

use super::{MAX_GROUP_SIZE, MAX_ROWS, MAX_TOKENS, choice, settings};

settings! {
    /// The episodes of training, or of validation.
    pub struct EnvManager {
        /// Groups of environments. A group's members play the same seed.
        #[schemars(range(min = 1, max = MAX_ROWS))]
        pub num_env_groups: usize = 128,
        /// Episodes that are kept of each group.
        #[schemars(range(min = 1, max = MAX_GROUP_SIZE))]
        pub group_size: usize = 1,
        /// Spare members. An exact run keeps the lowest-numbered that do not fail, and any other
        /// the first to finish.
        #[schemars(range(max = MAX_GROUP_SIZE))]
        pub group_size_redundancy: usize,
        /// The entries of `custom_envs` that are played. Unset: `SimpleSokoban`, if there is one.
        /// Without any there is no validation.
        pub tags: Vec<String>,
        /// Groups for each tag. Unset: an even split.
        #[schemars(inner(range(max = MAX_ROWS)))]
        pub num_groups_partition: Vec<usize>,
        /// The most episodes that one environment may play in a step. Negative: no limit.
        pub max_traj_per_env: i64 = -1,
        /// Environments that one task plays together, rounded to whole groups. 0 or less leaves it
        /// to `rollout_task_size`.
        pub max_env_num_per_worker: i64,
        /// Sampling. An unset key is taken from `train_env_manager`, and then from `actor_infer`.
        pub generating_args: TurnGeneratingArgs,
        /// Environment variables for the environments, on top of the global ones.
        pub system_envs: crate::SystemEnvs,
    }
}

settings! {
    /// Sampling for one turn.
    pub struct TurnGeneratingArgs {
        /// The longest turn, in tokens, if `max_tokens_per_step` is not lower.
        #[schemars(range(min = 1, max = MAX_TOKENS))]
        pub max_new_tokens: Option<usize>,
        /// Divides the logits. 0 is greedy.
        #[schemars(range(min = 0))]
        pub temperature: Option<f64>,
        /// Samples from the likeliest tokens that together have this probability.
        #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
        pub top_p: Option<f64>,
        /// Samples from this many of the likeliest tokens. 0 or -1 allows all.
        #[schemars(range(min = -1))]
        pub top_k: Option<i64>,
        /// Above 1, makes tokens that have already appeared less likely.
        #[schemars(extend("exclusiveMinimum" = 0))]
        pub repetition_penalty: Option<f64>,
        /// Texts that end a turn. They stay part of it.
        pub stop_strings: Option<Vec<String>>,
    }
}

settings! {
    /// How episodes' rewards are centred and scaled.
    pub struct RewardNormalization {
        /// The rows that count as one group. Unset: `traj_group_id` for `grpo`, else `batch`.
        pub grouping: Option<Grouping>,
        /// `identity`, `mean`, or `mean_std` (also named `asym_clip`), within the grouping. Unset:
        /// `mean_std` for `grpo` without the two keys below, else `identity`.
        pub method: Option<String>,
        /// Where the mean that is subtracted comes from. It wins over `method`.
        pub norm_mean_type: Option<NormScope>,
        /// Where the standard deviation that is divided by comes from. It wins over `method`.
        pub norm_std_type: Option<NormScope>,
    }
}

choice! {
    /// The rows whose rewards are compared.
    pub enum Grouping {
        /// All of a step's.
        Batch,
        /// Those of the episodes that played one seed.
        TrajGroupId,
        /// Those of one tag.
        Tags,
    }
}

choice! {
    /// The rows that a statistic of episodes' rewards is taken over.
    pub enum NormScope {
        /// All of the step's.
        Batch,
        /// Those that `grouping` puts together.
        Group,
    }
}

choice! {
    /// What is done when a step's rows do not fill whole updates. A step with too few for one is
    /// always filled with copies, except by `keep`.
    #[derive(Default)]
    pub enum BatchAdjustMode {
        /// Random rows are trained on twice.
        #[default]
        Copy,
        /// Random rows are dropped.
        Delete,
        /// The same as `delete`.
        Auto,
        /// Only one update's worth of random rows is kept.
        RandomSample,
        /// Nothing: the last update is a smaller one.
        Keep,
    }
}

choice! {
    /// What one probability ratio covers in an episode.
    #[derive(Default)]
    pub enum RatioType {
        /// One token.
        #[default]
        Token,
        /// One turn, by the geometric mean of its tokens' ratios.
        Segment,
    }
}
