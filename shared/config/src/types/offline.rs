//! The keys of SFT, DPO and distillation, and those of teachers.

use super::roles::MAX_DEVICES;
use super::{MAX_TOKENS, ReferenceModelArgs, StrategyArgs, choice, settings};

/// The one domain of a run that trains on fixed records.
pub const RECORDS_DOMAIN: &str = "records";
/// The name of a teacher that the file gives none.
pub(crate) const SOLE_TEACHER: &str = "default";

settings! {
    /// The columns that hold the records of SFT, DPO and distillation.
    pub struct RecordKeys {
        /// SFT: the column with the system text, by default `system`. A row without one gets the template's own.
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
        /// Distillation: the column with the user's text.
        #[schemars(length(min = 1))]
        pub question_key: String = "question".into(),
        /// Distillation: the column with the response.
        #[schemars(length(min = 1))]
        pub answer_key: String = "answer".into(),
    }
}

settings! {
    /// DPO's loss.
    pub struct DpoKeys {
        /// DPO: scales the margin. A higher one keeps the policy nearer the reference.
        #[schemars(extend("exclusiveMinimum" = 0))]
        pub beta: f64 = 0.1,
        /// DPO: the share of preferences that are taken to be flipped.
        #[schemars(range(min = 0, max = 0.5))]
        pub label_smoothing: f64,
        /// DPO: IPO's squared loss, on summed log-probs.
        pub ipo: bool,
    }
}

settings! {
    /// The loss of distillation on fixed data.
    pub struct DistillKeys {
        /// The divergence.
        pub kd_objective: KdObjective,
        /// The divergence's share of the loss. The rest is cross-entropy.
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
    }
}

settings! {
    /// A frozen model that the policy learns from. It needs the policy's tokenizer.
    pub struct Teacher {
        /// The model.
        pub model_args: ReferenceModelArgs,
        /// Its GPUs. The built-in engine uses the first. Unset: `actor_train`'s.
        #[schemars(inner(range(max = MAX_DEVICES)))]
        pub device_mapping: Vec<u32>,
        /// The engine. Unset: the forward-only form of `actor_train`'s.
        pub strategy_args: StrategyArgs,
        /// On-policy: the weight of the KL from this teacher.
        #[schemars(range(min = 0))]
        pub opd_kl_coef: f64 = 1.0,
        /// On-policy: the tags of the rows that it scores. Empty: all.
        pub tag_included: Vec<String>,
    }
}

impl Teacher {
    /// Whether it scores rows with this tag.
    pub fn covers(&self, tag: &str) -> bool {
        self.tag_included.is_empty() || self.tag_included.iter().any(|own| own == tag)
    }
}

choice! {
    /// How the student's distribution q is compared with the teacher's p.
    #[derive(Default)]
    pub enum KdObjective {
        /// KL(p, q).
        #[default]
        ForwardKl,
        /// KL(q, p).
        ReverseKl,
        /// KL(p, λp + (1 - λ)q), where λ is `skew_lambda`.
        SkewedForwardKl,
        /// KL(q, (1 - λ)p + λq).
        SkewedReverseKl,
        /// The mean of both KLs to the average of p and q.
        JsDivergence,
        /// Forward and reverse KL, weighted by the gap in the head and in the tail of p.
        AdaptiveKl,
    }
}

impl DistillKeys {
    /// How many of a teacher's logits are kept, when both models have `shared` ids.
    pub fn likeliest_count(&self, shared: usize) -> usize {
        if self.logits_topk == 0 { shared } else { self.logits_topk.min(shared) }
    }
}
