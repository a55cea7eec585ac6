//! `track_with: wandb`, with W&B's own client in its offline mode.

use crate::{harness::*, nats::Nats};
use reroll_coordinator::load_state;
use reroll_protocol::Event;
use serde_json::{Value, json};
use std::{env, fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

fn python() -> String {
    let cache = env::var("XDG_CACHE_HOME").unwrap_or(env::var("HOME").unwrap() + "/.cache");
    let python = format!("{cache}/reroll/python-wandb/bin/python");
    assert!(Path::new(&python).exists(), "ops/test installs {python}");
    python
}

/// The client stays off the network, and out of the user's home.
fn spawn_tracked(run: &Run, python: &str, args: &[&str]) -> Process {
    let home = run.dir.path().to_str().unwrap();
    let offline = [
        ("WANDB_MODE", "offline"),
        ("WANDB_ERROR_REPORTING", "false"),
        ("WANDB_X_TRANSACTION_LOG_FLUSH_INTERVAL", "0.2"),
    ];
    let folders =
        ["WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"].map(|name| (name, home));
    spawn_with(args, &[&offline[..], &folders, &[("REROLL_WANDB_PYTHON", python)]].concat())
}

fn launch(run: &Run, python: &str, more: &[&str]) -> Process {
    spawn_tracked(
        run,
        python,
        &[&["run", TINY, &run.output_dir(), "track_with=wandb"], more].concat(),
    )
}

/// A Python that first runs `script`, in the run's temporary folder.
fn python_after(run: &Run, script: &str) -> String {
    let (folder, python) = (run.dir.path().display(), python());
    let path = format!("{folder}/python");
    fs::write(&path, format!("#!/bin/sh\ncd '{folder}'\n{script}\nexec '{python}' \"$@\"\n"))
        .unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

fn stored(run: &Run, folder: impl AsRef<Path>) -> Value {
    let mut command = Command::new(python());
    let output = command.arg("tests/e2e/wandb_read.py").arg(folder.as_ref()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut runs: Value = serde_json::from_slice(&output.stdout).unwrap();
    runs[&load_state(&run.folder()).unwrap().state.run().0].take()
}

/// Every value of the log is there exactly once.
#[track_caller]
fn assert_whole(run: &Run, stored: &Value) {
    let rows = stored["rows"].as_array().unwrap();
    assert!(rows.iter().zip(0..).all(|(row, index)| row["_step"] == index), "{stored}");
    let status = run.status();
    let steps = status["metrics"].as_array().unwrap().iter().zip(0..);
    let validations = status["validations"].as_array().unwrap().iter();
    let validations = validations.map(|at| (&at["metrics"], at["step"].as_u64().unwrap()));
    for (metrics, step) in steps.chain(validations) {
        for (name, value) in metrics.as_object().unwrap().iter().filter(|m| m.0 != "system/step") {
            let of_step = rows.iter().filter(|row| row["system/step"] == step);
            let found = Vec::from_iter(of_step.filter_map(|row| row[name].as_f64()));
            assert_eq!(found, [value.as_f64().unwrap()], "{name} at step {step}");
        }
    }
}

#[test]
fn one_wandb_run_outlasts_a_kill_and_an_extension_and_a_fork_has_its_own() {
    let (run, nats) = (Run::new(&[]), Nats::start());
    let shared = run.dir.path().join("shared");
    let kwargs = format!(
        "tracker_kwargs={{log_dir:'{}',project:sums,tags:[a,b],mode:offline,api_key:s3cret}}",
        shared.display()
    );
    let python = python_after(&run, "echo $WANDB_API_KEY > key; echo \"$@\" > arguments");
    let _grader = TestGrader::allowing(3, &nats);
    let hosting = ["--nats", &nats.url, "--services", "sampler,rollout,advantage,trainer"];
    let first = launch(&run, &python, &[&[&*kwargs], &hosting[..]].concat());
    run.wait_for_steps(3);
    wait_until("the live run has rows", || stored(&run, &shared)["rows"][2].is_object());
    drop(first);

    for steps in ["max_steps=6", "max_steps=8"] {
        let ended = launch(&run, &python, &[&kwargs, steps]).wait().ok();
        assert!(!ended.stderr.contains("failed") && !ended.stderr.contains("s3cret"), "{ended:?}");
    }
    let parent = stored(&run, &shared);
    assert_whole(&run, &parent);
    let given = json!([parent["project"], parent["name"], parent["tags"]]);
    assert_eq!(given, json!(["sums", "tiny", ["a", "b"]]));
    assert_eq!(parent["config"]["max_steps"], 8);

    let key = run.dir.path().join("key");
    assert_eq!(fs::read_to_string(&key).unwrap(), "s3cret\n");
    let search = Command::new("grep").args(["-rl", "s3cret"]).arg(run.dir.path()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&search.stdout).trim(), key.to_str().unwrap());

    let fork = Run::new(&[]);
    let args = ["fork", &run.path, "--step", "2", &fork.output_dir(), "seed=7"];
    spawn_tracked(&fork, &python, &args).wait().ok();
    assert_whole(&fork, &stored(&fork, &shared));
    assert_eq!(stored(&run, &shared), parent);
}

#[test]
fn a_missing_client_is_reported_and_a_later_launch_sends_everything() {
    let run = Run::new(&[]);
    let absent = run.dir.path().join("absent").display().to_string();
    launch(&run, &absent, &[]).wait().says(0, "REROLL_WANDB_PYTHON names a Python with wandb");
    let without_packages = python_after(&run, "set -- -S \"$@\"");
    launch(&run, &without_packages, &[]).wait().says(0, "-m pip install wandb");
    launch(&run, &python(), &[]).wait().says(0, "has finished");
    assert_whole(&run, &stored(&run, &run.path));
}

#[test]
fn a_client_that_crashes_and_then_hangs_holds_nothing_up_and_loses_nothing() {
    let (run, nats) = (Run::new(&[]), Nats::start());
    let script = "if [ -e pid ]; then while [ -e pid ]; do sleep 0.1; done; else echo $$ > pid; fi";
    let grader = TestGrader::allowing(3, &nats);
    let hosting = ["--nats", &nats.url, "--services", "sampler,rollout,advantage,trainer"];
    let coordinator = launch(&run, &python_after(&run, script), &hosting);
    run.wait_for_steps(3);
    wait_until("the client has stored rows", || stored(&run, &run.path)["rows"][0].is_object());
    let pid_file = run.dir.path().join("pid");
    let client = fs::read_to_string(&pid_file).unwrap().trim().parse().unwrap();
    // SAFETY: `kill` takes no pointers, and the coordinator has not reaped its child.
    assert_eq!(unsafe { libc::kill(client, libc::SIGKILL) }, 0);
    wait_until("the crash is reported", || {
        coordinator.stderr().contains("client failed (signal: 9")
    });

    grader.allow_all();
    run.wait_for("the run finishes", |event| matches!(event, Event::RunFinished { .. }));
    fs::remove_file(pid_file).unwrap();
    coordinator.wait().ok();
    assert_whole(&run, &stored(&run, &run.path));
}
