//! The keys of reinforcement learning's advantages and losses.

use super::{AdvEstimator, RatioType, RewardNormalization, choice, settings};

settings! {
    /// How rewards become advantages.
    pub struct AdvantageKeys {
        /// How rewards become advantages.
        pub adv_estimator: AdvEstimator,
        /// The discount per token.
        #[schemars(range(min = 0, max = 1))]
        pub gamma: f64 = 1.0,
        /// GAE's lambda.
        #[schemars(range(min = 0, max = 1))]
        pub lambd: f64 = 0.95,
        /// The mean that is subtracted from rewards. An estimator that compares within groups ignores it.
        pub norm_mean_type: Option<NormType>,
        /// The standard deviation that rewards are divided by. An estimator that compares within groups ignores it.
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
        /// Agentic: how episodes' rewards are centred and scaled.
        pub reward_normalization: RewardNormalization,
        /// For `gigpo`: the weight of the episode's reward.
        pub episode_reward_weight: f64 = 1.0,
        /// For `gigpo`: the weight of the turn's return.
        pub step_reward_weight: f64 = 1.0,
        /// For `gigpo` and `step_reinforce`: the discount per turn.
        #[schemars(range(min = 0, max = 1))]
        pub step_reward_gamma: f64 = 0.95,
        /// For a trajectory's row: each turn's reward lies on that turn, and not on the last.
        pub per_turn_rewards: bool,
    }
}

settings! {
    /// How advantages become a loss.
    pub struct LossKeys {
        /// How token losses become one number.
        pub loss_agg_mode: LossAggMode,
        /// Whether the probability ratio is taken per token or per response.
        pub importance_sampling: ImportanceSampling,
        /// Agentic: what one probability ratio covers.
        pub ratio_type: RatioType,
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
        /// Adds the k3 estimate of the KL from the reference to the loss.
        pub use_kl_loss: bool,
        /// The weight of the KL loss.
        #[schemars(range(min = 0))]
        pub kl_loss_coef: f64,
        /// Scales the policy loss and the KL loss together.
        #[schemars(range(min = 0))]
        pub rl_loss_coef: f64 = 1.0,
        /// The weight of the entropy bonus.
        #[schemars(range(min = 0))]
        pub entropy_loss_coef: f64,
        /// Weights each row by its `difficulty` column.
        pub difficulty_loss_weight: bool,
        /// Weights short responses above long ones.
        pub length_loss_weight: bool,
        /// How far the critic's values may move from those at rollout time.
        #[schemars(range(min = 0))]
        pub value_clip: Option<f64>,
        /// Corrects for the gap between the sampler's and the trainer's log-probs.
        pub train_infer_correction: TrainInferCorrection,
    }
}

choice! {
    /// The rows that a reward statistic is taken over.
    pub enum NormType {
        /// The domain's rows in this step.
        Batch,
        /// The responses to one prompt.
        Group,
        /// All of the domain's rows so far.
        Running,
    }
}

choice! {
    /// A token's KL penalty, from d = the policy's log-prob minus the reference's.
    #[derive(Default)]
    pub enum KlPenalty {
        /// d.
        #[default]
        Kl,
        /// The absolute value of d.
        Abs,
        /// Half the square of d.
        Mse,
        /// exp(-d) + d - 1, up to 10.
        K3,
    }
}

choice! {
    /// How the token losses of a mini-batch become one number.
    #[derive(Default)]
    pub enum LossAggMode {
        /// The mean over all tokens.
        #[serde(rename = "token-mean")]
        TokenMean,
        /// The mean over responses of each one's sum.
        #[serde(rename = "seq-mean-token-sum")]
        SeqMeanTokenSum,
        /// The mean over responses of each one's mean.
        #[default]
        #[serde(rename = "seq-mean-token-mean")]
        SeqMeanTokenMean,
        /// The sum over all tokens, divided by `sequence_length` - 1.
        #[serde(rename = "seq-mean-token-sum-norm")]
        SeqMeanTokenSumNorm,
    }
}

choice! {
    /// What one probability ratio covers.
    #[derive(Default)]
    pub enum ImportanceSampling {
        /// One token.
        #[default]
        Token,
        /// A response, by the geometric mean of its tokens' ratios (GSPO).
        Seq,
    }
}

choice! {
    /// The family of policy losses. ROLL's class paths are accepted too.
    #[derive(Default)]
    pub enum ActorWorker {
        /// The clipped loss.
        #[default]
        #[serde(rename = "ActorWorker")]
        Clipped,
        /// The loss that `pg_variant` names.
        #[serde(rename = "ActorPGWorker")]
        PolicyGradient,
    }
}

choice! {
    /// A policy loss.
    pub enum PgVariant {
        /// The clipped loss, with a ratio per token.
        Ppo,
        /// Advantage times log-prob.
        Vanilla,
        /// Truncated importance sampling.
        Tis,
        /// Tapered off-policy REINFORCE.
        Topr,
        /// Clipped importance weights that carry no gradient.
        Cispo,
        /// `vanilla`, plus a squared penalty on the log-ratio.
        Kimi15,
    }
}

choice! {
    /// How the learning rate moves after its warm-up.
    #[derive(Default)]
    pub enum LrScheduler {
        /// In a straight line to 0.
        #[default]
        Linear,
        /// Along half a cosine to 0.
        Cosine,
        /// One cycle, so the same as `cosine`.
        CosineWithRestarts,
        /// Not at all, and without a warm-up.
        Constant,
        /// Not at all.
        ConstantWithWarmup,
        /// With the inverse square root of the update's number.
        InverseSqrt,
        /// In a straight line to 1e-7.
        Polynomial,
    }
}

choice! {
    /// The tokens over which the trainer's and the sampler's probabilities are compared.
    #[derive(Default)]
    pub enum Granularity {
        /// Each token alone.
        #[default]
        Token,
        /// The mean over an unbroken run of response tokens.
        Segment,
        /// The mean over a response.
        Geometric,
        /// The sum over a response.
        Sequence,
    }
}

settings! {
    /// Corrections for the gap between the sampler's and the trainer's log-probs.
    pub struct TrainInferCorrection {
        /// Weights the policy loss by the ratio of the two.
        pub is_weight: IsWeight,
        /// Drops tokens on which the two disagree.
        pub filters: Vec<TrainInferFilter>,
    }
}

settings! {
    /// An importance weight: the trainer's probability over the sampler's. It carries no gradient.
    pub struct IsWeight {
        /// Turns the weight on.
        pub enabled: bool,
        /// The tokens that share one weight.
        pub weight_type: Granularity,
        /// Caps the weight. `null` leaves it without a cap.
        #[schemars(extend("exclusiveMinimum" = 0))]
        pub upper_bound: Option<f64> = Some(1.2),
    }
}

settings! {
    /// Keeps the tokens on which the trainer's and the sampler's probabilities are close.
    pub struct TrainInferFilter {
        /// Turns the filter on.
        pub enabled: bool,
        /// The tokens that are kept or dropped together.
        pub agg_type: Granularity,
        /// Tests the ratio of the two probabilities.
        pub ratio_enabled: bool = true,
        /// The lowest ratio that is kept.
        pub ratio_low: f64 = 0.8,
        /// The highest ratio that is kept.
        pub ratio_high: f64 = 1.2,
        /// Tests the difference of the two probabilities.
        pub diff_enabled: bool,
        /// The lowest difference that is kept.
        pub diff_low: f64 = -0.2,
        /// The highest difference that is kept.
        pub diff_high: f64 = 0.2,
    }
}
