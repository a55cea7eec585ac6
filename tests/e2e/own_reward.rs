use crate::harness::{Run, serve};
use crate::nats::Nats;
use reroll_protocol::Event;
use std::fs;

const FIRST: &str = "def grade(response, id):
    return {'score': len(response) % 2, 'long': len(response) > 0, 'sums': 'sum' in id}";
const SECOND: &str = "def grade(response, id):
    return {'score': len(response) % 2, 'long': 'sum' in id and len(response) > 0, 'sums': 'sum' in id}";

/// The run, and the setting that names its grader.
fn graded_by(source: &str, settings: &[&str]) -> (Run, String) {
    let mut run = Run::new(settings);
    let setting = format!("rewards.arithmetic.grader_file={}/mine.py", run.dir.path().display());
    run.settings.extend(["rewards.arithmetic.worker_cls=python".to_owned(), setting.clone()]);
    edit(&run, source);
    (run, setting)
}

fn edit(run: &Run, source: &str) {
    fs::write(run.dir.path().join("mine.py"), source).unwrap();
}

#[test]
fn eval_reports_each_component_with_its_error() {
    let (run, _) = graded_by(FIRST, &["max_steps=1"]);
    run.launch(&[]).wait().ok();
    let report = run.command("eval", &["--json"]).ok().lines().remove(0);
    let number = |value: &serde_json::Value| value.as_f64().unwrap();
    let (all, sums) = (&report["all"], &report["by_tag"]["sum"]);
    let (prompts, share) = (number(&all["prompts"]), &all["components"]["sums"]);
    let expected = number(&sums["prompts"]) / prompts;
    let error = (expected * (1.0 - expected) / (prompts - 1.0)).sqrt();
    assert!(error > 0.0 && (number(&share["standard_error"]) - error).abs() < 1e-9);
    assert!((number(&share["mean"]) - expected).abs() < 1e-9);
    assert_eq!(sums["components"]["sums"]["mean"], 1.0);
    run.command("eval", &[]).says(0, &format!("sums {expected:.3} ± {error:.3}"));
}

#[test]
fn an_edit_counts_only_once_it_is_logged() {
    let weights = "rewards.arithmetic.component_weights={long:0.5,sums:0}";
    let (run, file) = graded_by(FIRST, &["max_steps=2", weights]);
    run.launch(&[]).wait().ok();
    let rows = run.command("rollouts", &[]).ok().lines();
    for row in &rows {
        let number = |value: &serde_json::Value| value.as_f64().unwrap();
        assert_eq!(row["reward"], number(&row["score"]) + 0.5 * number(&row["components"]["long"]));
    }
    let sums = rows[..16].iter().filter(|row| row["tag"] == "sum").count();
    assert_eq!(run.status()["metrics"][0]["reward/component/sums/mean"], sums as f64 / 16.0);

    edit(&run, SECOND);
    run.command("replay", &[]).says(0, "match the log").says(0, "differs from the logged version");
    let affected =
        |row: &&serde_json::Value| row["tag"] != "sum" && row["components"]["long"] == 1.0;
    let count = rows.iter().filter(affected).count();
    let preview = run.command("replay", &[&file]).says(0, &format!("changed {count} verdicts"));
    let listed = preview
        .stdout
        .lines()
        .filter(|line| line.starts_with("step") && line.contains("(row diff"));
    assert!(count > 0 && listed.count() == count, "{}", preview.stdout);

    let (fork, ended) = run.fork(1, &[&file, "max_steps=3"]);
    ended.ok();
    run.launch(&["max_steps=3"]).wait().says(0, "differs from the logged version");
    run.command("set", &[&file, "max_steps=4"]).says(0, "from step 3");
    fs::remove_file(run.dir.path().join("mine.py")).unwrap();
    run.command("run", &[]).ok();
    for (run, first_edited) in [(&fork, 1), (&run, 3)] {
        let rows = run.command("rollouts", &[]).ok().lines();
        let last_affected =
            rows.iter().filter(affected).filter_map(|row| row["step"].as_u64()).max();
        assert_eq!(last_affected, Some(first_edited - 1));
        run.command("replay", &["--weights"]).says(0, &run.digest());
        run.command("eval", &[]).ok();
    }
}

#[test]
fn a_grader_that_pauses_the_run_is_mended_with_set_and_resume() {
    let broken = "def grade(response, id):\n    return 7 / ('sum' in id)";
    let settings = ["max_steps=2", "rollout_batch_size=8"];
    let ((run, file), nats) = (graded_by(broken, &settings), Nats::start());
    let (coordinator, _worker) = (run.launch_without_reward(&nats), serve("reward", &nats));
    run.wait_for("the run pauses", |event| matches!(event, Event::Paused { .. }));
    run.command("status", &[]).says(0, "ZeroDivisionError: division by zero (mine.py, line 2)");

    edit(&run, "def grade(:");
    run.command("set", &[&file]).says(0, "does not start on this machine");
    edit(&run, FIRST);
    run.command("set", &[&file]).says(0, "from step 0, which `resume` grades again");
    run.command("resume", &[]).ok();
    coordinator.wait().ok();

    let (sound, _) = graded_by(FIRST, &settings);
    sound.launch(&[]).wait().ok();
    assert_eq!(run.digest(), sound.digest());
    run.command("replay", &["--weights"]).says(0, &run.digest());
    let (fork, ended) = run.fork(1, &[]);
    ended.ok();
    fork.command("replay", &["--weights"]).says(0, &run.digest());
}

#[test]
fn a_grader_that_cannot_start_is_refused_before_the_run_exists() {
    let (run, _) = graded_by("import no_such_module", &[]);
    run.launch(&[]).wait().says(2, "rewards.arithmetic.grader_file: ModuleNotFoundError");
    assert!(run.records().is_empty());
    fs::remove_file(run.dir.path().join("mine.py")).unwrap();
    run.launch(&[]).wait().says(2, "rewards.arithmetic.grader_file: cannot read");
}

#[test]
fn world_size_workers_grade_at_the_same_time() {
    // Nobody answers until four processes are inside the function.
    let meeting = "import os, time
def grade(config):
    open(f'{config[0]}/{os.getpid()}.here', 'w').close()
    while sum(name.endswith('.here') for name in os.listdir(config[0])) < 4:
        time.sleep(0.01)
    return 1";
    let settings = ["max_steps=1", "~validation", "rewards.arithmetic.world_size=4"];
    let (run, _) = graded_by(meeting, &settings);
    let place =
        format!("rewards.arithmetic.reward_manager_config=['{}']", run.dir.path().display());
    run.launch(&[&place]).wait().ok();
    assert!(run.events("TaskFailed").is_empty());
}

#[test]
fn a_variable_in_the_graders_config_is_resolved_by_the_worker_alone() {
    let source = "import os\ndef grade(config):\n    path = os.environ['PATH']
    return config == [{'token': path, 'header': f'Bearer {path} tiny {path}'}]";
    let config = "rewards.arithmetic.reward_manager_config=[{token:'${oc.env:PATH}',\
                  header:'Bearer ${oc.env:PATH} ${exp_name} ${oc.env:PATH}'}]";
    let (run, _) = graded_by(source, &["max_steps=1", config]);
    run.launch(&[]).wait().ok();
    assert_eq!(run.status()["metrics"][0]["critic/correct/mean"], 1.0);
    let log = run.command("log", &["--json"]).says(0, "${oc.env:PATH}");
    assert!(!log.stdout.contains(&std::env::var("PATH").unwrap()));
}
