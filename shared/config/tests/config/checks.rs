//! The three fates of a key, the rules between keys, and derived values.

use reroll_config::{ActorWorker, Config, RewardWorker};

use crate::{MINIMAL, SHARES, assert_says, config, folder_with, load};

#[test]
fn a_minimal_file_needs_no_remark() {
    let loaded = load("", &["~rewards.other"]).unwrap();
    assert_eq!((loaded.notices, loaded.unbuilt), (vec![], vec![]));
    assert_eq!(loaded.config.actor_train.data_args.file_name, ["train.jsonl"]);
    assert_eq!(loaded.config.actor_train.training_args.learning_rate, 5e-5);
}

#[test]
fn all_problems_come_at_once_with_place_and_suggestion() {
    let more = "max_stepz: 3\nlearning_rate: 1e-6\nloss_agg_mode: token_mean\nseed: '5'\nnorm_std_type: None\n";
    let error = load(more, &["rollout_batch_size=0", "async_generation_ratio=0.5"]).unwrap_err();
    for expected in [
        "7 problems",
        "main.yaml:10: max_stepz: unknown key; did you mean `max_steps`?",
        "main.yaml:11: learning_rate: unknown key; did you mean `actor_train.training_args.learning_rate`?",
        "but is \"token_mean\"; did you mean `token-mean`?",
        "main.yaml:13: seed: must be a whole number",
        "write `null`",
        "command line: rollout_batch_size: must be a whole number, at least 1",
        "command line: async_generation_ratio: must be 0 or at least 1",
    ] {
        assert_says(&error, expected);
    }
}

#[test]
fn each_bad_value_is_one_problem() {
    let cases = [
        ("max_steps=0", "at least 1"),
        ("max_steps=5.0", "without a point"),
        ("prompt_length=-1", "at least 1"),
        ("seed=99999999999999999999", "seed"),
        ("pg_clip=nan", "but is NaN"),
        ("reward_clip=inf", "but is inf"),
        ("use_kl_loss=1", "true or false"),
        ("kl_penalty=full", "one of kl, abs, mse"),
        ("pipeline=rlhf", "one of rlvr"),
        ("pretrain=???", "placeholder"),
        ("~pretrain", "is required"),
        ("~response_length", "is required"),
        ("sequence_length=1024", "no room"),
        ("val_prompt_length=8", "both or neither"),
        ("rollout_token_budget=100", "cannot hold one sequence of 1056"),
        ("actor_infer.generating_args.top_p=0", "above 0 and at most 1"),
        ("validation.generating_args.top_p=1.5", "above 0 and at most 1"),
        ("actor_infer.generating_args.stop_strings=['']", "empty text"),
        ("num_return_sequences_in_group=1", "2 or more"),
        ("num_return_sequences_in_group=513", "at most 512"),
        ("actor_train.training_args.gradient_accumulation_steps=3", "updates of 24"),
        ("actor_train.device_mapping='__import__(os)'", "not a list of device ids"),
        ("actor_train.device_mapping='list(range(0,99999999999))'", "not a list of device ids"),
        ("actor_train.device_mapping=[0,0]", "twice"),
        ("actor_train.worker_cls=ActorPGWorker", "pg_variant: is required"),
        ("actor_train.data_args.prompt=text", "together"),
        ("actor_train.data_args.question=text", "together"),
        ("actor_train.infer_batch_size=many", "whole number"),
        (
            "critic.training_args.learning_rat=1",
            "did you mean `critic.training_args.learning_rate`?",
        ),
        ("global_template=qwen2.5", "did you mean `qwen2_5`?"),
        ("rewards={'a b':{worker_cls:math}}", "not a valid name"),
        ("rewards.math_rul.require_box=true", "did you mean `math_rule`?"),
        ("rewards.other.worker_cls=my.Grader", "one of math"),
        ("train_infer_correction.filters=[{ratio_low:2}]", "filters.0.ratio_low"),
        (&format!("~{SHARES}"), "several rewards"),
        (&format!("{SHARES}.othre=1"), "did you mean `other`?"),
        (&format!("{SHARES}.other=0"), "above 0"),
        (&format!("{SHARES}.other=1000"), "rounds down to none"),
    ];
    for (argument, expected) in cases {
        let error = load("", &[argument]).expect_err(argument).to_string();
        assert_says(&error, expected);
        assert_eq!(error.lines().count(), 1, "{error}");
    }
}

#[test]
fn sizes_that_would_not_fit_a_message_are_refused() {
    let domains: Vec<_> = (0..63).map(|index| format!("d{index}:{{worker_cls:math}}")).collect();
    assert_says(load("", &[&format!("rewards={{{}}}", domains.join(","))]).unwrap_err(), "over 64");
    let rows = format!("exclude_rows: [{}]", "abcdefghijklmnopqrstuvwxyz, ".repeat(5000));
    assert_says(load(&rows, &[]).unwrap_err(), "exclude_rows: makes the config larger");
}

