//! Which keys may change once a run has started.

use crate::node::overlaps;

/// The occasion of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The run goes on: `set`, or a restart with other settings.
    Live,
    /// A new run starts from one of this run's steps.
    Fork,
}

/// Keys that not even a fork can change, and why.
const ALWAYS_FIXED: [(&[&str], &str); 5] = [
    (
        &[
            "actor_train.model_args.lora_target",
            "actor_train.model_args.lora_rank",
            "actor_train.model_args.lora_alpha",
        ],
        "it decides what is trained; start a new run, with this one as its `pretrain`",
    ),
    (
        &["pretrain", "actor_train.model_args.model_name_or_path"],
        "the weights were trained from this model; start a new run for another",
    ),
    (
        &["reward_pretrain", "critic.model_args.model_name_or_path"],
        "the critic was trained from this model; start a new run for another",
    ),
    (&["pipeline"], "the log is one pipeline's; start a new run for another"),
    (
        &["async_generation_ratio"],
        "it decides which policy each step samples from; start a new run to change it",
    ),
];

const TEACHERS_FIXED: &str = "a run keeps its teachers; fork it to use others";

/// Keys that only a fork can change, and why.
const FIXED_WHILE_LIVE: [(&[&str], &str); 9] = [
    (&["teacher_pretrain", "is_pure_opd", "use_opd"], TEACHERS_FIXED),
    (
        &["output_dir", "resume_from_checkpoint", "auto_resume"],
        "it says where the run is; fork it to move on elsewhere",
    ),
    (
        &["reference.model_args.model_name_or_path"],
        "a run has one reference model; fork it to use another",
    ),
    (
        &[
            "actor_train.data_args.file_name",
            "actor_train.data_args.template",
            "actor_train.data_args.split",
            "actor_train.data_args.subset",
            "chat_template_kwargs",
            "actor_train.data_args.messages",
            "actor_train.data_args.question",
            "actor_train.data_args.prompt",
            "actor_train.data_args.ground_truth",
            "actor_train.data_args.ground_truth_after",
            "actor_train.data_args.tag",
            "actor_train.data_args.id",
            "validation.data_args",
            "global_template",
            "tag_to_template",
            "prompt_length",
            "val_prompt_length",
            "system_key",
            "prompt_key",
            "query_key",
            "response_key",
            "chosen_key",
            "rejected_key",
            "question_key",
            "answer_key",
            "distill_on_prompt",
        ],
        "it decides which prompts there are, and the run is partway through them; fork it",
    ),
    (&["engines"], "a checkpoint is one engine's; fork the run to go on with another"),
    (&["seed"], "it orders the data, and the run is partway through that order; fork it"),
    (
        &[
            "actor_train.model_args.dtype",
            "actor_infer.model_args.dtype",
            "reference.model_args.dtype",
            "critic.model_args.dtype",
        ],
        "the models are loaded in this type; fork the run to change it",
    ),
    (
        &["exact", "threads"],
        "it changes how numbers are rounded, which a recovery must repeat; fork the run",
    ),
    (
        &[
            "rollout_task_size",
            "rollout_token_budget",
            "keep_episode_cache",
            "actor_train.max_tokens_per_microbatch_in_train",
        ],
        "it decides which rows are computed together, which a recovery must repeat; fork the run",
    ),
];

/// Why the dotted `key` cannot change on this occasion, or `None` if it can.
pub fn why_fixed(key: &str, scope: Scope) -> Option<&'static str> {
    let reason_in = |table: &[(&[&str], &'static str)]| {
        let row = table.iter().find(|(keys, _)| keys.iter().any(|fixed| overlaps(fixed, key)));
        row.map(|&(_, reason)| reason)
    };
    let routes_rows = matches!(
        key.split('.').collect::<Vec<_>>()[..],
        ["rewards"] | ["rewards", _] | ["rewards", _, "tag_included", ..]
    );
    let routing = routes_rows.then_some("it decides which rows each domain has; fork the run");
    let teaching =
        (overlaps(key, "teacher") && !key.ends_with(".opd_kl_coef")).then_some(TEACHERS_FIXED);
    match scope {
        Scope::Fork => reason_in(&ALWAYS_FIXED),
        Scope::Live => {
            reason_in(&ALWAYS_FIXED).or(reason_in(&FIXED_WHILE_LIVE)).or(routing).or(teaching)
        }
    }
}

/// Whether the dotted `key` says how long a run is.
pub fn sets_length(key: &str) -> bool {
    matches!(key, "max_steps" | "actor_train.training_args.num_train_epochs")
}

/// The domain whose verdicts, or the tag whose episodes, and nothing else, the dotted `key` bears on.
pub fn graded_domain(key: &str) -> Option<&str> {
    match key.split('.').collect::<Vec<_>>()[..] {
        [_, _, "tag_included" | "query_filter_config" | "world_size", ..] => None,
        ["rewards" | "custom_envs", domain, _, ..] => Some(domain),
        _ => None,
    }
}
