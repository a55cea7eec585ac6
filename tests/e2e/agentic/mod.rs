//! Agentic runs of the tiny model.

mod own;

use crate::harness::{Run, reroll, serve, spawn_with, wait_until};
use crate::nats::Nats;
use reroll_protocol::Event;
use serde_json::Value;

pub const AGENTIC: &str = "tests/fixtures/tiny-agentic.yaml";
const STEPWISE: [&str; 3] = [
    "custom_envs.Game.env_manager_cls=step",
    "custom_envs.Game.history_length=1",
    "reward_normalization={grouping:traj_group_id,method:mean_std}",
];

pub fn agentic(settings: &[&str]) -> Run {
    Run { config: AGENTIC.to_owned(), ..Run::new(settings) }
}

pub fn finished(settings: &[&str]) -> Run {
    let run = agentic(settings);
    run.launch(&[]).wait().ok();
    run
}

fn metric(run: &Run, step: usize, name: &str) -> f64 {
    run.status()["metrics"][step][name].as_f64().unwrap_or_else(|| panic!("there is no {name}"))
}

fn rollouts(run: &Run) -> Vec<Value> {
    run.command("rollouts", &[]).ok().lines()
}

#[test]
fn every_estimator_trains_on_the_tokens_that_were_sampled_and_replays() {
    let critic = ["adv_estimator=gae", "critic.model_args.dtype=fp32", "critic.infer_batch_size=1"];
    let concat = "custom_envs.Game.env_manager_cls=step_concat";
    for settings in [
        vec!["ratio_type=segment", "ppo_epochs=2"],
        vec!["adv_estimator=reinforce", "add_token_level_kl=true", "async_generation_ratio=1"],
        vec!["adv_estimator=agentic_reinforce", "gamma=0.9", "per_turn_rewards=true"],
        critic.to_vec(),
        [&STEPWISE[..], &["adv_estimator=gigpo"]].concat(),
        vec![concat, "adv_estimator=step_reinforce", "batch_adjust_mode=delete"],
    ] {
        let run = finished(&[&settings[..], &["max_steps=2"]].concat());
        // The sampler's log-probs came through kept caches, and the trainer's from whole rows.
        assert!(metric(&run, 0, "actor/train_infer_gap_max") < 1e-3, "{settings:?}");
        assert!(metric(&run, 0, "env/Game/num_actions") > 1.5, "{settings:?}");
        assert!(metric(&run, 1, "actor_train/grad_norm") > 0.0, "{settings:?}");
        assert_eq!(metric(&run, 0, "system/samples") % 8.0, 0.0);
        run.command("replay", &["--weights"]).says(0, &run.digest());
    }
}

#[test]
fn kills_of_environment_rollout_and_coordinator_leave_the_digest_and_a_replay_finds_it() {
    let settings = ["max_steps=12", "worker_timeout_s=1.5", "max_task_attempts=50"];
    let (undisturbed, run, nats) = (finished(&settings), agentic(&settings), Nats::start());
    let coordinator = || run.launch(&["--nats", &nats.url, "--services", "coordinator"]);
    let _others = ["sampler", "advantage", "trainer"].map(|service| serve(service, &nats));
    let (mut leading, mut environment) = (coordinator(), serve("environment", &nats));
    wait_until("the run says whom it waits for", || {
        run.command("status", &[]).stdout.contains("no worker serves the rollout queue")
    });
    // This one holds a cohort that has no rollout worker yet.
    drop(std::mem::replace(&mut environment, serve("environment", &nats)));
    let (mut rollout, _second) = (serve("rollout", &nats), serve("environment", &nats));
    for step in 1..10 {
        run.wait_for(
            "a step's seeds are drawn",
            |event| matches!(event, Event::PromptsSampled { round, .. } if round.step.0 == step),
        );
        match step % 3 {
            0 => drop(std::mem::replace(&mut environment, serve("environment", &nats))),
            1 => drop(std::mem::replace(&mut rollout, serve("rollout", &nats))),
            _ => {
                drop(leading);
                leading = coordinator();
            }
        }
    }
    leading.wait().ok();
    assert!(!run.events("TaskFailed").is_empty());
    assert_eq!(run.digest(), undisturbed.digest());
    run.command("replay", &["--weights"]).says(0, &undisturbed.digest());
}

