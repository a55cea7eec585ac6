//! Kills, freezes and failing graders, one at a time.

use crate::harness::*;
use crate::nats::Nats;
use reroll_protocol::{Event, Split};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, path::PathBuf, process::Command, sync::Arc};

const REWARDED: [&str; 4] = ["sampler", "reward", "advantage", "trainer"];
/// One step of 16 rollouts, in one task.
const ONE_TASK: [&str; 3] = ["max_steps=1", "rollout_task_size=16", "~validation"];

#[test]
fn case_1_each_prompt_is_trained_once_across_kills_with_generation_ahead() {
    let data = tempfile::Builder::new().suffix(".jsonl").tempfile().unwrap();
    let rows = fs::read_to_string("tests/fixtures/tiny-train.jsonl").unwrap();
    fs::write(&data, rows.lines().take(12).collect::<Vec<_>>().join("\n")).unwrap();
    let file = format!("actor_train.data_args.file_name={}", data.path().display());
    let settings =
        [&file, "rollout_batch_size=3", "max_steps=4", "async_generation_ratio=1", "~validation"];
    let (run, nats) = (Run::new(&settings), Nats::start());
    let grader = TestGrader::allowing(0, &nats);
    for steps in [1, 3] {
        grader.allow(steps);
        let _killed = run.launch_without_reward(&nats);
        run.wait_for_steps(steps);
        run.wait_for(
            "generation is ahead",
            |event| matches!(event, Event::GroupsGenerated { round, .. } if round.step.0 == steps),
        );
    }
    run.launch(&[]).wait().says(0, "resuming after 3 of 4 steps");

    let rollouts = run.command("rollouts", &[]).ok().lines();
    let prompts: BTreeSet<_> =
        rollouts.iter().map(|rollout| rollout["row_id"].to_string()).collect();
    assert_eq!((rollouts.len(), prompts.len()), (12 * 4, 12));
    crate::chaos::assert_nothing_was_done_twice(&run);
    assert_eq!(run.digest(), Run::finished(&settings).digest());
}

#[test]
fn case_2_a_restarted_rollout_worker_samples_the_current_weights() {
    let settings = ["max_steps=8", "actor_train.training_args.per_device_train_batch_size=16"];
    let (run, nats) = (Run::new(&settings), Nats::start());
    let (grader, rollout) = (TestGrader::allowing(4, &nats), serve("rollout", &nats));
    let coordinator = run.launch(&["--nats", &nats.url, "--services", "sampler,advantage,trainer"]);
    run.wait_for("step 4 is generated", |event| matches!(event, Event::GroupsGenerated { round, shard: 1, .. } if round.step.0 == 4 && round.split == Split::Train));
    drop(rollout);
    let restarted = serve("rollout", &nats);
    grader.allow_all();
    coordinator.wait().ok();

    let fifth = run.events("GroupsGenerated").into_iter().find(|event| event["step"] == 5).unwrap();
    assert!(fifth["work"]["worker"].as_str().unwrap().contains(&format!(":{}:", restarted.id())));
    assert!(run.status()["metrics"][5]["actor/train_infer_gap_max"].as_f64().unwrap() < 1e-4);
    assert_eq!(run.digest(), Run::finished(&settings).digest());
}

