//! `score`: one grader on a file of responses, through the service that a run would use.

use crate::terminal::{notice, print_json};
use anyhow::{Result, bail};
use reroll_config::{Changes, LONE_DOMAIN, Reward, RewardWorker, load_reward};
use reroll_coordinator::pin_graders;
use reroll_launch::{
    WorkerKind, engine::Engine, graders::Graders, judges::find_judges, system_envs,
};
use reroll_protocol::{Failure, Inputs, Prompt, Response, Setup, Verdict};
use reroll_reward::{Outcome, check_row, hosted_workers};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::{Mutex, mpsc};
use std::{fs, path::Path, thread};

/// As in a run, which pauses above this share of grader errors.
const ERRORS_PERCENT_MAX: usize = 10;

type Row = (Prompt, Response);

pub fn score(worker: &str, path: &Path, settings: &[String]) -> Result<()> {
    let loaded = match worker.ends_with(".py") {
        true => {
            load_reward("python", &[&[format!("grader_file={}", json!(worker))], settings].concat())
        }
        false => load_reward(worker, settings),
    }?;
    loaded.notices.into_iter().for_each(notice);
    // SAFETY: no thread has been started yet.
    unsafe { system_envs::export((&loaded.config, loaded.secrets), &[WorkerKind::Reward], None)? };
    let setup = Setup { config: loaded.config, inputs: Inputs::default() };
    let mut setup = pin_graders(setup, &Changes::new())?;
    let settings = setup.config.rewards[LONE_DOMAIN].clone();
    let rows = read_rows(path, &settings)?;

    setup.inputs.judges = find_judges(&setup.config, &setup.inputs, &Changes::new())?;

    let (mut out, mut errors) = (io::stdout().lock(), 0);
    grade_in_order(&Graders::new(setup)?, &settings, &rows, |prompt, outcome| {
        errors += usize::from(outcome.is_err());
        print_json(&mut out, &line(prompt, outcome))
    })?;
    out.flush()?;
    let failed = format!("the grader failed on {errors} of {} rows; see `error`", rows.len());
    if errors * 100 > rows.len() * ERRORS_PERCENT_MAX {
        bail!(failed);
    } else if errors > 0 {
        notice(failed);
    }
    Ok(())
}

fn read_rows(path: &Path, settings: &Reward) -> Result<Vec<Row>, Failure> {
    let path = if path == "-" { Path::new("/dev/stdin") } else { path };
    let bytes = fs::read(path)
        .map_err(|error| Failure::invalid(format!("cannot read {}: {error}", path.display())))?;
    let mut remarks = BTreeMap::<_, (usize, String)>::new();
    let rows = reroll_sampler::read_responses(path, bytes, settings.worker_cls, |prompt| {
        if let Some(remark) = check_row(settings, prompt)? {
            remarks.entry(remark).or_insert((0, prompt.row_id.clone())).0 += 1;
        }
        Ok(())
    })?;
    for (remark, (count, first)) in remarks {
        notice(format!("{count} of {} rows {remark}; the first is {first}", rows.len()));
    }
    Ok(rows)
}

/// Neighbours that answer the same row make a group, as in the output of `reroll rollouts`.
fn grade_in_order(
    graders: &Graders,
    settings: &Reward,
    rows: &[Row],
    mut report: impl FnMut(&Prompt, Outcome) -> io::Result<()>,
) -> Result<()> {
    let same_row = |(a, _): &Row, (b, _): &Row| {
        (a.index, &a.text, &a.columns) == (b.index, &b.text, &b.columns)
    };
    let groups = Vec::from_iter(rows.chunk_by(same_row));
    let (queue, workers) = (Mutex::new(groups.iter().enumerate()), worker_count(settings)?);
    let take = || queue.lock().expect("no holder panics").next();
    thread::scope(|scope| {
        let (graded, results) = mpsc::sync_channel(workers);
        for graded in vec![graded; workers.min(groups.len())] {
            scope.spawn(move || {
                let mut service = Engine::reward();
                while let Some((index, group)) = take() {
                    let responses = group.iter().map(|(_, response)| response.clone()).collect();
                    let outcomes =
                        graders.grade(&mut service, LONE_DOMAIN, group[0].0.clone(), responses);
                    if graded.send((index, outcomes)).is_err() {
                        break;
                    }
                }
            });
        }
        let (mut early, mut next) = (BTreeMap::new(), 0);
        for (index, outcomes) in results {
            early.insert(index, outcomes?);
            while let Some(outcomes) = early.remove(&next) {
                let mut rows = groups[next].iter().zip(outcomes);
                rows.try_for_each(|((prompt, _), outcome)| report(prompt, outcome))?;
                next += 1;
            }
        }
        Ok(())
    })
}

/// Rows seldom come in groups here, so a server's concurrency has to come from workers.
fn worker_count(settings: &Reward) -> io::Result<usize> {
    let asks_server = settings.worker_cls == RewardWorker::Remote
        || settings.asks_judge()
        || settings.worker_cls == RewardWorker::Code && !settings.use_local;
    let world_size = settings.world_size.or(asks_server.then_some(settings.max_open_requests));
    let cores = thread::available_parallelism()?.get();
    Ok(hosted_workers(&Reward { world_size, ..settings.clone() }, cores).max(1))
}

fn line(prompt: &Prompt, outcome: Outcome) -> Value {
    let verdict = outcome.as_ref().map_or(Verdict::GRADER_ERROR, Verdict::clone);
    let mut line = json!({
        "row_id": prompt.row_id,
        "score": verdict.score,
        "reward": verdict.reward(),
        "verdict": verdict.reason,
        "components": verdict.components,
    });
    if let Err(error) = outcome {
        line["error"] = error.into();
    }
    line
}
