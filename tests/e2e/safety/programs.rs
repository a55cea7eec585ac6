//! The user's own programs: when they may run, what they bring along, and when they end.

use super::*;

#[test]
fn someone_elses_run_executes_nothing_until_it_is_trusted() {
    let author = Project::graded_by(&format!("open('ran', 'w')\n{BY_LENGTH}"), "");
    author.reroll(&format!("run config.yaml {VALIDATED}")).ok();

    let reader = Project::graded_by(BY_LENGTH, "");
    copy_folder(author.path.join("run"), reader.path.join("run"));
    let relaunch = format!("run config.yaml {VALIDATED} max_steps=3");
    let resume = format!("{relaunch} output_dir=b resume_from_checkpoint=run");
    let fork = "fork run --step 1 output_dir=fork";
    for line in
        ["replay run", "eval run", "run run", fork, "set run max_steps=3", &relaunch, &resume]
    {
        reader.reroll(line).says(2, "the grader of `sums` runs");
        assert!(!reader.path.join("ran").exists(), "{line}");
    }
    for line in ["status run", "rollouts run", "export run out", "replay run --trust", "eval run"] {
        reader.reroll(line).ok();
    }
    assert!(reader.path.join("ran").exists());

    copy_folder(author.path.join("run"), author.path.join("copy"));
    author.reroll("replay copy").ok();
}

#[test]
fn a_run_needs_no_record_of_trust_where_it_was_made() {
    let project = Project::graded_by(BY_LENGTH, "");
    project.reroll("run config.yaml").ok();
    fs::remove_dir_all(project.outer.path().join(".local")).unwrap();
    // Some file systems keep no birth time, and there only the record counts.
    let has_birth_time = project.path.metadata().unwrap().created().is_ok();
    project.reroll("replay run").says(if has_birth_time { 0 } else { 2 }, "");
}

#[test]
fn modules_beside_a_grader_are_stored_and_versioned_with_it() {
    let project = Project::new(&PYTHON.replace("grader.py", "graders/main.py"));
    project.write(
        "graders/main.py",
        "import marking\ndef grade(response):\n    return marking.MARK\n",
    );
    project.write("graders/marking.py", "from scales import MARK\n");
    project.write("graders/scales/__init__.py", "from .plain import MARK\n");
    project.write("graders/scales/plain.py", "MARK = 0.25\n");
    project.reroll("run config.yaml").ok();
    project.write("graders/scales/plain.py", "MARK = 0.75\n");
    project
        .reroll("run config.yaml max_steps=3")
        .says(0, "plain.py differs from the logged version");
    assert_eq!(project.rollouts("run", "score"), ["0.25"]);

    project.reroll("set run max_steps=4 rewards.sums.grader_file=graders/main.py").ok();
    fs::remove_dir_all(project.path.join("graders")).unwrap();
    project.reroll("fork run --step 2 output_dir=fork").ok();
    assert_eq!(project.rollouts("fork", "score"), ["0.25", "0.75"]);
}

#[test]
fn a_graders_processes_and_temporary_files_end_with_the_run() {
    let grader = "\
import subprocess
servers = [subprocess.Popen(['sleep', '600'], start_new_session=own) for own in (False, True)]
open('servers', 'a').write(''.join(f'{server.pid} ' for server in servers))
def grade(response):
    return len(response) % 2
";
    for signal in [None, Some(libc::SIGTERM), Some(libc::SIGKILL)] {
        let project = Project::graded_by(grader, "");
        let run = project
            .spawn(&format!("run config.yaml max_steps={}", signal.map_or(2, |_| 100_000)), &[]);
        project.wait_for_steps("run", 1);
        signal.into_iter().for_each(|signal| run.signal(signal));
        run.wait();
        let servers = fs::read_to_string(project.path.join("servers")).unwrap();
        let is_alive =
            |pid: &str| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| !it.is_empty());
        wait_until("the servers end", || !servers.split_whitespace().any(is_alive));
        wait_until("the temporary files go", || entries(project.temporary()).is_empty());
    }
}

#[test]
fn a_grader_that_cannot_be_called_is_refused_before_the_run_exists() {
    let project = Project::graded_by("def grade(reply, **rest):\n    return 1\n", "");
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (settings, words) in [
        ("max_steps=2", "train.jsonl:1: the grader of `sums` has the parameter `reply`"),
        (
            "rewards.sums={worker_cls:command,grader_command:[python3]}",
            "it ended without an answer",
        ),
        (
            &format!("rewards.sums={{worker_cls:remote,grader_url:'http://{closed}'}}"),
            "cannot reach",
        ),
    ] {
        for command in ["check", "run"] {
            project.reroll(&format!("{command} config.yaml {settings}")).says(2, words);
        }
        assert!(!project.path.join("run").exists());
    }
    project.write("grader.py", "def grade(response, question):\n    return 1\n");
    project.reroll("run config.yaml").ok();
}

#[test]
fn an_evaluation_with_a_grader_error_fails() {
    let project = Project::graded_by(
        "def grade(ground_truth):\n    return 1 / (int(ground_truth) - 3)\n",
        "",
    );
    let ended =
        project.reroll(&format!("eval config.yaml {VALIDATED}")).says(1, "ZeroDivisionError");
    assert!(ended.stdout.contains("8 prompts") && ended.stderr.contains("have no score"));
}

#[test]
fn components_beside_a_score_are_only_watched_without_a_weight() {
    let project = Project::graded_by(
        "def grade(response):\n    return {'score': 1, 'acc': 1, 'style': 1}\n",
        "",
    );
    project.reroll("run config.yaml").says(0, "is only watched");
    project
        .reroll("run config.yaml output_dir=weighted rewards.sums.component_weights={style:0.5}")
        .ok();
    assert_eq!(project.rollouts("run", "reward"), ["1.0"]);
    assert_eq!(project.rollouts("weighted", "reward"), ["1.5"]);
}

#[test]
fn a_step_that_began_in_an_earlier_launch_shows_a_sane_duration() {
    let project = Project::graded_by(
        "import os\ndef grade(response):\n    return 1 / os.path.exists('up')\n",
        "",
    );
    let stuck = project.spawn("run config.yaml", &[]);
    wait_until("the run pauses", || stuck.stderr().contains("paused: "));
    drop(stuck);
    project.write("up", "").reroll("resume run").ok();
    let stderr = project.reroll("run config.yaml").ok().stderr;
    let line = stderr.lines().find(|line| line.starts_with("step   1/")).unwrap();
    assert!(line.rsplit(' ').nth(1).unwrap().parse::<f64>().unwrap() < 3600.0, "{line}");
}
