//! `set`, `pause`, `resume`, `stop`, and restarts with another config.

use crate::harness::*;
use crate::nats::Nats;
use reroll_protocol::Event;

#[test]
fn set_survives_kills_and_replay_reproduces_the_digest() {
    let (run, nats) = (Run::new(&["max_steps=8"]), Nats::start());
    let grader = TestGrader::allowing(0, &nats);
    let excluded = Run::finished(&["max_steps=8"])
        .command("rollouts", &["--steps", "7"])
        .ok()
        .lines()[0]["row_id"]
        .clone();
    let (faster, without) = (format!("{LEARNING_RATE}=3e-4"), format!("exclude_rows=[{excluded}]"));
    for (steps, changes) in [
        (2, [&faster, "kl_loss_coef=0.1"]),
        (4, [&without, "actor_infer.generating_args.temperature=0.8"]),
    ] {
        grader.allow(steps);
        let _killed = run.launch_without_reward(&nats);
        run.wait_for_steps(steps);
        run.command("set", &changes).says(0, &format!("from step {}", steps + 1));
    }
    run.launch(&[]).wait().ok();

    let status = run.status();
    let rates: Vec<_> = status["metrics"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| step["actor/lr"].as_f64().unwrap())
        .collect();
    assert_eq!(rates, [1e-4, 1e-4, 1e-4, 3e-4, 3e-4, 3e-4, 3e-4, 3e-4]);
    assert!(
        run.command("rollouts", &["--steps", "5.."])
            .ok()
            .lines()
            .iter()
            .all(|row| row["row_id"] != excluded)
    );
    run.command("replay", &["--weights"]).says(0, &run.digest());
    run.command("replay", &["--weights", "--steps", "4.."]).says(0, &run.digest());
    assert_eq!(run.fork(1, &[]).0.digest(), run.digest(), "a fork inherits later changes");
    let (overridden, _) = run.fork(1, &[&format!("{LEARNING_RATE}=1e-4")]);
    assert_eq!(overridden.status()["metrics"][7]["actor/lr"], 1e-4);
}

#[test]
fn domain_shares_reward_settings_and_the_kl_loss_change_live() {
    let shares = "actor_train.data_args.domain_interleave_probs";
    let run = Run::finished(&[
        "max_steps=1",
        "use_kl_loss=false",
        "~rewards",
        "rewards={plus:{worker_cls:math,tag_included:[sum]},minus:{worker_cls:math,tag_included:[difference]}}",
        &format!("{shares}={{plus:0.5,minus:0.5}}"),
    ]);
    run.command(
        "set",
        &[
            "max_steps=2",
            "use_kl_loss=true",
            "rewards.minus.require_box=true",
            &format!("{shares}={{plus:0.25,minus:0.75}}"),
        ],
    )
    .ok();
    run.launch(&[]).wait().ok();
    for (step, rows, unanswered) in [("0", 8, false), ("1", 12, true)] {
        let mut minus = run.command("rollouts", &["--steps", step]).ok().lines();
        minus.retain(|row| row["domain"] == "minus");
        assert_eq!(
            (minus.len(), minus.iter().all(|row| row["verdict"] == "no_answer")),
            (rows, unanswered)
        );
    }
    assert!(run.events("LogProbsComputed").iter().map(|event| &event["step"]).eq([1, 1].iter()));
}

#[test]
fn what_cannot_change_is_refused_with_the_reason() {
    let run = Run::finished(&[]);
    run.command("set", &["seed=7"]).says(2, "seed cannot change from 42 to 7");
    run.command("set", &["pg_clipp=0.1"]).says(2, "pg_clip");
    run.command("set", &["max_steps=2"]).says(2, "6 steps have begun");
    run.command("set", &["exclude_rows=[no-such-row]"]).says(2, "no-such-row");
    run.command("set", &["rollout_batch_size=4000"]).says(2, "4000");
    run.launch(&["seed=7"]).wait().says(2, "seed cannot change from 42 to 7");
    assert_eq!(run.events("ConfigChanged").len(), 0);
}

#[test]
fn a_finished_run_is_extended_and_its_schedule_recomputed() {
    let run = Run::finished(&["max_steps=3", "async_generation_ratio=1"]);
    run.launch(&["max_steps=6"]).wait().says(0, "from step 3");
    assert_eq!(run.digest(), Run::finished(&["async_generation_ratio=1"]).digest());

    let run = Run::finished(&["max_steps=2", "actor_train.training_args.lr_scheduler_type=linear"]);
    run.command("set", &["max_steps=4"]).says(0, "no coordinator");
    reroll(&["run", &run.path]).ok();
    // After 12 of 16 updates, a quarter of the rate is left.
    assert!((run.status()["metrics"][2]["actor/lr"].as_f64().unwrap() - 0.25e-4).abs() < 1e-12);
}

#[test]
fn pause_holds_the_run_across_a_restart_and_stop_saves_a_checkpoint() {
    let (run, nats) = (Run::new(&[]), Nats::start());
    let grader = TestGrader::allowing(2, &nats);
    let killed = run.launch_without_reward(&nats);
    run.wait_for_steps(2);
    let follower = spawn(&["log", &run.path, "--follow", "--json"]);
    run.command("pause", &[]).says(0, "paused");
    drop(killed);
    grader.allow(4);
    let coordinator = run.launch_without_reward(&nats);
    wait_until("the coordinator answers", || run.status()["live"] == true);
    assert!(coordinator.stderr().contains("is paused"));
    assert_eq!(run.status()["step"], 2);

    run.command("resume", &[]).ok();
    run.wait_for_steps(4);
    run.command("stop", &[]).says(0, "stopped after 4 steps");
    coordinator.wait().says(0, "stopped");
    assert_eq!(follower.wait().ok().lines(), run.command("log", &["--json"]).lines());
    assert_eq!(run.status()["checkpoints"], serde_json::json!([3, 4]));
    let records = run.records();
    let paused = records.iter().skip_while(|record| !matches!(record.event, Event::Paused { .. }));
    let mut paused = paused.take_while(|record| !matches!(record.event, Event::Resumed {}));
    assert!(!paused.any(|record| matches!(record.event, Event::AdvantagesComputed { .. })));

    run.launch(&[]).wait().ok();
    assert_eq!(run.digest(), Run::finished(&[]).digest());
}

#[test]
fn a_new_init_kl_coef_restarts_the_adaptive_controller() {
    let run = Run::finished(&["add_token_level_kl=true", "target_kl=0.1", "max_steps=2"]);
    run.command("set", &["init_kl_coef=5", "max_steps=3"]).ok();
    reroll(&["run", &run.path]).ok();
    assert_eq!(run.status()["metrics"][2]["arithmetic/critic/kl_coef"], 5.0);
    run.command("replay", &[]).ok();
    run.command("set", &["pg_clip=0.1"]).says(0, "no effect until the run is extended");
    run.command("log", &["--follow"]).ok();
}

#[test]
fn a_restart_cannot_slip_in_another_reference_model() {
    let run = Run::finished(&["use_kl_loss=false", "max_steps=1"]);
    let other = [
        "use_kl_loss=true",
        "max_steps=2",
        "reference.model_args.model_name_or_path=./tests/fixtures/tiny-chat",
    ];
    run.launch(&other).wait().says(2, "a run has one reference model");
}
