//! The rules of SFT, DPO, teachers and adapters.

use super::Condition;
use super::rules::{MAX_DOMAINS, Rules, is_domain_name};
use crate::node::join;
use crate::types::Source;
use crate::{Config, KdObjective, Pipeline};

impl Rules<'_> {
    pub(super) fn records(&mut self) {
        let config = self.config;
        if config.sequence_length.is_none() {
            let hint = "give the most tokens that a record may have";
            self.refuse("sequence_length", &[], "is required", hint);
        }
        if config.pipeline == Pipeline::Dpo
            && config.records.chosen_key == config.records.rejected_key
        {
            self.refuse(
                "rejected_key",
                &["chosen_key"],
                "is also `chosen_key`",
                "name the other column",
            );
        }
        if config.pipeline == Pipeline::Distill && config.teacher.len() > 1 {
            let hint = "keep one; only on-policy distillation routes rows to teachers";
            self.refuse("teacher", &[], "distillation on fixed data has one teacher", hint);
        }
    }

    pub(super) fn adapter(&mut self) {
        if let Err(why) = self.config.lora() {
            let hint = "use `all-linear`, or some of q_proj, k_proj, v_proj, o_proj, gate_proj, \
                        up_proj and down_proj";
            self.refuse("actor_train.model_args.lora_target", &[], why, hint);
        }
    }

    pub(super) fn teachers(&mut self) {
        let config = self.config;
        if config.has_teachers() && !(1..=MAX_DOMAINS).contains(&config.teacher.len()) {
            let message = format!("distillation needs 1 to {MAX_DOMAINS} teachers");
            return self.refuse(
                "teacher",
                &[],
                message,
                "set teacher.model_args.model_name_or_path",
            );
        }
        for (name, model) in config.teacher_models() {
            let key = join("teacher", name);
            if !is_domain_name(name) {
                self.refuse(&key, &[], "is not a valid name", "use letters, digits, `_` and `-`");
            } else if model.is_empty() {
                let key = join(&key, "model_args.model_name_or_path");
                self.refuse(
                    &key,
                    &["teacher_pretrain"],
                    "this or `teacher_pretrain` is required",
                    "name a model",
                );
            }
        }
        if config.use_opd && config.reference.model_args.model_name_or_path.is_some() {
            let message = "cannot be set with `use_opd`, where the teacher stands in for it";
            self.refuse("reference.model_args.model_name_or_path", &[], message, "remove it");
        }
        if config.is_pure_opd {
            self.pure_distillation();
        }
    }

    fn pure_distillation(&mut self) {
        let config = self.config;
        if config.use_opd {
            self.refuse("use_opd", &[], "cannot be set with `is_pure_opd`", "set one of them");
        }
        for (key, value) in config.diff(&config.clone().with_implied(true)) {
            let hint = "to mix teachers with rewards, use `use_opd`";
            self.refuse(&key, &[], format!("is always {value} in pure distillation"), hint);
        }
        let tags = config.train_episodes().tags();
        let tags = tags.iter().filter(|_| config.source() == Source::Episodes);
        for tag in tags.filter(|tag| !config.teacher.values().any(|it| it.covers(tag))) {
            let message = format!("none scores the tag `{tag}`");
            self.refuse("teacher", &[], message, "add it to a teacher's `tag_included`");
        }
    }
}

pub(super) fn idle(config: &Config) -> Vec<Condition> {
    use KdObjective::*;
    let (args, objective) = (&config.actor_train, config.distill.kd_objective);
    vec![
        (
            &["actor_train.model_args.lora_rank", "actor_train.model_args.lora_alpha"],
            !config.has_lora(),
            "`lora_target` is not set",
        ),
        (
            &["teacher", "teacher_pretrain"],
            !config.has_teachers(),
            "neither `use_opd` nor `is_pure_opd` is on",
        ),
        (&["label_smoothing"], config.dpo.ipo, "IPO does not read it"),
        (&["adaptive_kl_alpha"], objective != AdaptiveKl, "only `adaptive_kl` reads it"),
        (
            &["skew_lambda"],
            !matches!(objective, SkewedForwardKl | SkewedReverseKl),
            "only the skewed KLs read it",
        ),
        (
            &["prompt_key", "response_key", "query_key", "system_key"],
            config.pipeline == Pipeline::Sft && args.data_args.messages.is_some(),
            "`data_args.messages` wins",
        ),
        (
            &["whiten_rewards", "reward_clip", "norm_mean_type", "norm_std_type"],
            config.is_pure_opd,
            "pure distillation reads no reward",
        ),
    ]
}
