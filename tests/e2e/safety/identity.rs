//! A command acts on the run that the user means, wherever that lies.

use super::*;

#[test]
fn another_experiment_does_not_continue_a_run() {
    let project = Project::new(MATH);
    let other = format!("{CONFIG}{MATH}").replace("1.0e-4", "1.0e-2");
    project.write("second.yaml", &other).write("sub/config.yaml", &other);
    project.write("copy.yaml", &format!("{CONFIG}{MATH}"));
    project.reroll("run config.yaml").ok();
    let log = project.reroll("log run").stdout;
    for line in [
        "run second.yaml",
        "run sub/config.yaml",
        "check second.yaml",
        "run config.yaml exp_name=b",
    ] {
        project.reroll(line).says(2, "holds another experiment");
    }
    project.reroll("run copy.yaml").says(0, "has finished");
    assert_eq!(project.reroll("log run").stdout, log);

    project
        .write("config.yaml", &other)
        .reroll("run ./config.yaml max_steps=3")
        .says(0, "resuming");
    project.rename("config.yaml", "renamed.yaml");
    project.reroll("run renamed.yaml max_steps=3").ok();
    project.reroll("run renamed.yaml max_steps=4").says(0, "resuming after 3");
}

#[test]
fn a_moved_project_resumes_forks_evaluates_and_writes_only_to_its_new_place() {
    let mut project = Project::graded_by(BY_LENGTH, "logging_dir: logs\n");
    project.reroll(&format!("run config.yaml {VALIDATED} output_dir=unmoved max_steps=4")).ok();
    project.reroll(&format!("run config.yaml {VALIDATED}")).ok();
    project.reroll("set run max_steps=4").ok();
    let expected = project.status("unmoved")["weights_digest"].take();
    let (old, parked) = (project.path.clone(), project.outer.path().join("parked"));
    fs::rename(&old, &parked).unwrap();

    let relaunch = format!("run config.yaml {VALIDATED}");
    let commands = [
        (&*relaunch, Some("run")),
        ("run run", Some("run")),
        ("fork run --step 1 output_dir=fork", Some("fork")),
        ("eval run", None),
        ("export run out --step 1", None),
        ("replay run --weights", None),
    ];
    for (number, (line, result)) in commands.into_iter().enumerate() {
        project.path = project.outer.path().join(format!("deeper/{number}"));
        fs::create_dir_all(project.path.parent().unwrap()).unwrap();
        copy_folder(&parked, &project.path);
        project.reroll(line).ok();
        assert!(
            result.is_none_or(|run| project.status(run)["weights_digest"] == expected),
            "{line}"
        );
        assert!(!old.exists(), "{line}");
    }
}

#[test]
fn paths_are_read_as_in_a_shell() {
    let project = Project::new(MATH);
    project.write("../data/a.jsonl", &sums(0..3)).write("../data/b.jsonl", &sums(3..8));
    project
        .reroll(&format!("run config.yaml output_dir=~/runs/one {DATA}=$HOME/data/*.jsonl"))
        .ok();
    assert_eq!(project.rollouts("../runs/one", "row_id").len(), 8);
    project.reroll(&format!("run config.yaml {DATA}=nothing/*.csv")).says(2, "no file matches");
}

#[test]
fn advice_can_be_pasted_into_a_shell() {
    let project = Project::new(MATH);
    project.reroll("run config.yaml").ok();
    let run = project.path.join("run");
    let advice = format!("`reroll run '{}'`", run.display());
    reroll(&["set", run.to_str().unwrap(), "max_steps=3"]).says(0, &advice);
    let refused = project.reroll("run config.yaml async_generation_ratio=1").says(2, "output_dir");
    assert!(!refused.stderr.contains("reroll fork"), "a fork cannot change that either");
}

#[test]
fn an_excluded_row_stays_excluded_when_its_file_is_renamed() {
    let project = Project::new(&format!("{MATH}exclude_rows: ['train.jsonl:1']\n"));
    project.reroll("run config.yaml").ok();
    project.rename("train.jsonl", "renamed.jsonl");
    project.reroll(&format!("run config.yaml max_steps=6 {DATA}=renamed.jsonl")).ok();
    project.reroll(&format!("fork run --step 0 output_dir=fork {DATA}=renamed.jsonl")).ok();
    let expected = Vec::from_iter((2..=8).map(|line| format!("train.jsonl:{line}")));
    assert_eq!(project.rollouts("run", "row_id"), expected);
    assert_eq!(project.rollouts("fork", "row_id"), expected);

    project.write("other/train.jsonl", &sums(10..18));
    let other = format!("fork run --step 1 output_dir=second {DATA}=other/train.jsonl");
    project.reroll(&other).says(2, "would now be a row of another file");
    project.reroll(&format!("{other} exclude_rows=[]")).ok();
}

#[test]
fn a_run_keeps_the_model_of_another_that_has_since_gone_on() {
    let project = Project::new(MATH);
    let child = "run config.yaml pretrain=run output_dir=child";
    for line in ["run config.yaml", child, "run config.yaml max_steps=3"] {
        project.reroll(line).ok();
    }
    project.reroll(&format!("{child} max_steps=3")).says(0, "resuming after 2");
}
