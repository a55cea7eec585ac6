//! Which variables a process gets.

use crate::{assert_says, config, load, owned};

const SETTINGS: [&str; 5] = [
    "system_envs={A:global,B:global}",
    "actor_train.system_envs={A:train,C:train}",
    "actor_infer.system_envs={C:infer}",
    "rewards.other.system_envs={B:other}",
    "reference.system_envs={B:unused}",
];

fn exports(roles: &[&str]) -> (String, Vec<String>) {
    let config = config(&SETTINGS);
    let variables = config.variables(|role| roles.contains(&role));
    let pairs = variables.written().into_iter().map(|(name, value)| format!("{name}={value}"));
    (pairs.collect::<Vec<_>>().join(" "), variables.conflicts())
}

#[test]
fn a_role_wins_over_the_global_value() {
    assert_eq!(exports(&[]), ("A=global B=global".into(), vec![]));
    assert_eq!(exports(&["actor_train", "reference"]), ("A=train B=global C=train".into(), vec![]));
    assert_eq!(exports(&["rewards.other"]), ("A=global B=other".into(), vec![]));
}

#[test]
fn roles_that_disagree_in_one_process_get_a_notice() {
    let (variables, notices) = exports(&["actor_train", "actor_infer"]);
    assert_eq!((variables.as_str(), notices.len()), ("A=train B=global C=train", 2));
    assert_says(&notices[0], "actor_train.system_envs.A also holds for actor_infer,");
    assert_says(&notices[1], "actor_train.system_envs.C also holds for actor_infer,");
}

#[test]
fn variables_that_change_nothing_get_a_notice() {
    let settings = ["~rewards.other", "system_envs={NCCL_ALGO:Ring,OMP_NUM_THREADS:'2',HF_HOME:x}"];
    let notices = load("", &settings).unwrap().notices;
    assert_eq!(notices.len(), 2, "{notices:?}");
    assert!(notices[0].ends_with("read them): system_envs.NCCL_ALGO"));
    assert!(notices[1].ends_with("in the shell): system_envs.OMP_NUM_THREADS"));
}

#[test]
fn what_cannot_be_exported_is_refused() {
    for line in [r#"{"A=B": x}"#, r#"{"": x}"#, r#"{A: "x\0"}"#] {
        assert_says(load(&format!("system_envs: {line}"), &[]).unwrap_err(), ":10: system_envs:");
    }
    let live = config(&[]).parse_overrides(&owned(&["system_envs.A=x1y2"]));
    assert_says(live.unwrap_err(), "system_envs.A: a run never stores");
}
