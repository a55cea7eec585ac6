use super::{parse_overrides, runnable};
use crate::named_step::{NamedStep, step_of};
use crate::progress::{sample_lines, validation_line};
use crate::terminal::{notice, one_line, print, print_json, say};
use crate::validating::Pace;
use anyhow::{Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressStyle};
use reroll_advantage::AdvantageService;
use reroll_algorithms::Estimate;
use reroll_coordinator::{Eval, EvalReport, Evaluated, Preflight, Rollout, Scores, load_state};
use reroll_environment::EnvironmentService;
use reroll_journal::holds_run;
use reroll_launch::estimate::{self, Hosted};
use reroll_launch::in_process::InProcess;
use reroll_launch::{WorkerKind, engine::Engine, preflight::LocalFiles, system_envs};
use reroll_protocol::{Failure, RunFolder, Setup, Step};
use reroll_sampler::SamplerService;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::{cell::RefCell, fs::File, time::Instant};

pub fn eval(
    source: PathBuf,
    step: Option<NamedStep>,
    overrides: &[String],
    (json, responses): (bool, Option<PathBuf>),
    files: LocalFiles,
) -> Result<()> {
    let (folder, responses) = (RunFolder(source), responses.as_deref());
    if let Some(path) = responses.filter(|path| path.exists()) {
        bail!(Failure::invalid(format!("{} exists; give --responses a new file", path.display())));
    }
    let files = LocalFiles { grades: true, plays: true, ..files };
    let kinds = [WorkerKind::Rollout, WorkerKind::Reward, WorkerKind::Environment];
    let evaluated = if holds_run(&folder) {
        let (mut state, step) = load_state(&folder)?.up_to(step_of(&folder, step)?)?;
        files.authorize(&folder, &state)?;
        state.relocate(&folder, &files)?;
        let changes = parse_overrides(&state, step, overrides)?;
        let Setup { config, inputs } = state.setup_at(step);
        let setup = Setup { config: config.with_changes(&changes)?, inputs: inputs.clone() };
        // SAFETY: the first threads are those of the services below.
        unsafe { system_envs::export_logged(&setup, &kinds)? };
        estimate::admit_found(&setup.config, &setup.inputs, Hosted::evaluating(step))?;
        with_services(&files, responses, |eval| eval.of_run(state, &folder, step, &changes))?
    } else if step.is_none() {
        let loaded = runnable(reroll_config::load_evaluated(&folder.0, overrides)?)?;
        // SAFETY: as above.
        unsafe { system_envs::export((&loaded.config, loaded.secrets), &kinds, None)? };
        loaded.notices.into_iter().for_each(notice);
        let config = super::export::with_runs_exported(loaded.config, &files)?;
        let engines = files.plan(&config).engines();
        estimate::admit(&config, Hosted::evaluating(Step(0)).built_in(&engines))?;
        with_services(&files, responses, |eval| eval.of_config(config))?
    } else {
        let message = format!("--step needs a run, and {} holds none", folder.0.display());
        bail!(Failure::invalid(message));
    };
    if json { print_json(&mut io::stdout(), &evaluated) } else { print(&describe(&evaluated)) }?;
    match evaluated {
        Evaluated::Scores(EvalReport { all, first_failure, .. }) if all.grader_errors > 0 => bail!(
            "{} of {} responses have no score, and the figures leave them out: {}",
            all.grader_errors,
            all.responses,
            first_failure.unwrap_or_default()
        ),
        _ => Ok(()),
    }
}

/// Calls `evaluate` with services of this process, and shows its progress.
fn with_services(
    files: &LocalFiles,
    responses: Option<&Path>,
    evaluate: impl FnOnce(Eval<'_>) -> Result<Evaluated>,
) -> Result<Evaluated> {
    let (engine, pace) = (Engine::new(true), RefCell::new(None));
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("{bar:24} {msg}")?);
    // The file gets its name only once it is whole.
    let draft = |path: &Path| {
        let folder = std::path::absolute(path)?.with_file_name("");
        tempfile::Builder::new().make_in(folder, |path| File::create_new(path)).map_err(|error| {
            anyhow!(Failure::invalid(format!("cannot write {}: {error}", path.display())))
        })
    };
    let mut draft = responses.map(draft).transpose()?.map(BufWriter::new);
    let mut write =
        |it: Rollout<'_>| Ok(draft.iter_mut().try_for_each(|file| print_json(file, &it))?);
    let evaluated = evaluate(Eval {
        on_response: if responses.is_some() { Some(&mut write) } else { None },
        sampler: Box::new(SamplerService::default()),
        reward: Box::new(Engine::reward()),
        rollout: engine.rollout()?(),
        trainer: engine.trainer()?(),
        environment: Box::new(EnvironmentService::new(InProcess::new(engine.rollout()?()))),
        advantage: Box::new(AdvantageService::default()),
        preflight: files,
        notify: &notice,
        progress: &|done, all| {
            bar.set_length(all as u64);
            bar.set_position(done as u64);
            let (now, mut pace) = (Instant::now(), pace.borrow_mut());
            let (progress, is_due) =
                pace.get_or_insert(Pace::new(now, done)).describe(now, done, all);
            if is_due && bar.is_hidden() {
                say(&format!("validating: {progress}"));
            }
            bar.set_message(progress);
        },
    });
    bar.finish_and_clear();
    let evaluated = evaluated?;
    if let Some((draft, path)) = draft.zip(responses) {
        draft.into_inner().map_err(|it| it.into_error())?.persist_noclobber(path)?;
    }
    Ok(evaluated)
}

fn describe(evaluated: &Evaluated) -> String {
    let report = match evaluated {
        Evaluated::Scores(report) => report,
        Evaluated::Loss(it) => {
            return format!("after {} steps: {}", it.step, validation_line(&it.evaluation));
        }
    };
    let mut lines = vec![
        format!("after {} steps; ± is one standard error over prompts", report.step),
        row("all", &report.all),
    ];
    if report.by_tag.len() > 1 {
        lines.extend(report.by_tag.iter().map(|(tag, scores)| row(tag, scores)));
    }
    lines.extend(report.samples.iter().map(sample_lines));
    lines.join("\n")
}

fn row(name: &str, scores: &Scores) -> String {
    let show = |estimate: &Estimate| match (estimate.mean, estimate.standard_error) {
        (Some(mean), Some(error)) => format!("{mean:.3} ± {error:.3}"),
        (Some(mean), None) => format!("{mean:.3}"),
        (None, _) => "unknown".to_owned(),
    };
    let mut cells = vec![
        format!("{}: {} prompts", one_line(name), scores.prompts),
        format!("mean score {}", show(&scores.mean_score)),
    ];
    cells.extend(scores.pass_at.iter().map(|(k, estimate)| format!("pass@{k} {}", show(estimate))));
    cells.extend(scores.components.iter().map(|(name, it)| format!("{name} {}", show(it))));
    let ifeval = scores.ifeval.iter().flat_map(|figures| figures.named());
    cells.extend(ifeval.map(|(name, it)| format!("{name} {}", show(it))));
    cells.push(format!("cut off {}", show(&scores.cut_off_rate)));
    cells.extend(
        (scores.grader_errors > 0).then(|| format!("{} grader errors", scores.grader_errors)),
    );
    cells.join(", ")
}
