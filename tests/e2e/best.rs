//! What follows from a run's best validation: its checkpoint, early stopping, and halving.

use crate::harness::*;
use serde_json::{Value, json};
use std::fs;

/// TRL's kind of reward is told the step, so a validation's score can be chosen.
const GRADER: &str = "
def grade(completions, trainer_state, **_):
    return [SCORES[trainer_state.global_step]] * len(completions)
";

fn scoring(scores: &str, settings: &[&str]) -> Run {
    let mut run = Run::new(&[&["eval_steps=1", "save_steps=100"], settings].concat());
    let file = run.dir.path().join("grader.py");
    fs::write(&file, format!("SCORES = {scores}{GRADER}")).unwrap();
    let grader =
        format!("rewards.arithmetic={{worker_cls:python,grader_file:'{}'}}", file.display());
    run.settings.push(grader);
    run
}

fn kept(run: &Run) -> Value {
    let steps = run.status()["checkpoints"].take();
    assert_eq!(entries(run.folder().checkpoints()).len(), steps.as_array().unwrap().len());
    steps
}

#[test]
fn the_best_checkpoint_stays_until_a_better_one_comes() {
    let scores = "[0, 0.3, 0.5, 0.4, 0.5, 0.2, 0.1, 0.1, 0.6]";
    let run = scoring(scores, &["max_ckpt_to_keep=2"]);
    run.launch(&["save_steps=2", "max_steps=7"]).wait().says(0, "best   (2 steps)");
    assert_eq!((kept(&run), run.status()["best_step"].take()), (json!([2, 6, 7]), json!(2)));
    let (_, forked) = run.fork(2, &["max_steps=3"]);
    forked.says(0, "the checkpoint at step 2, and rebuilds 0");
    run.launch(&["save_steps=2", "max_steps=8"]).wait().ok();
    assert_eq!(kept(&run), json!([7, 8]));

    for (setting, expected) in [("true", json!([2, 6])), ("false", json!([6]))] {
        let run = scoring(scores, &[&format!("keep_best_checkpoint={setting}")]);
        run.launch(&[]).wait().ok();
        assert_eq!(kept(&run), expected);
    }
}

#[test]
fn a_run_finishes_when_its_patience_ends_and_goes_on_with_more() {
    for lead in ["async_generation_ratio=0", "async_generation_ratio=1"] {
        let scores = "[0, 0.5, 0.4, 0.5, 0.6, 0.1, 0.1]";
        let run = scoring(scores, &[lead]);
        run.launch(&["early_stopping_patience=2"]).wait().says(0, "stopped early");
        run.launch(&["early_stopping_patience=2"]).wait().says(0, "higher early_stopping_patience");
        let status = run.status();
        let facts = ["step", "finished", "stopped_early", "best_step"].map(|name| &status[name]);
        assert_eq!(json!(facts), json!([3, true, true, 1]));
        assert_eq!(kept(&run), json!([1, 3]));

        let (fork, ended) = run.fork(3, &[]);
        ended.ok();
        run.launch(&["early_stopping_patience=3"]).wait().ok();
        let undisturbed = scoring(scores, &[lead]);
        undisturbed.launch(&[]).wait().ok();
        assert_eq!([run.digest(), fork.digest()], [undisturbed.digest(), undisturbed.digest()]);
    }
}

#[test]
fn halving_trains_only_the_better_runs_on_and_resumes_to_the_same_choice() {
    let sweep = Run::new(&["-m", "--halve", "seed=range(5)", "eval_steps=2", "max_steps=10"]);
    let mut last = Run::new(&[]);
    last.path = format!("{}/seed=4", sweep.path);
    let first_try = sweep.launch(&[]);
    last.wait_for_steps(1);
    first_try.signal(libc::SIGKILL);
    first_try.wait();
    sweep.launch(&[]).wait().says(0, "dropped after 6 steps");

    let status = |seed| reroll(&["status", &format!("{}/seed={seed}", sweep.path), "--json"]);
    let statuses = || Vec::from_iter((0..5).map(|seed| status(seed).lines().remove(0)));
    let runs = statuses();
    let score = |run: &Value, rung: usize| run["validations"][rung]["accuracy"].as_f64();
    for (rung, staying) in [(1, 3), (2, 2), (3, 1)] {
        let alive = runs.iter().filter(|run| score(run, rung).is_some());
        let (on, off): (Vec<_>, Vec<_>) = alive.partition(|run| score(run, rung + 1).is_some());
        assert_eq!(on.len(), staying);
        assert!(on.iter().all(|on| off.iter().all(|off| score(on, rung) >= score(off, rung))));
    }
    assert_eq!(runs.iter().filter(|run| run["finished"] == true).count(), 1);
    sweep.launch(&[]).wait().ok();
    assert_eq!(statuses(), runs);
    sweep.launch(&["~validation"]).wait().says(2, "--halve needs validation data");
}

#[test]
fn the_best_outlasts_a_new_time_out_but_not_an_edited_grader() {
    let run = scoring("[0, 0.5, 0.1, 0.1, 0.1, 0.1, 0.1]", &["max_steps=2"]);
    run.launch(&[]).wait().ok();
    let best_after = |changes: &[&str]| {
        run.command("set", changes).ok();
        run.command("run", &[]).ok();
        (run.status()["best_step"].take(), kept(&run))
    };
    let patient = ["rewards.arithmetic.request_timeout=99", "max_steps=4"];
    assert_eq!(best_after(&patient), (json!(1), json!([1, 2, 4])));
    let file = run.dir.path().join("grader.py");
    fs::write(&file, format!("SCORES = [0, 0, 0, 0, 0, 0.02, 0.01]{GRADER}")).unwrap();
    let edited = format!("rewards.arithmetic.grader_file={}", file.display());
    assert_eq!(best_after(&[&edited, "max_steps=6"]), (json!(5), json!([2, 4, 5, 6])));
}