#[test]
fn case_4_bad_scores_are_masked_and_counted_and_constant_failure_pauses() {
    let (run, nats) = (Run::new(&["max_steps=3", "~validation"]), Nats::start());
    let broken = Arc::new(AtomicBool::new(true));
    let still_broken = broken.clone();
    let _grader = TestGrader::spoiling(&nats, move |event| {
        let Event::GroupScored { round, group: 0, verdicts } = event else { return };
        let scores = match round.step.0 {
            0 => [Some(1.0), None, Some(0.0), Some(1.0)],
            1 => [Some(f64::NAN), Some(1.0), Some(0.0), Some(0.0)],
            _ if still_broken.load(Ordering::Relaxed) => [None, None, None, Some(1.0)],
            _ => return,
        };
        verdicts.iter_mut().zip(scores).for_each(|(verdict, score)| verdict.score = score);
    });
    let coordinator = run.launch_without_reward(&nats);
    run.wait_for("the run pauses", |event| matches!(event, Event::Paused { .. }));
    run.command("status", &[]).says(0, "the grader failed on 3 of 16 responses in step 2");

    let rows = run.command("rollouts", &[]).ok().lines();
    for masked in [&rows[1], &rows[16]] {
        assert!(
            masked["verdict"] == "grader_error"
                && masked["kept"] == false
                && masked["advantage"] == 0.0,
            "{masked}"
        );
    }
    // Among 1, 0 and 1, the mean is 2/3 and the standard deviation sqrt(1/3).
    assert!((rows[0]["advantage"].as_f64().unwrap() - (1.0f64 / 3.0).sqrt()).abs() < 1e-4);
    broken.store(false, Ordering::Relaxed);
    run.command("resume", &[]).ok();
    coordinator.wait().ok();
    for (metrics, errors) in run.status()["metrics"].as_array().unwrap().iter().zip([1.0, 1.0, 0.0])
    {
        assert_eq!(metrics["reward/verdict/grader_error"], errors);
        assert!(metrics["actor_train/grad_norm"].as_f64().unwrap() > 0.0);
    }
}

/// Keeps any rollout worker busy with the run's first task, by making its prompts a named pipe.
struct Snag(PathBuf);

impl Snag {
    fn set(run: &Run) -> Self {
        run.wait_for("the prompts are sampled", |event| {
            matches!(event, Event::PromptsSampled { .. })
        });
        let blob = run.records().iter().flat_map(|record| record.event.blobs()).next().unwrap();
        let path = run.folder().blob(blob);
        fs::rename(&path, path.with_extension("aside")).unwrap();
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        Self(path)
    }

    fn catch_worker(&self, run: &Run, nats: &Nats) -> Process {
        let worker = serve("rollout", nats);
        let name = format!(":{}:", worker.id());
        wait_until("the worker holds the task", || {
            run.status()["waiting_for"].to_string().contains(&name)
        });
        worker
    }

    /// A worker that was stopped while it waited on the pipe finds the prompts when it wakes.
    fn lift(self) {
        fs::rename(self.0.with_extension("aside"), self.0).unwrap();
    }
}

#[test]
fn case_10_a_frozen_worker_is_named_and_its_late_answer_is_dropped() {
    let (run, nats) = (Run::new(&ONE_TASK), Nats::start());
    let grader = TestGrader::allowing(0, &nats);
    let coordinator = run.launch(&[
        "worker_timeout_s=12",
        "--nats",
        &nats.url,
        "--services",
        "sampler,advantage,trainer",
    ]);
    let snag = Snag::set(&run);
    let frozen = snag.catch_worker(&run, &nats);
    frozen.signal(libc::SIGSTOP);
    run.command("status", &[]).says(0, "generate shard 0 of step 0: with rollout worker");
    wait_until("the terminal names the worker", || coordinator.stderr().contains("silent for"));

    snag.lift();
    let second = serve("rollout", &nats);
    run.wait_for("the task is reissued", |event| matches!(event, Event::GroupsGenerated { .. }));
    frozen.signal(libc::SIGCONT);
    let answerer = second.id();
    drop(second);
    // The woken worker serves the next step only after it has given its late answer.
    run.command("set", &["max_steps=2"]).ok();
    grader.allow_all();
    coordinator.wait().ok();

    let generated = run.events("GroupsGenerated");
    let by = |index: usize, id: u32| {
        generated[index]["work"]["worker"].as_str().unwrap().contains(&format!(":{id}:"))
    };
    assert!(generated.len() == 2 && by(0, answerer) && by(1, frozen.id()));
    assert!(
        run.events("TaskFailed")[0]["reason"]
            .as_str()
            .unwrap()
            .contains(&format!(":{}:", frozen.id()))
    );
    assert_eq!(run.digest(), Run::finished(&[&ONE_TASK[..], &["max_steps=2"]].concat()).digest());
}

