//! Sweeps, and the commands that set runs side by side.

use crate::harness::*;
use serde_json::{Value, json};
use std::fs;

fn compared(a: &str, b: &str) -> Value {
    reroll(&["compare", a, b, "--json"]).ok().lines().remove(0)
}

#[test]
fn a_sweep_that_is_killed_halfway_finishes_without_repeating_a_step() {
    let (sweep, keys) =
        (Run::new(&["max_steps=12"]), ["-m", "seed=range(1,3)", "kl_loss_coef=0.1,0.2"]);
    let mut third = Run::new(&[]);
    third.path = format!("{}/kl_loss_coef=0.1+seed=2", sweep.path);
    let first_try = sweep.launch(&keys);
    third.wait_for_steps(2);
    first_try.signal(libc::SIGKILL);
    first_try.wait();
    sweep.launch(&keys).wait().ok();

    let rows = sweep.command("runs", &["--json"]).ok().lines();
    let settings = Vec::from_iter(rows.iter().map(|row| row["settings"].clone()));
    let expected = [(0.1, 1), (0.1, 2), (0.2, 1), (0.2, 2)];
    assert_eq!(settings, expected.map(|(kl, seed)| json!({"kl_loss_coef": kl, "seed": seed})));
    assert!(rows.iter().all(|row| row["finished"] == true && row["step"] == 12));
    assert_eq!(third.events("StepTrained").len(), 12);
    assert_eq!(
        third.digest(),
        Run::finished(&["max_steps=12", "seed=2", "kl_loss_coef=0.1"]).digest()
    );
    let difference = compared(rows[0]["path"].as_str().unwrap(), &third.path);
    assert_eq!(difference["config"], json!({"seed": [1, 2]}));
}

#[test]
fn a_sweep_with_one_bad_value_starts_nothing() {
    let sweep = Run::new(&[]);
    sweep.launch(&["-m", "adv_estimator=grpo,gpro"]).wait().says(2, "gpro");
    sweep.launch(&["seed=1,2"]).wait().says(2, "reroll run -m");
    assert!(!fs::exists(&sweep.path).unwrap());
}

#[test]
fn best_names_the_highest_validation_and_compare_pairs_its_rows() {
    let run = Run::finished(&["eval_steps=1"]);
    let status = run.status();
    let score = |it: &Value| it["metrics"]["val_score/all/mean"].as_f64().unwrap();
    let scores = Vec::from_iter(status["validations"].as_array().unwrap().iter().map(score));
    let [lowest, best] = [f64::min, f64::max].map(|pick| {
        let extreme = scores.iter().copied().reduce(pick).unwrap();
        scores.iter().position(|it| *it == extreme).unwrap()
    });
    assert!(best != lowest && status["best_step"] == best, "{scores:?}");
    let evaluated = run.command("eval", &["--step", "best", "--json"]).ok().lines().remove(0);
    assert_eq!(evaluated["step"], best);

    let same = compared(&run.path, &run.path);
    assert_eq!(
        [&same["difference"], &same["interval"], &same["won"]],
        [&json!(0.0), &json!([0.0, 0.0]), &json!([])]
    );
    let gain = compared(&format!("{}@{lowest}", run.path), &format!("{}@best", run.path));
    let number = |value: &Value| value.as_f64().unwrap();
    assert!((number(&gain["difference"]) - (scores[best] - scores[lowest])).abs() < 1e-6, "{gain}");
    assert!(number(&gain["won"][0]["scores"][0]) < number(&gain["won"][0]["scores"][1]));
    reroll(&["compare", &run.path, &format!("{}@9", run.path)]).says(2, "was validated after 0, 1");
}

#[test]
fn a_score_is_listed_beside_the_settings_that_earned_it() {
    let sweep = Run::new(&["-m", "seed=1,2", "max_steps=2"]);
    sweep.launch(&[]).wait().ok();
    let first = format!("{}/seed=1", sweep.path);
    reroll(&["set", &first, "kl_loss_coef=0.5"]).ok();
    assert_eq!(sweep.command("runs", &["--json"]).ok().lines()[0]["settings"], json!({"seed": 1}));
    let second = format!("{}/seed=2", sweep.path);
    assert_eq!(compared(&first, &second)["config"], json!({"seed": [1, 2]}));
    assert!(reroll(&["config", &first]).ok().stdout.contains("kl_loss_coef: 0.5"));
}

#[test]
fn the_printed_config_gives_the_same_run() {
    let run = Run::finished(&[]);
    let mut again = Run::new(&[]);
    again.config = again.dir.path().join("printed.yaml").display().to_string();
    fs::write(&again.config, run.command("config", &[]).ok().stdout).unwrap();
    again.launch(&[]).wait().ok();
    assert_eq!(again.digest(), run.digest());
}
