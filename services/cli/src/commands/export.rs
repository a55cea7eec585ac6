use crate::engine;
use crate::terminal::{notice, print, say};
use anyhow::Result;
use reroll_coordinator::load_state;
use reroll_protocol::{RunFolder, Step, Task};
use std::path::Path;

pub fn export(folder: &RunFolder, step: Option<Step>, dir: &Path) -> Result<()> {
    let (state, step) = load_state(folder)?.up_to(step)?;
    let rebased = state.with_lineage(step, &notice, |lineage| {
        if !lineage.steps.is_empty() {
            say(&format!("rebuilding up to {} logged steps", lineage.steps.len()));
        }
        let logged = lineage.head().digest;
        let task = Task::Publish { lineage, loss: 0 };
        let written =
            engine::export(&state.assignment(task, state.config_version_at(step), folder), dir)?;
        Ok(step > Step(0) && written != logged)
    })?;
    if rebased {
        notice(
            "the rebuilt weights differ from the logged ones, as they may on another type of CPU"
                .to_owned(),
        );
    }
    Ok(print(&format!("wrote the weights after {step} steps to {}", dir.display()))?)
}