#[test]
fn settings_without_effect_get_a_notice() {
    let cases = [
        ("track_with=swanlab", "track_with: has no effect: only `tensorboard`, `stdout` and"),
        ("tracker_kwargs.workspace=x", "do not read them): tracker_kwargs.workspace"),
        ("tracker_kwargs.project=x", "project: has no effect: the tracker is not `wandb`"),
        ("tracker_kwargs.api_key=x", "api_key: has no effect: the tracker is not `wandb`"),
        ("tracker_kwargs.settings.console=wrap", "variables): tracker_kwargs.settings.console"),
        ("reward_norm=batch", "ROLL does not read them either): reward_norm"),
        ("max_running_requests=4", "names neither `vllm` nor `sglang`"),
        ("actor_infer.generating_args.max_new_tokens=9", "`response_length`, which makes it 32"),
        ("sequence_length=2000", "response_length: has no effect: `sequence_length` wins"),
        ("kl_loss_coef=0.1", "kl_loss_coef: has no effect: `use_kl_loss` is off"),
        ("actor_train.pg_variant=tis", "not ActorPGWorker"),
        (&format!("{SHARES}={{other:1}}"), "keep their shares: math_rule"),
    ];
    for (argument, expected) in cases {
        assert_says(load("", &[argument]).unwrap().notices.join("\n"), expected);
    }
    let agreeing =
        ["~rewards.other", "actor_infer.generating_args={max_new_tokens:32,num_beams:1}"];
    assert_eq!(load("", &agreeing).unwrap().notices, [""; 0]);
}

#[test]
fn what_is_not_built_is_named() {
    let cases = [
        ("actor_train.model_args.lora_dropout=0.1", "dropout in an adapter"),
        ("actor_infer.model_args.dtype=fp16", "fp16"),
        ("actor_infer.generating_args.num_beams=4", "beam search"),
        ("actor_train.data_args.image_folder=images", "multimodal"),
        ("reference.model_args.lora_target=all", "an adapter on anything but the policy"),
        ("save_logging_board_dir=/dumps", "command line: save_logging_board_dir: not built yet"),
    ];
    for (argument, expected) in cases {
        let unbuilt = load("", &[argument]).unwrap().unbuilt;
        assert_eq!(unbuilt.len(), 1, "{argument}: {unbuilt:?}");
        assert_says(&unbuilt[0], expected);
    }
}

#[test]
fn top_level_keys_that_something_uses_are_accepted() {
    let more =
        "size: 4\nexp_name: run-${size}\ncommon: &c {dtype: fp32}\nactor_infer: {model_args: *c}\n";
    assert_eq!(load(more, &["size=5"]).unwrap().config.exp_name, "run-5");
    assert_eq!(load(more, &["exp_name=x"]).unwrap().config.exp_name, "x");

    let main = format!("defaults: [part]\n{MINIMAL}");
    let folder = folder_with(&[("main.yaml", &main), ("part.yaml", "anything: 1\nmax_stepz: 3")]);
    let loaded = reroll_config::load(folder.path().join("main"), &[]).unwrap();
    assert_says(&loaded.notices[0], "part.yaml:2: max_stepz: nothing reads this key");
}

#[test]
fn secrets_reach_neither_the_config_nor_a_message() {
    let overrides = [
        "track_with=wandb",
        "tracker_kwargs.api_key=s3cret",
        "rewards.other.judge_api_key=s3cret",
        "system_envs.TOKEN=s3cret",
    ];
    let loaded = load("", &overrides).unwrap();
    assert!(
        !format!(
            "{:?}",
            (loaded.config, loaded.secrets, loaded.composed, loaded.notices, loaded.unbuilt)
        )
        .contains("s3cret")
    );
    for argument in
        ["rewards.other.judge_api_key=73737", "api_key=73737", "tracker_kwargs.api_key=73737,("]
    {
        assert!(!format!("{:?}", load("", &[argument]).unwrap_err()).contains("73737"));
    }
    let server = ["track_with=wandb", "tracker_kwargs.settings.base_url='https://me:73737@wandb'"];
    let refusal = format!("{:?}", load("", &server).unwrap_err());
    assert!(refusal.contains("holds credentials") && !refusal.contains("73737"), "{refusal}");
}

#[test]
fn rolls_spellings_are_understood() {
    let config = config(&[
        "actor_train.worker_cls=roll.pipeline.rlvr.actor_pg_worker.ActorPGWorker",
        "actor_train.pg_variant=cispo",
        "rewards.other.worker_cls=roll.pipeline.rlvr.rewards.llm_judge_reward_worker.LLMJudgeRewardWorker",
        "exclude_rows=[7,a]",
        "pg_clip=null",
        "train_infer_correction.is_weight.upper_bound=null",
    ]);
    assert_eq!(config.actor_train.worker_cls, ActorWorker::PolicyGradient);
    assert_eq!(config.rewards["other"].worker_cls, RewardWorker::Judge);
    assert_eq!(config.exclude_rows, ["7", "a"]);
    assert_eq!(config.loss.pg_clip, 0.2);
    assert_eq!(config.loss.train_infer_correction.is_weight.upper_bound, None);
}

