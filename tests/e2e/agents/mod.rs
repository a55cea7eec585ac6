//! Agents in place of responses, and models behind OpenAI's API.

use crate::faithful::passes;
use crate::harness::*;
use reroll_journal::FileBlobs;
use reroll_protocol::{AnsweredCalls, Episode, EpisodeEnd, Event, Group, get_blob};
use std::collections::BTreeSet;
use std::fs;

const AGENT: &str = "tests/e2e/agents/agent.py";
pub const COMMAND: &str = "agent.command=[python3,-S,tests/e2e/agents/agent.py]";
pub const FILE: &str = "agent.file=tests/e2e/agents/agent.py";
/// With an agent, these make the tiny config that of a run which needs no more.
pub const SELF_SCORED: [&str; 5] = [
    "~rewards",
    "~validation",
    "~actor_train.data_args.messages",
    "sequence_length=300",
    "rollout_batch_size=2",
];

fn run_of(program: &str, mode: &str, more: &[&str]) -> Run {
    let mode = format!("+agent.system_envs.MODE={mode}");
    Run::new(&[&SELF_SCORED[..], &[program, &mode, "max_steps=1"], more].concat())
}

fn finished(program: &str, mode: &str, more: &[&str]) -> Run {
    let run = run_of(program, mode, more);
    run.launch(&[]).wait().ok();
    run
}

fn groups(run: &Run) -> Vec<Group> {
    let events = run.records().into_iter().map(|record| record.event);
    let blobs =
        events.filter(|it| matches!(it, Event::GroupsGenerated { .. })).flat_map(|it| it.blobs());
    blobs.map(|blob| get_blob(&FileBlobs(run.folder()), blob).unwrap()).collect()
}

pub fn episodes(run: &Run) -> Vec<Episode> {
    groups(run).into_iter().flat_map(|group| group.episodes).collect()
}

/// Every call was sampled once, and is trained on.
pub fn assert_no_call_was_sampled_twice(run: &Run) {
    let mut sampled = BTreeSet::new();
    for record in run.records() {
        let Event::CallsAnswered { round, calls, .. } = record.event else { continue };
        let AnsweredCalls(calls) = get_blob(&FileBlobs(run.folder()), calls).unwrap();
        assert!(calls.iter().all(|call| sampled.insert((round, call.id))));
    }
    assert_eq!(sampled.len(), episodes(run).iter().map(|it| it.turns.len()).sum::<usize>());
}

fn paused(run: &Run) -> (Process, String) {
    let mut process = run.launch(&[]);
    wait_until("the run pauses", || {
        assert!(!process.has_ended());
        run.records().iter().any(|it| matches!(it.event, Event::Paused { .. }))
    });
    assert!(run.events("StepTrained").is_empty());
    (process, format!("{:?}", run.events("TaskFailed")))
}

#[test]
fn openais_client_and_the_evaluation_harness_get_from_the_api_what_transformers_gives() {
    passes("agents/api");
}

#[test]
fn agents_of_every_framework_and_collection_train() {
    passes("agents/frameworks");
}

#[test]
fn a_command_and_a_file_train_alike_on_the_ids_that_were_sampled() {
    let run = finished(COMMAND, "talk", &["max_steps=3"]);
    assert_eq!(run.digest(), finished(FILE, "talk", &["max_steps=3"]).digest());
    let first = &run.status()["metrics"][0];
    assert!(first["actor/train_infer_gap_max"].as_f64().unwrap() < 1e-4, "{first}");
    // Eight episodes make two updates of four, although they have more rows.
    assert_eq!(first["actor/backward_steps"], 2.0);
    assert!(first["episode/calls/mean"].as_f64() > first["episode/rows/mean"].as_f64(), "{first}");
    for episode in episodes(&run) {
        assert_eq!(episode.verdict().components["calls"], episode.turns.len() as f64);
    }
    // The agent has asked for a temperature of 0.
    assert!(groups(&run).iter().all(|it| it.responses.iter().any(|own| *own != it.responses[0])));
    assert_no_call_was_sampled_twice(&run);
    run.command("replay", &["--weights"]).says(0, "match the log");
    let data = "validation.data_args.file_name=tests/fixtures/tiny-validation.jsonl";
    run.command("eval", &[data]).says(0, "mean score");
}

#[test]
fn only_a_call_that_extends_another_shares_its_row() {
    let run = finished(FILE, "shapes", &[]);
    let (mut texts_joined, mut repeats_differing) = (0, 0);
    for episode in episodes(&run) {
        let mut turns = episode.turns.clone();
        turns.sort_by_key(|turn| turn.call.unwrap().number);
        let rows = Vec::from_iter(turns.iter().map(|turn| turn.call.unwrap().row));
        assert_eq!((rows[0], turns[1].observation.as_str()), (rows[1], "user: B"));
        assert_eq!(BTreeSet::from_iter(&rows[1..6]).len(), 5, "{rows:?}");
        assert!(turns[2].tokens <= 3);
        repeats_differing += usize::from(turns[3].response != turns[4].response);
        texts_joined += usize::from(rows[5] == rows[6]);
    }
    assert!(texts_joined > 0 && repeats_differing > 0);
    assert!(run.status()["metrics"][0]["actor/train_infer_gap_max"].as_f64().unwrap() < 1e-4);
}

