//! A secret reaches the program that needs it, and nothing else.

use super::*;
use crate::nats::Nats;

const SECRET: &str = "made-up-4f9c1e7a2b6d";
const IN_SHELL: [(&str, &str); 1] = [("SERVICE", SECRET)];
/// It scores 1 if the secret has reached it in any way.
const GRADER: &str = "\
import json, os, sys
def grade(config):
    seen = [config, sys.orig_argv, os.environ.get('OWN')]
    return 'd6b2a7e1c9f4'[::-1] in json.dumps(seen)
";

fn assert_unstored(project: &Project, run: &str) {
    for file in files_in(&project.path.join(run)) {
        let bytes = fs::read(&file).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains(SECRET), "{}", file.display());
    }
}

#[test]
fn a_secret_is_not_stored_or_shown_however_it_is_written() {
    let forwarded = |entry: &str| format!("    reward_manager_config: [{{{entry}}}]\n");
    for rest in [
        forwarded("a: '${oc.env:SERVICE}'"),
        forwarded("a: '${oc.env:SERVICE,none}'"),
        forwarded("a: '${oc.env:UNSET,${oc.env:SERVICE}}'"),
        forwarded("a: '${helper}'") + "helper: ${oc.env:SERVICE}\n",
        forwarded(&format!("apiKey: {SECRET}")),
        forwarded(&format!("token: '${{oc.env:UNSET,{SECRET}}}'")),
        forwarded("password: '${helper}'") + &format!("helper: {SECRET}\n"),
        forwarded(&format!("a: 'postgres://me:{SECRET}@db/x'")),
        forwarded(&format!("a: '${{oc.env:UNSET_API_KEY,{SECRET}}}'")),
        forwarded(&format!("a: 'postgres://me:{SECRET}@${{oc.env:HOME}}'")),
        forwarded(&format!("a: 'host=db password={SECRET}'")),
        forwarded(&format!("api_keys: [{SECRET}]")),
        forwarded(&format!("credentials: {{user: me, word: {SECRET}}}")),
        format!("    system_envs: {{OWN: {SECRET}}}\n"),
        "    grader_command: [python3, -X, '${oc.env:SERVICE}']\n".to_owned(),
        format!("    grader_command: [python3, -X, token={SECRET}]\n"),
        "    system_envs: {OWN: '${oc.env:SERVICE}'}\n".to_owned(),
    ] {
        let project = Project::graded_by(GRADER, &rest);
        let lines = [
            "check config.yaml --json",
            "run config.yaml max_steps=1",
            "set run max_steps=2",
            "run run",
        ];
        for line in lines {
            let ended = project.spawn(line, &IN_SHELL).wait().ok();
            assert!(!format!("{ended:?}").contains(SECRET), "{rest}: {ended:?}");
        }
        assert_unstored(&project, "run");
        assert_eq!(project.rollouts("run", "score"), ["1.0"], "{rest}");
    }
}

#[test]
fn a_secret_where_it_would_be_stored_is_refused_by_its_key() {
    let project = Project::new(MATH);
    for (key, value) in [
        ("rewards.sums.grader_url", "'http://127.0.0.1/${oc.env:SERVICE_TOKEN}/grade'"),
        ("actor_infer.server_urls", &format!("['http://me:{SECRET}@127.0.0.1']")),
        ("actor_infer.strategy_args.strategy_config.api_key", SECRET),
    ] {
        let line = format!("run config.yaml {key}={value}");
        let ended = project.spawn(&line, &[("SERVICE_TOKEN", SECRET)]).wait().says(2, key);
        assert!(!ended.stderr.contains(SECRET), "{ended:?}");
    }
}

#[test]
fn a_secret_in_a_graders_error_is_not_logged() {
    let grader = "def grade(config, row_id):\n    raise ValueError(config)\n";
    let project = Project::graded_by(grader, "    reward_manager_config: ['${oc.env:SERVICE}']\n");
    let run = project.spawn("run config.yaml", &IN_SHELL);
    wait_until("the run pauses", || run.stderr().contains("paused: "));
    assert!(run.stderr().contains("ValueError: ['${oc.env:SERVICE}']"));
    assert_unstored(&project, "run");
}

#[test]
fn a_grader_gets_neither_rerolls_logins_nor_other_roles_secrets() {
    let grader = "import os\ndef grade(response):\n    \
                  return sum(2 ** at for at, name in enumerate(['MINE', 'THEIRS', 'NATS_PASSWORD', 'JUDGE', 'TRAINERS']) if name in os.environ)\n";
    let rest = "    system_envs: {MINE: a1}\n    tag_included: [a]\n  \
                other: {worker_cls: math, tag_included: [b], system_envs: {THEIRS: b2}, judge_api_key: '${oc.env:JUDGE}'}\n";
    let project = Project::graded_by(grader, rest);
    project.write("train.jsonl", &sums(0..8).replace("{\"q", "{\"tag\": \"a\", \"q"));
    let line = "run config.yaml actor_train.system_envs.TRAINERS=c3 actor_train.data_args.domain_interleave_probs={sums:1}";
    project.spawn(line, &[("NATS_PASSWORD", SECRET), ("JUDGE", SECRET)]).wait().ok();
    assert_eq!(project.rollouts("run", "score"), ["1.0"]);
}

#[test]
fn system_envs_hold_in_a_resume_a_fork_and_a_worker_or_are_asked_for() {
    let grader = "import os\ndef grade(response):\n    \
                  return os.environ.get('MODE') == 'strict' and os.environ.get('OWN', '').endswith('6d')\n";
    let project =
        Project::graded_by(grader, &format!("    system_envs: {{MODE: strict, OWN: {SECRET}}}\n"));
    for line in
        ["run config.yaml", "set run max_steps=3", "run run", "fork run --step 1 output_dir=fork"]
    {
        project.reroll(line).ok();
    }
    project.rename("config.yaml", "away.yaml");
    project.reroll("set run max_steps=4").ok();
    project.reroll("run run").says(2, "OWN is not set here");

    let nats = Nats::start();
    let _worker = project.spawn(&format!("serve reward --nats {}", nats.url), &[("OWN", SECRET)]);
    let services = "--services coordinator,sampler,rollout,advantage,trainer";
    project.reroll(&format!("run run --nats {} {services}", nats.url)).ok();
    for run in ["run", "fork"] {
        assert_eq!(project.rollouts(run, "score"), ["1.0"]);
        assert_unstored(&project, run);
    }
}

#[test]
fn a_variable_that_is_not_stored_cannot_change_unnoticed() {
    let grader = "import os\ndef grade(response):\n    return float(os.environ['WEIGHT'][1:])\n";
    let project = Project::graded_by(grader, "system_envs: {WEIGHT: w1}\n");
    project.reroll("run config.yaml max_steps=1 system_envs.WEIGHT=w5").ok();
    project.reroll("set run max_steps=2").ok();
    project.reroll("run run").says(2, "WEIGHT is not set here");
    project.spawn("run run", &[("WEIGHT", "w2")]).wait().says(2, "WEIGHT has another value");
    project.spawn("run run", &[("WEIGHT", "w5")]).wait().ok();
    assert_eq!(project.rollouts("run", "score"), ["5.0"]);

    project.reroll("run config.yaml max_steps=3").says(0, "changes max_steps, system_envs");
    assert_eq!(project.rollouts("run", "score"), ["1.0", "5.0"]);
}
