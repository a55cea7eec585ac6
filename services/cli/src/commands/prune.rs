use crate::terminal::{print, print_json};
use anyhow::Result;
use reroll_launch::{estimate::size, preflight::LocalFiles};
use reroll_protocol::{RunFolder, Step};
use std::io;

pub fn prune(folder: &RunFolder, inexact: bool, json: bool, files: &LocalFiles) -> Result<()> {
    let pruned = reroll_coordinator::prune(folder, inexact, files)?;
    if json {
        return Ok(print_json(&mut io::stdout(), &pruned)?);
    }
    let list = |steps: &[Step]| match steps {
        [] => "none".to_owned(),
        _ => {
            format!("after {} steps", Vec::from_iter(steps.iter().map(Step::to_string)).join(", "))
        }
    };
    let (freed, deleted, kept) =
        (size(pruned.freed_bytes as f64), list(&pruned.deleted), list(&pruned.kept));
    Ok(print(&format!("freed {freed}; checkpoints deleted: {deleted}; kept: {kept}"))?)
}
