//! SFT, DPO and distillation: what follows from their keys, and the teachers' keys.

use super::roles::MAX_DEVICES;
use super::root::MAX_STEPS;
use super::{AdvEstimator, Config, Pipeline, ReferenceModelArgs, StrategyArgs, choice, settings};

/// The one domain of a run that trains on fixed records.
pub const RECORDS_DOMAIN: &str = "records";
/// The name of a teacher that the file gives none.
pub(crate) const SOLE_TEACHER: &str = "default";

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

impl Pipeline {
    /// Whether it trains on the responses in its data, and generates none.
    pub fn is_offline(self) -> bool {
        matches!(self, Self::Sft | Self::Dpo | Self::Distill)
    }
}

impl Config {
    /// As [`Pipeline::is_offline`].
    pub fn is_offline(&self) -> bool {
        self.pipeline.is_offline()
    }

    /// Whether teachers score the policy's own samples.
    fn distils_on_policy(&self) -> bool {
        self.is_pure_opd || self.use_opd
    }

    /// Whether the run has teachers, on-policy or not.
    pub fn has_teachers(&self) -> bool {
        self.distils_on_policy() || self.pipeline == Pipeline::Distill
    }

    /// Each teacher in use, with its folder or Hugging Face name. That is empty if it has none.
    pub fn teacher_models(&self) -> impl Iterator<Item = (&String, &str)> {
        self.teacher.iter().filter(|_| self.has_teachers()).map(|(name, teacher)| {
            let named = teacher.model_args.model_name_or_path.as_ref();
            (name, named.or(self.teacher_pretrain.as_ref()).map_or("", String::as_str))
        })
    }

    /// The steps of a run whose training files have this many usable `records`.
    pub fn steps_over(&self, records: u64) -> u64 {
        let drawn = self.actor_train.training_args.num_train_epochs * records as f64;
        self.max_steps.min((drawn / self.rows_per_update() as f64) as u64)
    }

    /// How many of a teacher's logits are kept, when both models have `shared` ids.
    pub fn likeliest_count(&self, shared: usize) -> usize {
        if self.logits_topk == 0 { shared } else { self.logits_topk.min(shared) }
    }

    /// Whether anything but the epochs bounds an offline run.
    pub fn has_max_steps(&self) -> bool {
        self.max_steps < MAX_STEPS
    }

    /// Adds what a pipeline implies. `has_max_steps` says whether the file has that key.
    pub(crate) fn with_implied(mut self, has_max_steps: bool) -> Self {
        if self.is_offline() && !has_max_steps {
            self.max_steps = MAX_STEPS;
        }
        if self.pipeline == Pipeline::Distill && self.teacher.is_empty() {
            self.teacher.insert(SOLE_TEACHER.into(), Teacher::default());
        }
        if self.is_pure_opd {
            (self.adv_estimator, self.gamma, self.critic_warmup) =
                (AdvEstimator::Reinforce, 0.0, 0);
            (self.use_kl_loss, self.add_token_level_kl) = (false, false);
        }
        self
    }
}