#[test]
fn rewards_grade_the_last_reply_and_never_that_of_a_crashed_agent() {
    let folder = tempfile::tempdir().unwrap();
    let grader = folder.path().join("grader.py");
    fs::write(&grader, "def grade(response): return len(response)").unwrap();
    let grader =
        format!("rewards.arithmetic={{worker_cls:python,grader_file:'{}'}}", grader.display());
    let settings = [FILE, "max_steps=1", "sequence_length=300", &grader];
    let run = Run::finished(&settings);
    for rollout in run.command("rollouts", &[]).ok().lines() {
        let turns = rollout["episode"]["turns"].as_array().unwrap();
        let last = turns.iter().find(|turn| turn["observation"] == "user: Sum up").unwrap();
        assert_eq!(rollout["score"], last["response"].as_str().unwrap().chars().count() as f64);
    }
    let crashing = Run::new(&[&settings[..], &["+agent.system_envs.MODE=crashing"]].concat());
    assert!(paused(&crashing).1.contains("the agent failed: ValueError: the tool is broken"));
}

#[test]
fn a_key_opens_only_its_own_episode_while_that_lasts() {
    let notes = tempfile::tempdir().unwrap();
    let notes = format!("+agent.system_envs.NOTES={}", notes.path().display());
    let run = finished(COMMAND, "keys", &[&notes, "max_steps=2", "concurrent_cohorts=1"]);
    assert!(run.events("TaskFailed").is_empty());
    let tried = episodes(&run).into_iter().map(|it| it.verdict().components);
    let tried = Vec::from_iter(tried.map(|it| (it["others"], it["ended"])));
    assert_eq!(tried, [[(7.0, 0.0); 8], [(15.0, 1.0); 8]].concat());
}

#[test]
fn a_model_that_talks_past_a_limit_is_scored_for_it() {
    for (mode, end) in [("endless", EpisodeEnd::TurnLimit), ("growing", EpisodeEnd::ContextFull)] {
        let run = finished(FILE, mode, &["agent.max_calls=20", "agent.over_budget_score=-1"]);
        for episode in episodes(&run) {
            assert_eq!((&episode.end, episode.verdict().score), (&end, Some(-1.0)));
            assert!(episode.turns.len() == 20 || mode == "growing");
        }
        let mut rows = groups(&run).into_iter().flat_map(|group| group.sequences());
        assert!(rows.all(|row| row.ids.len() <= 300));
    }
}

#[test]
fn an_agents_own_failure_pauses_the_run_with_its_cause_and_leaves_nothing_running() {
    let seconds = format!("1000.{}", std::process::id());
    let notes = format!("+agent.system_envs.NOTES='{seconds}'");
    for (program, mode, setting, cause) in [
        (COMMAND, "crashing", "seed=1", "exit status: 1, after `ValueError: the tool is broken`"),
        (FILE, "crashing", "seed=1", "the tool is broken (agent.py, line"),
        (COMMAND, "chatty", "seed=1", "All done"),
        (FILE, "silent", "seed=1", "no reply from the model"),
        (FILE, "talk", "sequence_length=5", "its first call was refused"),
        (COMMAND, "hanging", "agent.timeout=3", "did not end in 3 s"),
        (FILE, "hanging", "agent.timeout=3", "did not end in 3 s"),
    ] {
        let run = run_of(program, mode, &[setting, &notes, "agent.max_attempts=2"]);
        let (_process, failures) = paused(&run);
        assert!(failures.contains(cause), "{failures}");
        assert!(episodes(&run).iter().all(|it| it.verdict().score.is_none()));
        let is_left = |path: &std::path::PathBuf| {
            fs::read(path.join("cmdline"))
                .is_ok_and(|it| it == format!("sleep\0{seconds}\0").as_bytes())
        };
        wait_until("the agent's children have ended", || !entries("/proc").iter().any(is_left));
    }
    run_of("agent.command=[no-such-program]", "talk", &[])
        .launch(&[])
        .wait()
        .says(2, "there is no program");
    run_of("agent.file=tests/e2e/read_events.py", "talk", &[])
        .launch(&[])
        .wait()
        .says(2, "agent.file: ");
}

#[test]
fn the_logged_agent_runs_until_set_mends_it_and_finds_the_files_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let [agent, prompt, data] =
        ["agent.py", "prompt.txt", "rows.csv"].map(|it| folder.path().join(it));
    let source = fs::read_to_string(AGENT).unwrap();
    fs::write(&agent, source.replace(") and 1\n", ") and 1 / 0\n")).unwrap();
    fs::write(prompt, "Where is ").unwrap();
    fs::write(&data, "city,country\nOslo,Norway\nOslo,Norge\n").unwrap();
    let command = format!("agent.command=[python3,'{}']", agent.display());
    let run = run_of(
        &command,
        "neighbour",
        &[&format!("actor_train.data_args.file_name={}", data.display())],
    );
    let (process, failures) = paused(&run);
    assert!(failures.contains("ZeroDivisionError"), "{failures}");
    let sampled = run.events("CallsAnswered").len();

    fs::write(&agent, source).unwrap();
    run.command("set", &["rewards={a:{worker_cls:math}}"]).says(2, "");
    run.command("set", &[&command]).says(0, "from step 0");
    run.command("resume", &[]).ok();
    process.wait().ok();
    assert_eq!(run.events("CallsAnswered").len(), sampled);
    let rollout = run.command("rollouts", &[]).ok().lines().remove(0);
    assert_eq!(
        (&rollout["prompt"], &rollout["score"]),
        (&"user: Where is Oslo".into(), &1.0.into())
    );
}
