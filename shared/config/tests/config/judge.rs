//! The judge's keys.

use super::*;

const API: &str = "rewards.math_rule={worker_cls:judge,judge_model_type:api,judge_model_name:m,\
                   judge_api_url:'http://127.0.0.1:1/v1'}";
const LOCAL: &str = "rewards.math_rule={worker_cls:judge,judge_model_type:inference}";

fn key(name: &str, value: &str) -> String {
    format!("rewards.math_rule.{name}={value}")
}

#[test]
fn a_reference_to_a_key_is_kept_whether_or_not_its_variable_is_set() {
    for variable in ["PATH", "REROLL_UNSET_KEY"] {
        let reference = format!("${{oc.env:{variable}}}");
        let loaded = load("", &[API, &key("judge_api_key", &reference)]).unwrap();
        assert_eq!(loaded.config.rewards[0].judge_key_variable(), Some(variable));
        assert_eq!(loaded.composed["rewards"]["math_rule"]["judge_api_key"], reference);
        let (changes, _) = loaded.config.parse_overrides(&owned(&["max_steps=3"])).unwrap();
        assert_eq!(Vec::from_iter(changes.keys()), ["max_steps"]);
    }
}

#[test]
fn each_written_key_gets_a_variable_of_its_own() {
    let others = ["rewards.math-rule={worker_cls:judge,judge_api_key:other-s3cret}"];
    let loaded = load("", &[API, &key("judge_api_key", "s3cret"), others[0]]).unwrap();
    assert!(!format!("{:?}", (&loaded.config, &loaded.notices)).contains("s3cret"));
    let variable = |domain: &str| loaded.config.rewards[domain].judge_key_variable().unwrap();
    let variables = ["math_rule", "math-rule"].map(variable);
    assert_eq!(variables, ["REROLL_JUDGE_KEY_MATH_RULE", "REROLL_JUDGE_KEY_MATH_RULE_"]);
    assert!(variables.iter().all(|name| format!("{:?}", loaded.secrets).contains(name)));
}

#[test]
fn a_run_takes_a_new_reference_but_no_written_key() {
    let config = config(&[API]);
    let (changes, _) = config.parse_overrides(&[key("judge_api_key", "${oc.env:PATH}")]).unwrap();
    assert_eq!(changes["rewards.math_rule.judge_api_key"], "${oc.env:PATH}");
    let error = config.parse_overrides(&[key("judge_api_key", "s3cret")]).unwrap_err();
    assert!(!error.to_string().contains("s3cret"));
    assert_says(error, "a run never stores a key");
}

#[test]
fn credentials_in_an_address_are_refused_unseen() {
    for name in ["judge_api_url", "code_url", "grader_url"] {
        for url in ["'http://me:s3cret@127.0.0.1/v1'", "'http://127.0.0.1/v1?a=b&API_KEY=s3cret'"] {
            let error = load("", &[API, &key(name, url)]).unwrap_err();
            assert!(!error.to_string().contains("s3cret"));
            assert_says(error, &format!("{name}: holds credentials"));
        }
    }
    config(&[API, &key("judge_api_url", "'http://127.0.0.1/@me/v1?api-version=1'")]);
}

#[test]
fn a_judge_that_cannot_work_is_refused() {
    let cases = [
        (API, "judge_model_type", "null", "judge_model_type: is required"),
        (API, "judge_api_url", "null", "judge_api_url: is required"),
        (API, "judge_api_url", "localhost/v1", "is not an HTTP address"),
        (API, "judge_model_name", "null", "judge_model_name: is required"),
        (API, "judge_prompt", "Qwen2.5-7B-Instruct-RLVR", "`Qwen2.5-7B-Instruct-RLVR-prompt`?"),
        (API, "judge_prompt", "'Is {response} kind?'", "judge_parser: is required"),
        (API, "judge_prompt", "'{qestion} {response}'", "did you mean `{question}`?"),
        (LOCAL, "judge_prompt", "yes_no", "math_rule.model_args.model_name_or_path: is required"),
        (LOCAL, "judge_model_type", "cluster", "reward_model.model_args.model_name_or_path: is"),
        (LOCAL, "data_args.template", "vicuna", "not a template for a judge"),
    ];
    for (judge, name, value, expected) in cases {
        assert_says(load("", &[judge, &key(name, value)]).unwrap_err(), expected);
    }
    let mismatch = [API, &key("judge_prompt", "yes_no"), &key("judge_parser", "score")];
    assert_says(load("", &mismatch).unwrap_err(), "cannot read the replies");
}

#[test]
fn keys_that_this_judge_does_not_read_get_a_notice() {
    let overrides = [
        API,
        &key("model_args.model_name_or_path", "m"),
        &key("generating_args.temperature", "0.8"),
        "rewards.other.judge_prompt=score",
        "reward_model.model_args.model_name_or_path=m",
    ];
    let notices = load("", &overrides).unwrap().notices.join("\n");
    assert_says(&notices, "(only a local judge reads them): rewards.math_rule.model_args");
    assert_says(&notices, "repeat): rewards.math_rule.generating_args.temperature");
    assert_says(&notices, "(only a judge reads them): rewards.other.judge_prompt");
    assert_says(&notices, "(only a `cluster` judge reads them): reward_model.model_args");
}
