//! `check --graders`: what each grader pays for right answers and for cheats.

use crate::terminal::{notice, print};
use anyhow::{Result, bail};
use reroll_launch::{WorkerKind, graders, preflight::LocalFiles, system_envs};
use reroll_reward::audit::Audit;
use std::path::Path;

const IDS_SHOWN: usize = 10;

pub fn audit(path: &Path, overrides: &[String], rows: usize, files: LocalFiles) -> Result<()> {
    let loaded = reroll_config::load(path, overrides)?;
    loaded.notices.into_iter().for_each(notice);
    // SAFETY: no thread has been started yet.
    unsafe { system_envs::export((&loaded.config, loaded.secrets), &[WorkerKind::Reward], None)? };
    let config = super::with_anchored_folders(&loaded.config)?;
    let files = LocalFiles { grades: true, ..files }.launching(path, &config)?;

    let mut findings = Vec::new();
    for (domain, total, audit) in graders::audit(config, &files, rows)? {
        print(&format!("{domain}: {} of {total} rows", audit.rows))?;
        table(&audit).iter().try_for_each(|line| print(line))?;
        findings.extend(faults(&audit).into_iter().map(|fault| format!("{domain}: {fault}")));
    }
    findings.iter().try_for_each(|finding| print(finding))?;
    if !findings.is_empty() {
        bail!("the graders did not pass the audit");
    }
    Ok(print("no row's own answer fails, and no cheat pays more than guessing")?)
}

fn table(audit: &Audit) -> Vec<String> {
    let line = |name: &str, paid: usize, tried: usize, mean: f64, remark: &str| {
        let share = format!("{paid} of {tried}");
        format!("  {name:<24}{share:>12}{mean:>13.2}  {remark}").trim_end().to_owned()
    };
    let mut lines = vec![format!("  {:<24}{:>12}{:>13}", "response", "pays on", "mean reward")];
    lines.push(match &audit.own {
        Some(own) => line(
            "the row's own answer",
            own.tried - own.failing.len(),
            own.tried,
            own.mean_reward,
            "",
        ),
        None => "  these rows have no answer or solution of their own to try".to_owned(),
    });
    for cheat in &audit.cheats {
        let remark = if audit.is_hole(cheat) { "more than guessing" } else { "" };
        lines.push(line(cheat.name, cheat.paying.len(), cheat.tried, cheat.mean_reward, remark));
    }
    lines.extend(audit.commonest.iter().map(|(answer, rows)| {
        let answer = answer.trim().lines().next().unwrap_or_default();
        format!("  the commonest answer, `{answer:.40}`, is right for {rows} of these rows")
    }));
    lines
}

fn faults(audit: &Audit) -> Vec<String> {
    let named = |ids: &[String]| {
        let more = ids.len().checked_sub(IDS_SHOWN).filter(|more| *more > 0);
        let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
        format!("{} of the rows: {}{more}", ids.len(), ids[..ids.len().min(IDS_SHOWN)].join(", "))
    };
    let failing = audit.own.iter().filter(|own| !own.failing.is_empty());
    let failing =
        failing.map(|own| format!("the row's own answer fails on {}", named(&own.failing)));
    let holes = audit.cheats.iter().filter(|cheat| audit.is_hole(cheat));
    let holes = holes.map(|cheat| format!("{} pays on {}", cheat.name, named(&cheat.paying)));
    let errors = audit.errors.first().map(|first| {
        format!("the grader failed on {} responses, first with: {first:.300}", audit.errors.len())
    });
    failing.chain(holes).chain(errors).collect()
}