#[test]
fn an_update_has_as_many_rows_as_on_rolls_gpus() {
    let gpus = "actor_train.device_mapping='list(range(0, 16))'";
    assert_eq!(config(&[gpus]).rows_per_update(), 8 * 16);
    assert_eq!(config(&[gpus, "actor_train.model_args.ulysses_size=4"]).rows_per_update(), 8 * 4);
    let megatron = config(&[
        gpus,
        "ppo_epochs=3",
        "actor_train.strategy_args.strategy_name=megatron_train",
        "actor_train.strategy_args.strategy_config={tensor_model_parallel_size:2,context_parallel_size:4}",
        "actor_train.strategy_args.strategy_config.gradient_accumulation_steps=2",
    ]);
    assert_eq!(megatron.rows_per_update(), 8 * 2 * 2);
    assert_eq!(megatron.updates_per_step(), 3 * 1024 / 32);
}

#[test]
fn quotas_round_as_roll_does_after_normalising() {
    let quotas = |prompts, shares: &[f64]| {
        let mut config = Config { rollout_batch_size: prompts, ..Config::default() };
        let named = shares.iter().enumerate().map(|(index, &share)| (index.to_string(), share));
        config.actor_train.data_args.domain_interleave_probs = named.collect();
        config.domain_quotas().into_iter().map(|(_, quota)| quota).collect::<Vec<_>>()
    };
    assert_eq!(quotas(64, &[0.4, 0.3, 0.1, 0.1, 0.1]), [25, 19, 6, 6, 8]);
    assert_eq!(quotas(64, &[0.4, 0.3, 0.1, 0.1]), [28, 21, 7, 8]);
    assert_eq!(quotas(8, &[3.0, 1.0]), [6, 2]);
    assert_eq!(
        config(&["~rewards.other", &format!("~{SHARES}")]).domain_quotas(),
        [("math_rule".into(), 128)]
    );
}

#[test]
fn derived_values() {
    assert_eq!(config(&["use_kl_loss=true"]).reference_model(), None);
    assert_eq!(config(&["add_token_level_kl=true"]).reference_model(), Some("some/model"));
    let own = config(&[
        "use_kl_loss=true",
        "kl_loss_coef=0.1",
        "reference.model_args.model_name_or_path=r",
    ]);
    assert_eq!((own.policy_model(), own.reference_model()), ("some/model", Some("r")));

    let lengths =
        config(&["sequence_length=1030", "val_prompt_length=10", "val_sequence_length=30"]);
    assert_eq!((lengths.sampling().max_new_tokens, lengths.val_sampling().max_new_tokens), (6, 20));
    assert_eq!(config(&["actor_infer.generating_args.top_k=-1"]).sampling().top_k, None);
    assert_eq!(config(&["async_generation_ratio=1.5"]).staleness(), 2);

    assert_eq!(config(&[]).log_prob_temperature(), 0.95);
    assert_eq!(config(&["temperature_scaled_log_probs=false"]).log_prob_temperature(), 1.0);
    assert_eq!(config(&["actor_infer.generating_args.temperature=0"]).log_prob_temperature(), 1.0);
}

#[test]
fn a_config_built_in_code_is_checked_too() {
    let valid = config(&[]);
    valid.validate().unwrap();
    assert_says(Config { max_steps: 0, ..valid.clone() }.validate().unwrap_err(), "max_steps");
    assert_says(
        {
            let mut config = valid.clone();
            config.advantages.gamma = f64::NAN;
            config
        }
        .validate()
        .unwrap_err(),
        "gamma",
    );
    assert_says(
        {
            let mut config = valid;
            config.advantages.reward_clip = Some(f64::NAN);
            config
        }
        .validate()
        .unwrap_err(),
        "finite",
    );
}

#[test]
fn a_grader_names_the_keys_that_it_lacks_or_does_not_read() {
    let key = |setting: &str| format!("rewards.math_rule.{setting}");
    for (worker, lacking) in
        [("python", "grader_file"), ("command", "grader_command"), ("remote", "grader_url")]
    {
        let refusal = load("", &[&key(&format!("worker_cls={worker}"))]).unwrap_err().to_string();
        assert_says(&refusal, &key(&format!("{lacking}: is required")));
    }
    let mut notices =
        load("", &[&key("worker_cls=code"), &key("require_box=true")]).unwrap().notices;
    notices.retain(|notice| notice.contains("math_rule"));
    assert_eq!(notices.len(), 1, "{notices:?}");
    assert_says(&notices[0], "require_box: has no effect: only `math` reads it");
}
