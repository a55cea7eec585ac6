//! What a pipeline implies for the other keys: its teachers, its length and its judges.

use super::*;

impl Config {
    /// The name of the chat template for a tag.
    pub fn template_of(&self, tag: &str) -> &str {
        self.tag_to_template.get(tag).map_or(self.default_template(), String::as_str)
    }

    /// The name of the chat template for rows whose tag has none of its own.
    pub fn default_template(&self) -> &str {
        self.global_template.as_ref().unwrap_or(&self.actor_train.data_args.template)
    }

    /// The names of all chat templates that rows may be rendered with.
    pub fn templates(&self) -> std::collections::BTreeSet<&str> {
        self.tag_to_template.values().map(String::as_str).chain([self.default_template()]).collect()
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

    /// Whether anything but the epochs bounds an offline run.
    pub fn has_max_steps(&self) -> bool {
        self.max_steps < MAX_STEPS
    }

    /// Adds what a pipeline implies. `has_max_steps` says whether the file has that key.
    pub(crate) fn with_implied(mut self, has_max_steps: bool) -> Self {
        if self.source() == Source::Records && !has_max_steps {
            self.max_steps = MAX_STEPS;
        }
        if self.pipeline == Pipeline::Distill && self.teacher.is_empty() {
            self.teacher.insert(SOLE_TEACHER.into(), Teacher::default());
        }
        if self.is_pure_opd {
            (self.advantages.adv_estimator, self.advantages.gamma, self.critic_warmup) =
                (AdvEstimator::Reinforce, 0.0, 0);
            (self.loss.use_kl_loss, self.advantages.add_token_level_kl) = (false, false);
        }
        self
    }

    /// Whether the domain's local model rates a chat, instead of answering a question about it.
    pub fn has_reward_model(&self, domain: &str) -> bool {
        self.rewards.get(domain).is_some_and(|it| it.worker_cls == RewardWorker::RewardModel)
    }

    /// The settings of the domain's local judge, after the dotted key of the map that holds them.
    pub fn local_judge(&self, domain: &str) -> Option<(String, &JudgeModel)> {
        if domain == ENVIRONMENTS_JUDGE && self.source() == Source::Episodes {
            return (!self.reward.name().is_empty()).then(|| (domain.to_owned(), &self.reward));
        }
        let reward = self.rewards.get(domain)?;
        match reward.judge_kind()? {
            JudgeKind::Api => None,
            JudgeKind::Inference => Some((format!("rewards.{domain}"), &reward.judge_model)),
            JudgeKind::Cluster => Some(("reward_model".to_owned(), &self.reward_model)),
        }
    }
}
