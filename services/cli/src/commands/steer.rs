//! `set`, `pause`, `resume` and `stop`.

use super::parse_overrides;
use crate::terminal::{notice, print, say};
use anyhow::{Result, bail};
use reroll_config::graded_domain;
use reroll_coordinator::{Command, Preflight, ask_coordinator, change_settings, load_state};
use reroll_coordinator::{send_command, store_graders};
use reroll_journal::FileBlobs;
use reroll_launch::{graders, preflight::LocalFiles, system_envs, trust};
use reroll_protocol::{ChangeSource, Failure, RunFolder, Setup};
use std::{thread, time::Duration};

const POLL_PERIOD: Duration = Duration::from_millis(100);
/// How long `stop` waits on a queue that nobody serves.
const UNSERVED_PATIENCE_S: f64 = 30.0;

pub fn set(folder: &RunFolder, overrides: &[String], files: &LocalFiles) -> Result<()> {
    let mut state = load_state(folder)?.whole()?;
    files.authorize(folder, &state)?;
    state.relocate(folder, files)?;
    let changes = parse_overrides(&state, state.next_step(), overrides)?;
    if changes.is_empty() {
        bail!(Failure::invalid("none of these settings has an effect, so nothing is logged"));
    }
    let is_of_a_child = |key: &str| {
        key.starts_with("rewards.") || key.starts_with("agent.") || key.contains("_env_manager.")
    };
    if let Some(key) =
        changes.keys().find(|key| key.ends_with("system_envs") && !is_of_a_child(key))
    {
        let why = "a running process cannot change its variables; launch the config file with them";
        bail!(Failure::invalid(format!("{key}: {why}")));
    }
    // SAFETY: no thread has been started. A grader that lacks a variable says so below.
    let _ = unsafe { system_envs::export_logged(state.latest(), &[]) };
    let config = state.latest().config.with_changes(&changes)?;
    let command = change_settings(&state, ChangeSource::Set, changes, files)?;
    let Command::Set { inputs, changes, .. } = &command else { unreachable!("it is a change") };
    let setup =
        Setup { config, inputs: inputs.as_deref().unwrap_or(&state.latest().inputs).clone() };
    trust::allow(&setup);
    if inputs.is_some() {
        let blobs = FileBlobs(folder.clone());
        store_graders(&setup.inputs, &blobs, &blobs)?;
        if changes.keys().any(|key| graded_domain(key).is_some()) {
            // Not a refusal, since the workers may be on machines that have what this one lacks.
            if let Err(failure) = graders::Trial::start(&setup, &mut Default::default()) {
                notice(format!("the grader does not start on this machine: {failure}"));
            }
            if let Err(failure) = graders::try_out_environments(&setup) {
                notice(format!("the environment does not start on this machine: {failure}"));
            }
        }
    }
    order(folder, &command)
}

pub fn order(folder: &RunFolder, command: &Command) -> Result<()> {
    let (message, live) = send_command(folder, command)?;
    print(&message)?;
    if !live {
        notice(format!(
            "the run has no coordinator; start one with `reroll run {}`",
            folder.quoted()
        ));
    }
    Ok(())
}

/// Returns once the checkpoint is saved and the coordinator has gone.
pub fn stop(folder: &RunFolder) -> Result<()> {
    let (message, live) = send_command(folder, &Command::Stop)?;
    if !live {
        return Ok(print("the run has no coordinator, so there is nothing to stop")?);
    }
    say(&message);
    while let Some(waiting) = ask_coordinator(folder)? {
        if let Some(stuck) = waiting.iter().find(|wait| {
            wait.workers == 0 && wait.is_stalled() && wait.waited_s > UNSERVED_PATIENCE_S
        }) {
            bail!("the stop is logged, and the run is waiting to {stuck}");
        }
        if waiting.is_empty() && !load_state(folder)?.state.is_ending() {
            bail!("the run was paused or resumed before it could stop; see `reroll status`");
        }
        thread::sleep(POLL_PERIOD);
    }
    let state = load_state(folder)?.whole()?;
    if !state.is_stopped() && !state.is_finished() {
        bail!("the coordinator ended before its checkpoint was saved; the log is whole");
    }
    Ok(print(&format!("stopped after {} steps", state.steps_done()))?)
}
