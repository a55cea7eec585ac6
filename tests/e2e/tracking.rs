use crate::{harness::*, nats::Nats};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, process::Command};

/// Steps and values, by metric.
type Curves = BTreeMap<String, Vec<(u64, f32)>>;

/// By the folder that holds the event file.
fn read_by_tensorboard(folder: &Path) -> BTreeMap<String, Curves> {
    let output =
        Command::new("python3").arg("tests/e2e/read_events.py").arg(folder).output().unwrap();
    assert!(
        output.status.success(),
        "ops/test installs tensorboard: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

fn curves<'a>(points: impl Iterator<Item = (u64, &'a Value)>) -> Curves {
    let mut curves = Curves::new();
    for (step, metrics) in points {
        for (name, value) in metrics.as_object().unwrap() {
            curves.entry(name.clone()).or_default().push((step, value.as_f64().unwrap() as f32));
        }
    }
    curves
}

/// `status` gives most validations twice.
fn logged_curves(run: &Run) -> Curves {
    let status = run.status();
    let mut logged = curves((0..).zip(status["metrics"].as_array().unwrap()));
    let validations = status["validations"].as_array().unwrap().iter();
    logged.extend(curves(
        validations.map(|entry| (entry["step"].as_u64().unwrap(), &entry["metrics"])),
    ));
    logged
}

fn steps(curves: &Curves, name: &str) -> Vec<u64> {
    curves[name].iter().map(|&(step, _)| step).collect()
}

fn id(run: &Run) -> String {
    run.status()["run"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_dumped(run: &Run, root: &Path, steps: usize) {
    let files = entries(root.join(id(run)));
    let expected = (0..steps).map(|step| PathBuf::from(format!("step-{step:06}.jsonl")));
    assert!(files.iter().map(|path| path.file_name().unwrap()).eq(expected), "{files:?}");
    let dumped: String = files.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    assert_eq!(
        (dumped.lines().count(), dumped),
        (steps * 16, run.command("rollouts", &[]).ok().stdout)
    );
}

#[test]
fn tensorboard_and_dumps_have_no_gap_or_repeat_after_a_kill_and_in_a_fork() {
    let (nats, out) = (Nats::start(), tempfile::tempdir().unwrap());
    let (board, dumps) = (out.path().join("board"), out.path().join("dumps"));
    let run = Run::new(&[
        &format!("tracker_kwargs={{log_dir:'{}',api_key:s3cret}}", board.display()),
        &format!("rollout_dump_dir={}", dumps.display()),
    ]);
    let grader = TestGrader::allowing(3, &nats);
    let first = run.launch_without_reward(&nats);
    run.wait_for_steps(3);
    let (name, dump) = (format!("tiny/{}", id(&run)), dumps.join(id(&run)));
    wait_until("a live run's dump is written", || dump.join("step-000002.jsonl").exists());
    drop((first, grader));

    // What a kill at the worst moment leaves: half an event, and a dump that was never renamed.
    let [file] = &entries(board.join(&name))[..] else { panic!("a run has one event file") };
    let written = fs::read(file).unwrap();
    fs::write(file, &written[..written.len() - 100]).unwrap();
    fs::rename(dump.join("step-000002.jsonl"), dump.join(".tmp-dump")).unwrap();
    run.launch(&[]).wait().ok();
    assert!(fs::read(file).unwrap().starts_with(&written), "a reader can go on where it was");
    let (fork, ended) = run.fork(5, &["max_steps=7"]);
    ended.ok();

    let read = read_by_tensorboard(&board);
    assert_eq!(read.len(), 2);
    assert_eq!(steps(&read[&name], "critic/score/mean"), [0, 1, 2, 3, 4, 5]);
    assert_eq!(steps(&read[&name], "val_correct/all/mean"), [0, 4, 6]);
    assert_eq!(read[&name], logged_curves(&run));
    assert_eq!(read[&format!("tiny/{}", id(&fork))], logged_curves(&fork));
    assert_dumped(&run, &dumps, 6);
    assert_dumped(&fork, &dumps, 7);
    assert!(!format!("{:?}", run.records()).contains("s3cret"));
}

#[test]
fn a_folder_that_is_set_or_mended_later_gets_the_whole_run() {
    let (nats, run) = (Nats::start(), Run::new(&[]));
    let grader = TestGrader::allowing(2, &nats);
    let live = run.launch_without_reward(&nats);
    run.wait_for_steps(2);
    let dumps = run.dir.path().join("dumps");
    run.command("set", &[&format!("rollout_dump_dir={}", dumps.display())]).ok();
    wait_until("earlier steps are dumped", || {
        dumps.join(id(&run)).join("step-000001.jsonl").exists()
    });

    fs::remove_dir_all(&dumps).unwrap();
    fs::write(&dumps, "in the way").unwrap();
    grader.allow(4);
    wait_until("the failure is named", || live.stderr().contains("step-000002.jsonl"));
    run.wait_for_steps(4);
    fs::remove_file(&dumps).unwrap();
    grader.allow_all();
    live.wait().ok();
    assert_dumped(&run, &dumps, 6);
    assert_eq!(read_by_tensorboard(&run.folder().0)["tensorboard"], logged_curves(&run));
}

#[test]
fn stdout_gets_one_line_a_step_and_nothing_else() {
    let run = Run::new(&["track_with=stdout"]);
    let mut lines = run.launch(&[]).wait().says(0, "finished 6 steps").lines();
    lines.extend(run.launch(&["max_steps=8"]).wait().ok().lines());
    let printed = lines.iter().map(|line| (line["step"].as_u64().unwrap(), &line["metrics"]));
    // The first launch ends with the validation after 6 steps, and the second begins with step 6.
    assert_eq!(
        Vec::from_iter(printed.clone().map(|(step, _)| step)),
        [0, 1, 2, 3, 4, 5, 6, 6, 7, 8]
    );
    assert_eq!(curves(printed), logged_curves(&run));
    assert!(!run.folder().0.join("tensorboard").exists());
}

#[test]
fn an_unwritable_folder_is_refused_before_the_run_is_made() {
    for key in ["tracker_kwargs.log_dir", "rollout_dump_dir"] {
        let run = Run::new(&[&format!("{key}={TINY}/inside")]);
        let folder = std::path::absolute(TINY).unwrap().join("inside");
        run.launch(&[]).wait().says(2, &format!("{key}: cannot write to {}", folder.display()));
        assert!(!run.folder().0.exists());
    }
}
