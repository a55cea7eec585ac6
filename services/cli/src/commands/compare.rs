use crate::named_step::step_of;
use crate::terminal::{one_line, print, print_json};
use anyhow::Result;
use reroll_coordinator::{Comparison, Validated};
use reroll_journal::holds_run;
use reroll_protocol::{Failure, RunFolder};
use std::io;

const ROWS_SHOWN: usize = 5;
const QUESTION_CHARS_SHOWN: usize = 80;

pub fn compare([a, b]: [&str; 2], json: bool) -> Result<()> {
    let comparison = Comparison::of(validated(a)?, validated(b)?)?;
    Ok(if json {
        print_json(&mut io::stdout(), &comparison)
    } else {
        print(&describe(&comparison))
    }?)
}

/// A folder's own name may hold an `@`.
fn validated(name: &str) -> Result<Validated> {
    let is_run = |path: &str| holds_run(&RunFolder(path.into()));
    let parts = name.rsplit_once('@').filter(|(run, _)| is_run(run) && !is_run(name));
    let step = parts.map(|(_, step)| step.parse()).transpose();
    let step = step.map_err(|why| Failure::invalid(format!("{name}: after the @, {why}")))?;
    let folder = RunFolder(parts.map_or(name, |(run, _)| run).into());
    Validated::read(&folder, step_of(&folder, step)?)
}

fn describe(it: &Comparison) -> String {
    let mut lines =
        Vec::from_iter(it.config.iter().map(|(key, [a, b])| format!("{key}: {a} -> {b}")));
    for (side, name) in ["A", "B"].into_iter().enumerate() {
        lines.push(format!(
            "{name} after {} steps: mean score {:.3}",
            it.steps[side], it.scores[side]
        ));
    }
    let interval = it.interval.map(|[low, high]| format!(", 95% interval {low:+.3} to {high:+.3}"));
    let (interval, rows) = (interval.unwrap_or_default(), it.rows);
    lines.push(format!("difference {:+.3}{interval}, over {rows} rows", it.difference));
    if it.unpaired > 0 {
        lines.push(format!("{} rows have a score on one side only, and are left out", it.unpaired));
    }
    for (verb, pairs) in [("won", &it.won), ("lost", &it.lost)] {
        lines.push(format!("B {verb} {} rows", pairs.len()));
        for pair in pairs.iter().take(ROWS_SHOWN) {
            let question = String::from_iter(pair.row.question.chars().take(QUESTION_CHARS_SHOWN));
            let [a, b] = pair.scores;
            lines.push(one_line(&format!("  {a:.2} -> {b:.2}  {}  {question}", pair.row.row_id)));
        }
    }
    lines.join("\n")
}
