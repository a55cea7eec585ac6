use crate::progress::{step_line, validation_line};
use crate::terminal::{notice, print};
use anyhow::Result;
use reroll_coordinator::{History, Status, ask_coordinator};
use reroll_protocol::RunFolder;
use std::io;

/// On a damaged log it shows the intact part, and then fails.
pub fn status(folder: &RunFolder, json: bool) -> Result<()> {
    let waiting = ask_coordinator(folder).unwrap_or_else(|frozen| {
        notice(frozen.to_string());
        None
    });
    let (folded, history) = History::read(folder)?;
    let status = Status::new(&folded.state, history, waiting);
    if json {
        status.write_json(&mut io::stdout().lock())?;
    } else {
        print(&describe(&status, folder))?;
    }
    folded.whole().map(drop)
}

fn describe(status: &Status, folder: &RunFolder) -> String {
    let condition = match status {
        Status { stopped_early: true, .. } => {
            "finished early, since validation no longer improves".to_owned()
        }
        Status { finished: true, .. } => "finished".to_owned(),
        Status { stopped: true, .. } => "stopped".to_owned(),
        Status { paused: Some(reason), .. } => format!("paused: {reason}"),
        Status { live: true, .. } => "running".to_owned(),
        _ => format!("no coordinator; go on with `reroll run {}`", folder.quoted()),
    };
    let mut rows = vec![
        ("run", format!("{}, {condition}", status.run)),
        ("step", format!("{} of {}", status.step, status.max_steps)),
        ("weights_digest", status.weights_digest.to_string()),
    ];
    rows.extend(
        status.forked_at.map(|step| ("fork", format!("its first {step} steps are its parent's"))),
    );
    rows.extend(status.metrics.last().map(|metrics| ("last step", step_line(&metrics))));
    rows.extend(status.validations.last().map(|last| {
        ("validation", format!("after {} steps: {}", last.step, validation_line(&last.evaluation)))
    }));
    let best = status.validations.iter().find(|it| Some(it.step) == status.best_step);
    rows.extend(best.map(|best| {
        ("best", format!("after {} steps: {}", best.step, validation_line(&best.evaluation)))
    }));
    rows.extend(
        status.checkpoints.last().map(|step| ("checkpoint", format!("after {step} steps"))),
    );
    for warning in &status.warnings {
        let fork = format!("reroll fork {} --step {}", folder.quoted(), warning.fork_step);
        rows.push(("warning", format!("{}; `{fork}` goes back to before", warning.symptom)));
    }
    for waiting in &status.waiting_for {
        rows.push((
            "waiting to",
            if status.live { waiting.to_string() } else { waiting.task.clone() },
        ));
    }
    rows.iter().map(|(name, value)| format!("{name:<15} {value}")).collect::<Vec<_>>().join("\n")
}
