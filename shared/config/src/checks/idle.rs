//! Honoured keys that the other settings leave without effect.

use super::{Condition, idle_under};
use crate::Config;
use crate::node::join;
use crate::types::{ActorWorker, AdvEstimator, LrScheduler, PgVariant, Strategy, Tracker};

/// Each key that nothing reads in this config, whatever its value, with the reason.
pub(crate) fn idle_keys(config: &Config) -> Vec<(String, &'static str)> {
    let conditions = [
        shadowed(config),
        advantages(config),
        critic(config),
        loss(config),
        variants(config),
        tracking(config),
        episodes(config),
        super::agent::idle(config),
        super::engines::idle(config),
        super::offline::idle(config),
    ]
    .concat();
    let mut keys = idle_under("", &conditions);
    keys.extend(super::rewards::idle_keys(config));
    keys.extend(super::environments::idle_keys(config));
    if config.validation.data_args.file_name.is_empty() {
        let quotas = config.domain_quotas();
        let unused =
            config.rewards.keys().filter(|domain| quotas.iter().all(|(d, _)| d != *domain));
        let reason = "the domain has no share, and there is no validation data";
        keys.extend(unused.map(|domain| (join("rewards", domain), reason)));
    }
    keys
}

fn shadowed(config: &Config) -> Vec<Condition> {
    let actor = &config.actor_train;
    let megatron = actor.strategy_args.strategy_name == Some(Strategy::MegatronTrain);
    let names_reference = config.reference.model_args.model_name_or_path.is_some();
    vec![
        (
            &["exact"],
            config.exact == Some(false)
                && !config.plan().has_episodes()
                && !config.names_an_engine(),
            "the built-in engine is no faster without it",
        ),
        (
            &["response_length"],
            config.sequence_length.is_some() && !config.has_agent(),
            "`sequence_length` wins",
        ),
        (
            &["pretrain"],
            actor.model_args.model_name_or_path.is_some()
                && (names_reference || config.reference_model().is_none()),
            "each role names its own model",
        ),
        (
            &["actor_train.data_args.template"],
            config.global_template.as_ref().is_some_and(|name| *name != actor.data_args.template),
            "`global_template` wins",
        ),
        (
            &["actor_train.data_args.template", "global_template", "tag_to_template"],
            actor.data_args.prompt.is_some()
                && config.val_data_args().prompt.is_some()
                && !config.has_agent(),
            "a `prompt` column is used as it is",
        ),
        (
            &["actor_train.training_args.warmup_ratio"],
            actor.training_args.warmup_steps > 0,
            "`warmup_steps` wins",
        ),
        (
            &["actor_train.training_args.warmup_steps", "actor_train.training_args.warmup_ratio"],
            actor.training_args.lr_scheduler_type == LrScheduler::Constant,
            "the `constant` schedule has no warm-up, unlike `constant_with_warmup`",
        ),
        (&["actor_train.model_args.ulysses_size"], megatron, "the strategy is `megatron_train`"),
        (&["reference"], config.reference_model().is_none(), "no KL term needs a reference"),
        (
            &[
                "eval_steps",
                "keep_best_checkpoint",
                "early_stopping_patience",
                "validation.data_args.messages",
                "validation.data_args.question",
                "validation.data_args.prompt",
                "validation.data_args.ground_truth",
                "validation.data_args.ground_truth_after",
                "validation.data_args.tag",
                "validation.data_args.id",
                "validation.generating_args",
                "val_prompt_length",
                "val_sequence_length",
            ],
            !config.has_validation(),
            "there is no validation data",
        ),
    ]
}

fn episodes(config: &Config) -> Vec<Condition> {
    let is_gigpo = config.advantages.adv_estimator == AdvEstimator::Gigpo;
    let has_length = config.sequence_length.is_some();
    vec![
        (
            &["prompt_length"],
            config.plan().has_episodes() && has_length,
            "`sequence_length` bounds episodes",
        ),
        (&["episode_reward_weight", "step_reward_weight"], !is_gigpo, "only gigpo reads it"),
        (&["step_reward_gamma"], !config.trains_on_turns(), "a row is a whole episode"),
        (&["per_turn_rewards"], config.trains_on_turns(), "a row is one turn"),
        (&["val_env_manager"], !config.validates_episodes(), "there is no validation"),
    ]
}

fn tracking(config: &Config) -> Vec<Condition> {
    vec![
        (
            &["track_with"],
            matches!(config.track_with, Tracker::Swanlab | Tracker::Trackio | Tracker::MlTracker),
            "only `tensorboard`, `stdout` and `wandb` are built, so metrics stay in the run's log",
        ),
        (
            &["tracker_kwargs.log_dir"],
            !matches!(config.track_with, Tracker::Tensorboard | Tracker::Wandb),
            "the tracker is not `tensorboard` or `wandb`",
        ),
        (
            &[
                "tracker_kwargs.project",
                "tracker_kwargs.entity",
                "tracker_kwargs.name",
                "tracker_kwargs.notes",
                "tracker_kwargs.tags",
                "tracker_kwargs.mode",
                "tracker_kwargs.settings",
            ],
            config.track_with != Tracker::Wandb,
            "the tracker is not `wandb`",
        ),
    ]
}

