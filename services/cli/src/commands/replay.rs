use super::parse_overrides;
use crate::terminal::{notice, print};
use anyhow::{Result, bail};
use clap::ValueEnum;
use reroll_advantage::AdvantageService;
use reroll_coordinator::{Preflight, Replay, edited_graders, load_state};
use reroll_launch::{WorkerKind, engine::Engine, preflight::LocalFiles, system_envs};
use reroll_protocol::{RunFolder, Step};
use std::ops::Range;

pub fn replay(
    folder: RunFolder,
    overrides: &[String],
    weights: bool,
    regrade: bool,
    steps: Range<Step>,
    files: &LocalFiles,
) -> Result<()> {
    let mut state = load_state(&folder)?.state;
    files.authorize(&folder, &state)?;
    state.relocate(&folder, files)?;
    // SAFETY: no thread has been started.
    let exported =
        unsafe { system_envs::export_logged(state.latest(), WorkerKind::value_variants()) };
    // Not a refusal, since a replay may not start the program that needs the variable.
    exported.unwrap_or_else(|failure| notice(failure.to_string()));
    let changes = parse_overrides(&state, steps.start, overrides)?;
    edited_graders(state.latest(), &changes).into_iter().for_each(notice);
    let supposing = !changes.is_empty();
    let trainer = if weights { Some(Engine::new(true).trainer()?()) } else { None };
    let (reward, advantage) = (Box::new(Engine::reward()), Box::new(AdvantageService::default()));

    let on_changed_verdict = print;
    let replay =
        Replay { folder, steps, changes, regrade, on_changed_verdict, reward, advantage, trainer };
    let report = replay.run(state, files)?;

    if let Some(difference) = report.first_difference.as_ref().filter(|_| !supposing) {
        if report.changed_verdicts > 0 {
            print(&format!(
                "today's graders would change {} of {} verdicts",
                report.changed_verdicts, report.responses
            ))?;
        }
        print(&format!("first difference: {difference}"))?;
        bail!("the replay does not match the log");
    }
    print(&format!("replayed {} steps with {} responses", report.steps, report.responses))?;
    if supposing {
        print(&format!(
            "these settings would have changed {} verdicts and {} advantages",
            report.changed_verdicts, report.changed_advantages
        ))?;
    }
    match &report.first_difference {
        Some(difference) => print(&format!("first difference: {difference}"))?,
        None if weights => print("rewards, advantages and weights match the log")?,
        None => print("rewards and advantages match the log; --weights compares the weights too")?,
    }
    if let Some(digest) = report.weights {
        print(&format!("weights_digest {digest}"))?;
    }
    Ok(())
}