#[test]
fn validation_repeats_its_seeds_and_eval_and_a_fork_agree_with_the_run() {
    let run = finished(&["eval_steps=2"]);
    let mut validations = run.events("PromptsSampled");
    validations.retain(|event| event["split"] == "validation");
    assert!(
        validations.len() == 3
            && validations.iter().all(|it| it["shards"] == validations[0]["shards"])
    );
    let logged =
        |at: usize| run.status()["validations"][at]["metrics"]["val/score/mean"].as_f64().unwrap();
    let mean = |report: Vec<Value>| report[0]["all"]["mean_score"]["mean"].as_f64().unwrap();
    assert!((mean(reroll(&["eval", AGENTIC, "--json"]).ok().lines()) - logged(0)).abs() < 1e-9);
    assert!((mean(run.command("eval", &["--json"]).ok().lines()) - logged(2)).abs() < 1e-9);

    let (fork, ended) = run.fork(2, &[]);
    ended.ok();
    assert_eq!(fork.digest(), run.digest());
    run.command("replay", &["reward_normalization.method=identity"])
        .says(0, "would have changed 0 verdicts");
    run.command("replay", &["custom_envs.Game.max_steps=2"]).says(2, "decides what is generated");
}

#[test]
fn the_cache_the_token_budget_and_the_device_backend_change_no_episode() {
    let turns =
        |run: &Run| Vec::from_iter(rollouts(run).into_iter().map(|row| row["episode"].clone()));
    let kept = turns(&finished(&["max_steps=1"]));
    assert_eq!(kept.len(), 16);
    for setting in ["keep_episode_cache=false", "rollout_token_budget=400", "exact=false"] {
        assert_eq!(turns(&finished(&["max_steps=1", setting])), kept, "{setting}");
    }
    let device = agentic(&[]);
    let args = ["run", AGENTIC, &device.output_dir(), "max_steps=1"];
    spawn_with(&args, &[("REROLL_DEVICE", "cpu")]).wait().ok();
    assert_eq!(turns(&device), kept);
    assert!(metric(&device, 0, "actor/train_infer_gap_max") < 1e-3);
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_math_problems_come_from_a_file_and_validation_can_take_each_once() {
    let run = agentic(&[]);
    let data = run.dir.path().join("sums.csv");
    std::fs::write(&data, "problem,answer\nWhat is 1 + 2?,3\nWhat is 2 + 2?,4\nWhat is 3 + 2?,5\n")
        .unwrap();
    let env = format!(
        "custom_envs.Math={{env_type:roll_math,max_tokens_per_step:4,env_config:{{dataset_name:'{}'}},\
         tool_wrapper:{{tool_configs:[{{tool_id:python_code}}]}}}}",
        data.display()
    );
    let tags = ["train_env_manager.tags=[Game,Math]", "val_env_manager.tags=[Math]"];
    run.launch(&[&env, tags[0], tags[1], "val_batch_size=-1", "max_steps=1"]).wait().ok();
    assert_eq!(run.status()["validations"][0]["responses"], 3);
    let played = rollouts(&run).into_iter().find(|row| row["tag"] == "Math").unwrap();
    assert!(played["prompt"].as_str().unwrap().contains("+ 2?\nYou may run Python"), "{played}");
    assert_eq!(metric(&run, 0, "env/Math/tool_use_counter"), 0.0);

    let splits = tempfile::tempdir().unwrap();
    std::fs::copy(&data, splits.path().join("test.csv")).unwrap();
    let folder = format!("custom_envs.Math.env_config.dataset_name={}", splits.path().display());
    agentic(&[]).launch(&[&env, tags[0], &folder]).wait().says(2, "no split `train`, but test");

    std::fs::write(&data, "problem,answer\nWhat is 1 + 2?,\n").unwrap();
    agentic(&[]).launch(&[&env, tags[0]]).wait().says(2, "sums.csv:2: column `answer` is empty");
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    for (setting, words) in [
        ("rollout_batch_size=18", "not a multiple of train_env_manager.group_size"),
        ("train_env_manager.tags=[Gmae]", "did you mean `Game`?"),
        (
            "custom_envs.Game.env_config.is_slipery=true",
            "did you mean `custom_envs.Game.env_config.is_slippery`?",
        ),
        ("custom_envs.Game.env_type=webshop", "the environment `webshop` is not built"),
        ("custom_envs.Game.agent_template='{history}'", "`{history}` is not a placeholder"),
        ("adv_estimator=gigpo", "cannot train on this manager's rows"),
    ] {
        reroll(&["check", AGENTIC, setting]).says(2, words);
    }
    reroll(&["check", AGENTIC, "max_len_mask=true"]).says(0, "only RLVR reads them");
    reroll(&["check", crate::harness::TINY, "ratio_type=segment"])
        .says(0, "only the agentic pipeline");
    agentic(&["sequence_length=20"]).launch(&[]).wait().says(2, "fills sequence_length");
    agentic(&["custom_envs.Game.env_config.min_moves=30"])
        .launch(&[])
        .wait()
        .says(2, "found no lake");
}
