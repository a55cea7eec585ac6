//! The choices among algorithms.

use super::{choice, settings};

choice! {
    /// How rewards become advantages.
    #[derive(Default)]
    pub enum AdvEstimator {
        /// Generalised advantage estimation, with a critic.
        #[default]
        Gae,
        /// Discounted returns.
        Reinforce,
        /// Discounted returns of rewards that are standardised within their group.
        Grpo,
        /// For a step manager's rows: the episode's reward, plus the turn's return against others
        /// from the same state.
        Gigpo,
        /// For a step manager's rows: the turn's discounted return.
        StepReinforce,
        /// Returns that are discounted by the turn, and equal within one.
        AgenticReinforce,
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
