//! What is not reroll's, or is still needed, stays.

use super::*;
use reroll_protocol::Event;
use std::process::Command;

#[test]
fn export_replaces_nothing_unless_it_is_told_to() {
    let project = Project::new(MATH);
    project.write("site/config.json", "{}").write("site/model_2.safetensors", "mine");
    project
        .write("site/model-00001-of-00002.safetensors", "")
        .write("site/chat_template.jinja", "");
    project.reroll("run config.yaml").ok();
    project.reroll("export run site").says(2, "site is not empty");
    assert_eq!(fs::read_to_string(project.path.join("site/config.json")).unwrap(), "{}");
    project.reroll("export run model --force").says(2, "a model that the run needs");

    project.reroll("export run site --force").ok();
    project.reroll("export run new").ok();
    let names = |folder: &str| {
        let paths = entries(project.path.join(folder)).into_iter();
        Vec::from_iter(paths.map(|path| path.file_name().unwrap().to_str().unwrap().to_owned()))
    };
    let mut expected = [names("new"), vec!["model_2.safetensors".to_owned()]].concat();
    expected.sort();
    assert_eq!(names("site"), expected);
}

#[test]
fn a_checkpoint_that_cannot_be_read_or_found_is_not_deleted() {
    let project = Project::new(MATH);
    project.reroll("run config.yaml output_dir=undisturbed max_steps=3").ok();
    project.reroll("run config.yaml").ok();
    let checkpoint = entries(project.path.join("run/checkpoints")).remove(0);
    let (file, away) = (checkpoint.join("model.safetensors"), project.path.join("away"));
    fs::rename(&file, &away).unwrap();
    fs::create_dir(&file).unwrap();
    let stuck = project.spawn("run config.yaml max_steps=3", &[]);
    wait_until("the run pauses", || stuck.stderr().contains("paused: "));
    assert!(stuck.stderr().contains("model.safetensors cannot be read"));
    assert_eq!(project.status("run")["checkpoints"], serde_json::json!([2]));

    fs::remove_dir(&file).unwrap();
    project.reroll("resume run").ok();
    stuck.wait().says(0, "rebuilding from an earlier point");
    assert!(checkpoint.join("optimizer.safetensors").exists());
    assert_eq!(
        project.status("run")["weights_digest"],
        project.status("undisturbed")["weights_digest"]
    );
}

#[test]
fn a_new_run_leaves_the_checkpoints_of_one_without_a_log_alone() {
    let project = Project::new(MATH);
    project.reroll("run config.yaml").ok();
    project.rename("run/log", "log");
    project.reroll("run config.yaml").says(2, "whose log is gone");
}

#[test]
fn snapshots_of_a_live_run_open_and_end_on_the_same_weights() {
    let project = Project::new(MATH);
    let in_project = |words: &[&str]| {
        // A file may vanish while it is copied.
        Command::new(words[0]).args(&words[1..]).current_dir(&project.path).output().unwrap();
    };
    let live = project.spawn("run config.yaml max_steps=100000 save_steps=3", &[]);
    project.wait_for_steps("run", 2);
    // As rsync does: each part is from a later moment than the one before.
    fs::create_dir_all(project.path.join("copied/log")).unwrap();
    for parts in ["run/blobs run/checkpoints copied", "run/log/000000 run/log/000001 copied/log"] {
        in_project(&Vec::from_iter(["cp", "-r"].into_iter().chain(parts.split(' '))));
        project.wait_for_steps("run", project.status("run")["step"].as_u64().unwrap() + 1);
    }
    in_project(&["cp", "run/log/head", "copied/log"]);
    in_project(&["cp", "-al", "run", "linked"]);
    project.wait_for_steps("run", project.status("run")["step"].as_u64().unwrap() + 2);
    assert_eq!(project.status("linked")["live"], false);
    project.reroll("stop linked").says(0, "nothing to stop");

    let steps = project.status("linked")["step"].as_u64().unwrap() + 2;
    for snapshot in ["copied", "linked"] {
        project.reroll(&format!("replay {snapshot}")).ok();
        project.reroll(&format!("set {snapshot} max_steps={steps}")).ok();
        project.reroll(&format!("run {snapshot}")).ok();
    }
    project.wait_for_steps("run", steps);
    project.reroll("stop run").ok();
    live.wait().ok();
    let events = project.reroll(&format!("log run --json --step {}", steps - 1)).ok().lines();
    let trained = events.iter().find(|event| event["type"] == "StepTrained").unwrap();
    for snapshot in ["copied", "linked"] {
        assert_eq!(project.status(snapshot)["weights_digest"], trained["weights"], "{snapshot}");
    }
}

#[test]
fn only_the_newest_of_the_checkpoints_saved_by_the_clock_is_kept() {
    let run = Run::new(&["~validation", "save_steps=4"]);
    for steps in 1..=6 {
        // Each launch ends with a checkpoint. Here those stand for the clock's.
        run.launch(&[&format!("max_steps={steps}")]).wait().ok();
        run.tamper(|event| {
            if let Event::CheckpointSaved(saved) = event {
                saved.is_timed = saved.policy.version.0 != 4;
            }
        });
    }
    assert_eq!(run.status()["checkpoints"], serde_json::json!([4, 6]));
    assert_eq!(entries(run.folder().checkpoints()).len(), 2);
}

#[test]
fn a_checkpoint_that_is_overdue_is_marked_as_timed() {
    let run = Run::finished(&["~validation", "max_steps=1", "save_steps=100"]);
    run.backdate();
    run.launch(&["max_steps=3"]).wait().ok();
    let timed = run.events("CheckpointSaved").into_iter().map(|event| event["is_timed"] == true);
    assert_eq!(Vec::from_iter(timed), [false, true, false]);
    assert_eq!(run.status()["checkpoints"], serde_json::json!([1, 3]));
}
