use crate::terminal::{notice, one_line, print, print_json};
use anyhow::Result;
use reroll_coordinator::{Listed, list_runs};
use std::{io, path::Path};

pub fn runs(dir: &Path, json: bool) -> Result<()> {
    let runs = list_runs(dir, &notice)?;
    if runs.is_empty() {
        notice(format!("there is no run under {}", dir.display()));
    } else if json {
        runs.iter().try_for_each(|run| print_json(&mut io::stdout(), run))?;
    } else {
        print(&table(&runs))?;
    }
    Ok(())
}

fn table(runs: &[Listed]) -> String {
    let header =
        ["path", "step", "finished", "best_score", "best_step", "settings"].map(String::from);
    let cells = |run: &Listed| {
        let kind = if run.is_loss { "loss " } else { "" };
        let settings = run.settings.iter().map(|(key, value)| format!("{key}={value}"));
        [
            one_line(&run.path),
            run.step.to_string(),
            if run.finished { "yes" } else { "no" }.to_owned(),
            run.best_score.map_or("-".to_owned(), |score| format!("{kind}{score:.3}")),
            run.best_step.map_or("-".to_owned(), |step| step.to_string()),
            Vec::from_iter(settings).join(" "),
        ]
    };
    let rows = Vec::from_iter([header].into_iter().chain(runs.iter().map(cells)));
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..5).map(width));
    let line = |row: &[String; 6]| {
        let padded = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  "));
        (String::from_iter(padded) + &row[5]).trim_end().to_owned()
    };
    Vec::from_iter(rows.iter().map(line)).join("\n")
}
