use crate::engine;
use crate::terminal::{notice, print, say};
use anyhow::Result;
use reroll_coordinator::load_state;
use reroll_protocol::{Failure, FailureKind, RunFolder, Step, Task};
use std::path::Path;

pub fn export(folder: &RunFolder, step: Option<Step>, dir: &Path) -> Result<()> {
    let folded = load_state(folder)?;
    let (state, step) = match step {
        Some(step) if step <= folded.state.steps_done() => (folded.state, step),
        _ => {
            let (state, _) = folded.whole()?;
            let done = state.steps_done();
            (state, step.unwrap_or(done))
        }
    };
    if step > state.steps_done() {
        return Err(Failure::invalid(format!(
            "cannot export step {step}: the run has {} steps",
            state.steps_done()
        ))
        .into());
    }
    for lineage in state.lineages(step) {
        if !lineage.steps.is_empty() {
            say(&format!("rebuilding up to {} logged steps", lineage.steps.len()));
        }
        let logged = lineage.head().digest;
        let assignment = state.assignment(
            Task::Publish { lineage, loss: 0 },
            state.config_version_at(step),
            folder,
        );
        match engine::export(&assignment, dir) {
            Err(error)
                if matches!(
                    error.downcast_ref(),
                    Some(Failure { kind: FailureKind::CheckpointDamaged, .. })
                ) =>
            {
                notice(format!("passing over a checkpoint: {error}"));
            }
            Err(error) => return Err(error),
            Ok(digest) => {
                if step > Step(0) && digest != logged {
                    notice("the rebuilt weights differ from the logged ones, as they may on another type of CPU".to_owned());
                }
                return Ok(print(&format!(
                    "wrote the weights after {step} steps to {}",
                    dir.display()
                ))?);
            }
        }
    }
    unreachable!("the last lineage has no checkpoint that could be damaged")
}
