//! Changes to a config that has no file.

use reroll_config::{Changes, Config, Scope, why_fixed};
use serde_json::{Value, json};

use crate::{SHARES, assert_says, config, owned};

const RATE: &str = "actor_train.training_args.learning_rate";

fn changes(config: &Config, arguments: &[&str]) -> Value {
    json!(config.parse_overrides(&owned(arguments)).unwrap().0)
}

#[test]
fn a_diff_names_leaves_and_leaves_out_where_the_run_is() {
    let new = config(&[
        &format!("{RATE}=1e-6"),
        "output_dir=x",
        "resume_from_checkpoint=true",
        "rewards.other.require_box=true",
    ]);
    assert_eq!(
        json!(config(&[]).diff(&new)),
        json!({RATE: 1e-6, "rewards.other.require_box": true})
    );
    assert_eq!(new.get(RATE), json!(1e-6));
    assert_eq!(new.get("no.such.key"), Value::Null);
}

#[test]
fn the_order_of_domains_is_a_difference() {
    let old = config(&[&format!("{SHARES}.other=1")]);
    let mut new = old.clone();
    new.actor_train.data_args.domain_interleave_probs.reverse();
    new.rewards.reverse();
    assert_eq!(Vec::from_iter(old.diff(&new).keys()), [SHARES, "rewards"]);
    assert_eq!(old.with_changes(&old.diff(&new)).unwrap().domain_quotas()[0].0, "other");
}

#[test]
fn applying_changes_checks_only_keys_and_types() {
    let apply = |key: &str, value| config(&[]).with_changes(&Changes::from([(key.into(), value)]));
    assert_eq!(apply("max_steps", json!(0)).unwrap().max_steps, 0);
    assert_says(apply("max_stepz", json!(1)).unwrap_err(), "max_stepz: unknown key");
    assert_says(apply("max_steps", json!("x")).unwrap_err(), "max_steps: invalid type");
}

#[test]
fn every_named_key_is_a_change() {
    let base = config(&["pg_clip=0.3", r"actor_infer.generating_args.stop_strings=['\${']"]);
    assert_eq!(
        changes(
            &base,
            &["seed=42", "+max_steps=7", "~pg_clip", "output_dir=fork", "exclude_rows=[3]"]
        ),
        json!({"seed": 42, "max_steps": 7, "pg_clip": 0.2, "output_dir": "fork", "exclude_rows": ["3"]})
    );
    assert_eq!(
        changes(&base, &["actor_train={training_args:{learning_rate:1}}"]),
        json!({RATE: 1.0})
    );
    assert_eq!(
        changes(&base, &[&format!("{SHARES}.other=3")]),
        json!({SHARES: {"math_rule": 1.0, "other": 3.0}})
    );
    assert_eq!(changes(&base, &["save_steps=${max_steps}"]), json!({"save_steps": 500}));
}

#[test]
fn a_change_that_would_do_nothing_is_refused_or_noticed() {
    let base = config(&["sequence_length=2000"]);
    let cases = [
        ("learning_rate=1", RATE),
        ("max_steps=0", "at least 1"),
        ("global_template=base", "not built yet"),
        ("actor_train.model_args.lora_dropout=0.1", "not built yet"),
        ("actor_infer.generating_args.max_new_tokens=9", "follows `response_length`"),
        ("response_length=9", "set sequence_length=1033"),
        ("rewards.math_rul.require_box=true", "did you mean `math_rule`?"),
    ];
    for (argument, expected) in cases {
        assert_says(base.parse_overrides(&owned(&[argument])).unwrap_err(), expected);
    }
    let (changes, notices) =
        base.parse_overrides(&owned(&["reward_norm=batch", "kl_loss_coef=1"])).unwrap();
    assert_eq!(json!(changes), json!({"kl_loss_coef": 1.0}));
    assert_says(&notices[0], "reward_norm");
    assert_says(&notices[1], "`use_kl_loss` is off");
}

#[test]
fn what_may_change() {
    let may_change = |key| [Scope::Live, Scope::Fork].map(|scope| why_fixed(key, scope).is_none());
    for key in
        [RATE, SHARES, "max_steps", "response_length", "exclude_rows", "rewards.a.require_box"]
    {
        assert_eq!(may_change(key), [true, true], "{key}");
    }
    for key in
        ["seed", "threads", "rewards", "rewards.a.tag_included", "validation.data_args.file_name"]
    {
        assert_eq!(may_change(key), [false, true], "{key}");
    }
    for key in ["pretrain", "pipeline", "async_generation_ratio", "actor_train.model_args"] {
        assert_eq!(may_change(key), [false, false], "{key}");
    }
}
