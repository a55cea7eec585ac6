//! Prepares a run for each scenario of `page.py`, which drives Chromium.

use super::View;
use crate::harness::{LEARNING_RATE, Run, TINY};
use crate::nats::Nats;
use reroll_journal::FileBlobs;
use reroll_protocol::{Blobs, Event, Group, Response, encode, get_blob};
use reroll_text::Tokenizer;
use std::{collections::BTreeSet, env, process::Command};

const HOSTILE: &str = "<script>window.ran=1</script><img src=x onerror=window.ran=1>é数🙂";

fn drive(scenario: &str, view: &View, more: &[&str]) {
    let python = env::var("REROLL_BROWSER_PYTHON").unwrap_or_else(|_| "python3".to_owned());
    let args = ["tests/e2e/view/page.py", scenario, &view.url];
    let output = Command::new(python).args(args).args(more).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn every_view_of_a_restarted_fork_can_be_clicked_through() {
    let parent = Run::finished(&["rollout_batch_size=12", "use_kl_loss=false"]);
    let (fork, ended) = parent.fork(3, &["max_steps=5"]);
    ended.ok();
    fork.command("set", &["max_steps=7", &format!("{LEARNING_RATE}=2e-4")]).ok();
    fork.command("run", &[]).ok();
    drive("tour", &View::of(&fork.path, &[]), &[]);
}

#[test]
fn a_sweeps_runs_are_drawn_together_and_each_has_its_unsolved_rows() {
    let sweep = Run::finished(&["-m", "seed=1,2", "max_steps=4,20"]);
    let unsolved = |run: &str| {
        let responses =
            crate::harness::reroll(&["rollouts", &format!("{}/{run}", sweep.path)]).lines();
        let ids = |all: bool| {
            let counted = responses.iter().filter(|it| all || it["verdict"] == "correct");
            BTreeSet::from_iter(counted.map(|it| it["row_id"].as_str().unwrap().to_owned()))
        };
        Vec::from_iter(&ids(true) - &ids(false)).join(" ")
    };
    let unsolved = ["max_steps=20+seed=1", "max_steps=4+seed=2"].map(unsolved);
    drive("sweep", &View::of(&sweep.path, &[]), &[&unsolved[0], &unsolved[1]]);
}

#[test]
fn markup_in_any_text_shows_as_text_and_other_sites_read_nothing() {
    let run = Run::finished(&["max_steps=1", "~validation"]);
    let ids =
        Tokenizer::load("tests/fixtures/tiny-chat".as_ref()).unwrap().encode(HOSTILE).unwrap();
    let (blobs, hostile) = (FileBlobs(run.folder()), || HOSTILE.to_owned());
    run.tamper(|event| match event {
        Event::RunStarted { setup, .. } => setup.inputs.model.name = hostile(),
        Event::GroupsGenerated { groups, .. } => {
            for named in groups {
                let mut group: Group = get_blob(&blobs, named.blob).unwrap();
                let prompt = &mut group.prompt;
                prompt.columns.clear();
                (prompt.text, prompt.row_id, prompt.domain) = (hostile(), hostile(), hostile());
                prompt.ground_truth = hostile();
                let response = &mut group.responses[0];
                let (text, ids, log_probs) = (hostile(), ids.clone(), vec![-1.0; ids.len()]);
                *response = Response { text, ids, log_probs, ..response.clone() };
                (named.domain, named.blob) = (hostile(), blobs.put(&encode(&group)).unwrap());
            }
        }
        Event::GroupScored { verdicts, .. } => {
            verdicts[0] = verdicts[0].clone().with_component(HOSTILE, 0.25, 1.0)
        }
        Event::StepTrained { metrics, .. } => drop(metrics.insert(hostile(), 1.0)),
        Event::CheckpointSaved(_) => {
            *event =
                Event::TaskFailed { step: Default::default(), task: hostile(), reason: hostile() }
        }
        Event::RunFinished { .. } => *event = Event::Paused { reason: hostile() },
        _ => {}
    });
    drive("hostile", &View::of(&run.path, &[]), &[HOSTILE]);
}

#[test]
fn a_live_run_updates_the_page_without_moving_its_reader() {
    let (run, nats) = (Run::new(&[]), Nats::start());
    let view = View::of(&run.path, &["--wait"]);
    drive("live", &view, &[env!("CARGO_BIN_EXE_reroll"), TINY, &run.path, &nats.url]);
}

#[test]
fn episodes_show_turn_by_turn_with_markup_as_text() {
    let symbol = "custom_envs.Game.env_config.grid_lookup={0:'<script>'}";
    let run = crate::agentic::finished(&["max_steps=1", symbol]);
    drive("episodes", &View::of(&run.path, &[]), &[]);
}

#[test]
fn an_agents_calls_show_in_their_order_with_their_rows() {
    let own = [crate::agents::FILE, "+agent.system_envs.MODE=shapes", "max_steps=1"];
    let run = Run::finished(&[&crate::agents::SELF_SCORED[..], &own].concat());
    drive("calls", &View::of(&run.path, &[]), &[]);
}