fn advantages(config: &Config) -> Vec<Condition> {
    vec![
        (
            &["norm_mean_type", "norm_std_type"],
            config.advantages.adv_estimator.needs().group_method.is_some(),
            "this adv_estimator always compares within the group",
        ),
        (
            &["lambd", "value_clip"],
            config.advantages.adv_estimator != AdvEstimator::Gae,
            "only gae reads it",
        ),
        (
            &["init_kl_coef", "target_kl", "kl_horizon"],
            !config.advantages.add_token_level_kl,
            "`add_token_level_kl` is off",
        ),
        (&["kl_horizon"], config.advantages.target_kl.is_none(), "`target_kl` is not set"),
        (
            &["difficulty_low_threshold", "difficulty_high_threshold"],
            !config.advantages.difficulty_mask,
            "`difficulty_mask` is off",
        ),
        (
            &["difficulty_mask"],
            config.num_return_sequences_in_group == 1,
            "groups have one response",
        ),
        (&["max_query_draws"], !config.filters_queries(), "no domain has a query filter"),
        (
            &["draw_by_history"],
            config.draw_by_history && !config.draws_by_history(),
            "only rows of data that get several responses each have a history",
        ),
        (
            &["error_max_len_threshold"],
            !config.advantages.error_max_len_clip,
            "`error_max_len_clip` is off",
        ),
    ]
}

fn critic(config: &Config) -> Vec<Condition> {
    let critic = &config.critic;
    if !config.has_critic() {
        let reason = "only `adv_estimator` gae has a critic";
        return vec![(&["critic", "reward_pretrain"], true, reason)];
    }
    let megatron = critic.strategy_args.strategy_name == Some(Strategy::MegatronTrain);
    vec![
        (
            &["reward_pretrain"],
            critic.model_args.model_name_or_path.is_some(),
            "the critic names its own model",
        ),
        (
            &["critic.training_args.warmup_ratio"],
            critic.training_args.warmup_steps > 0,
            "`warmup_steps` wins",
        ),
        (
            &["critic.training_args.warmup_steps", "critic.training_args.warmup_ratio"],
            critic.training_args.lr_scheduler_type == LrScheduler::Constant,
            "the `constant` schedule has no warm-up, unlike `constant_with_warmup`",
        ),
        (&["critic.model_args.ulysses_size"], megatron, "the strategy is `megatron_train`"),
        (
            &["critic.strategy_args.strategy_config"],
            !megatron,
            "the critic uses the built-in engine",
        ),
    ]
}

fn loss(config: &Config) -> Vec<Condition> {
    let by_variant = config.actor_train.worker_cls == ActorWorker::PolicyGradient;
    let clips = !by_variant || config.actor_train.pg_variant == Some(PgVariant::Ppo);
    vec![
        (&["kl_loss_coef"], !config.loss.use_kl_loss, "`use_kl_loss` is off"),
        (
            &["use_kl_loss"],
            config.loss.use_kl_loss && config.loss.kl_loss_coef == 0.0,
            "`kl_loss_coef` is 0",
        ),
        (
            &["pg_clip", "pg_clip_low", "pg_clip_high", "use_pg_clip_range", "dual_clip_loss"],
            !clips,
            "this `pg_variant` does not clip as PPO does",
        ),
        (
            &["pg_clip_low", "pg_clip_high"],
            !config.loss.use_pg_clip_range,
            "`use_pg_clip_range` is off",
        ),
        (
            &["pg_clip"],
            config.loss.use_pg_clip_range && !config.loss.dual_clip_loss,
            "`use_pg_clip_range` is on",
        ),
        (
            &["importance_sampling", "ratio_type"],
            by_variant,
            "ActorPGWorker takes a ratio per token",
        ),
        (&["actor_train.pg_variant"], !by_variant, "`actor_train.worker_cls` is not ActorPGWorker"),
        (
            &[
                "train_infer_correction.is_weight.weight_type",
                "train_infer_correction.is_weight.upper_bound",
            ],
            !config.loss.train_infer_correction.is_weight.enabled,
            "the weight is not `enabled`",
        ),
    ]
}

fn variants(config: &Config) -> Vec<Condition> {
    let actor = &config.actor_train;
    let in_use = actor.pg_variant.filter(|_| actor.worker_cls == ActorWorker::PolicyGradient);
    let constants: [(_, &[_]); 4] = [
        (PgVariant::Tis, &["actor_train.tis_lower_bound", "actor_train.tis_upper_bound"]),
        (
            PgVariant::Topr,
            &["actor_train.topr_positive_weight", "actor_train.topr_negative_weight"],
        ),
        (
            PgVariant::Cispo,
            &[
                "actor_train.cispo_epsilon_low",
                "actor_train.cispo_epsilon_high",
                "actor_train.cispo_use_unified_mask",
            ],
        ),
        (PgVariant::Kimi15, &["actor_train.kimi15_tau"]),
    ];
    let reason = "it belongs to another `pg_variant`";
    constants.map(|(variant, keys)| (keys, in_use != Some(variant), reason)).into()
}