#[test]
fn a_task_that_keeps_killing_its_workers_pauses_the_run() {
    let (run, nats) = (Run::new(&ONE_TASK), Nats::start());
    let limits = ["worker_timeout_s=2", "max_task_attempts=2"];
    let coordinator = run
        .launch(&[&limits[..], &["--nats", &nats.url, "--services", &REWARDED.join(",")]].concat());
    let snag = Snag::set(&run);
    for _ in 0..2 {
        drop(snag.catch_worker(&run, &nats));
    }
    run.wait_for("the run pauses", |event| matches!(event, Event::Paused { .. }));
    run.command("status", &[])
        .says(0, "the rollout service failed 2 times to generate shard 0 of step 0");
    snag.lift();
    let _healthy = serve("rollout", &nats);
    run.command("resume", &[]).ok();
    coordinator.wait().ok();
}

#[test]
fn a_task_past_its_deadline_is_reissued_under_a_longer_one() {
    let (run, nats) =
        (Run::new(&["rpc_timeout=3", "max_task_attempts=1", "max_steps=1"]), Nats::start());
    let grader = TestGrader::allowing(0, &nats);
    let coordinator = run.launch_without_reward(&nats);
    run.wait_for("the deadline passes", |event| matches!(event, Event::TaskFailed { reason, .. } if reason.contains("test-grader passed the deadline")));
    run.command("set", &["rpc_timeout=600"]).ok();
    run.command("resume", &[]).ok();
    wait_until("the new deadline holds for the step in hand", || {
        let waiting = run.status()["waiting_for"].clone();
        waiting
            .as_array()
            .unwrap()
            .iter()
            .any(|wait| wait["worker"] == "test-grader" && wait["waited_s"].as_f64() > Some(4.0))
    });
    grader.allow_all();
    coordinator.wait().ok();
}

#[test]
fn a_worker_that_is_told_to_leave_hands_its_task_back() {
    let (run, nats) = (Run::new(&ONE_TASK), Nats::start());
    let coordinator = run.launch(&[
        "worker_timeout_s=1000",
        "--nats",
        &nats.url,
        "--services",
        &REWARDED.join(","),
    ]);
    let snag = Snag::set(&run);
    let leaving = snag.catch_worker(&run, &nats);
    leaving.signal(libc::SIGTERM);
    leaving.wait().ok();
    snag.lift();
    let _successor = serve("rollout", &nats);
    coordinator.wait().ok();
    assert_eq!(run.events("TaskFailed").len(), 0);
}

#[test]
fn ctrl_c_stops_cleanly_and_the_same_command_resumes() {
    let (run, nats) = (Run::new(&[]), Nats::start());
    let _grader = TestGrader::allowing(4, &nats);
    let coordinator = run.launch_without_reward(&nats);
    run.wait_for_steps(4);
    coordinator.signal(libc::SIGINT);
    coordinator.wait().says(130, "interrupted");
    run.command("status", &[]).says(0, "no coordinator");
    run.launch(&[]).wait().says(0, "resuming after 4 of 6 steps");
    assert_eq!(run.digest(), Run::finished(&[]).digest());
    run.launch(&[]).wait().says(0, "has finished");
}

#[test]
fn a_run_whose_gradients_stay_non_finite_pauses() {
    let run = Run::new(&[&format!("{LEARNING_RATE}=1e30"), "max_steps=20"]);
    let coordinator = run.launch(&[]);
    wait_until("the run pauses", || {
        coordinator.stderr().contains("no gradient has been finite for 3 steps")
    });
    assert!(coordinator.stderr().contains("updates whose gradient was not finite"));
}
