use crate::args::Model;
use crate::named_step::step_of;
use crate::terminal::{notice, print, say};
use anyhow::Result;
use reroll_config::Config;
use reroll_coordinator::{Preflight, State, load_state};
use reroll_journal::holds_run;
use reroll_launch::model_folder::{Contents, Precision};
use reroll_launch::{engine, model_folder, preflight::LocalFiles, served::Served};
use reroll_protocol::{Failure, RunFolder, Step, Task};
use std::path::Path;
use tempfile::TempDir;

pub struct Target<'a> {
    pub dir: &'a Path,
    pub contents: Contents,
    /// Whether a model that is there may be replaced.
    pub force: bool,
}

pub fn export(
    folder: &RunFolder,
    step: Option<Step>,
    target: &Target<'_>,
    files: &LocalFiles,
) -> Result<()> {
    let (state, step) = load_state(folder)?.up_to(step)?;
    write((state, folder), step, target, files)?;
    let what = if target.contents == Contents::Adapter { "adapter" } else { "weights" };
    Ok(print(&format!("wrote the {what} after {step} steps to {}", target.dir.display()))?)
}

fn write(
    (mut state, folder): (State, &RunFolder),
    step: Step,
    &Target { dir, contents, force }: &Target<'_>,
    files: &LocalFiles,
) -> Result<()> {
    // Only an outside engine runs anything that the log names.
    if state.setups().any(|setup| !setup.inputs.engines.is_empty()) {
        files.authorize(folder, &state)?;
    }
    state.relocate(folder, files)?;
    let models = state.setups().flat_map(|setup| setup.inputs.models());
    let in_use =
        models.map(|model| model.folder.clone()).chain([folder.checkpoints(), folder.weights()]);
    model_folder::check_target(dir, in_use, force)?;

    let rebased = state.with_lineage(step, &notice, |lineage| {
        if !lineage.steps.is_empty() {
            say(&format!("rebuilding up to {} logged steps", lineage.steps.len()));
        }
        let logged = lineage.head().digest;
        let task = Task::Publish { lineage, loss: 0 };
        let assignment = state.assignment(task, state.config_version_at(step), folder);
        let written =
            model_folder::write(dir, |draft| engine::export(&assignment, draft, contents))?;
        Ok(written != logged && step > Step(0))
    })?;
    if rebased {
        notice(
            "the rebuilt weights differ from the logged ones, as they may on another type of CPU"
                .to_owned(),
        );
    }
    Ok(())
}

/// Loads a model, or what `export` writes for a run. That stays for as long as the folder is held.
pub fn served(
    Model { name, step, settings }: &Model,
    files: &LocalFiles,
) -> Result<(Served, Option<TempDir>)> {
    let folder = RunFolder(name.into());
    if !holds_run(&folder) {
        let no_run = || Failure::invalid(format!("--step needs a run, and {name} holds none"));
        return step
            .map_or_else(|| Ok((Served::start(name, settings)?, None)), |_| Err(no_run().into()));
    }
    let (state, step) = load_state(&folder)?.up_to(step_of(&folder, *step)?)?;
    let dir = reroll_sandbox::temporary_folder()?;
    write(
        (state, &folder),
        step,
        &Target { dir: dir.path(), contents: Contents::Model, force: false },
        files,
    )?;
    Ok((Served::start(&dir.path().to_string_lossy(), settings)?, Some(dir)))
}

/// Puts a finished run's model wherever the config names that run as a model. It is exported into
/// that run's folder once. A run that has begun keeps its model, even if the other has gone on.
pub fn with_runs_exported(mut config: Config, files: &LocalFiles) -> Result<Config> {
    let own = RunFolder(config.output_dir.clone().into());
    let Config { pretrain, teacher_pretrain, actor_train, reference, teacher, .. } = &mut config;
    let of_roles = [
        teacher_pretrain,
        &mut actor_train.model_args.model_name_or_path,
        &mut reference.model_args.model_name_or_path,
    ];
    let of_teachers = teacher.values_mut().map(|it| &mut it.model_args.model_name_or_path);
    for name in of_roles.into_iter().chain(of_teachers).flatten().chain([pretrain]) {
        let folder = RunFolder(name.as_str().into());
        if name.is_empty() || !holds_run(&folder) {
            continue;
        }
        if holds_run(&own) {
            let begun = load_state(&own)?.state;
            let mut models = begun.setups().flat_map(|setup| setup.inputs.models());
            if let Some(model) = models.find(|it| Path::new(&it.name).parent() == Some(&folder.0)) {
                name.clone_from(&model.name);
                continue;
            }
        }
        let (state, step) = load_state(&folder)?.up_to(None)?;
        if !state.is_finished() {
            let advice = "let it finish, or name what `reroll export` writes";
            return Err(
                Failure::invalid(format!("the run in {name} has not finished: {advice}")).into()
            );
        }
        let dir = folder.0.join(format!("model-{:06}", step.0));
        // Training goes on from the very weights that the other run ended on.
        let contents = Contents::ModelIn(Precision::Float32);
        if !dir.join(model_folder::CONFIG_FILE).exists() {
            write((state, &folder), step, &Target { dir: &dir, contents, force: true }, files)?;
        }
        *name = dir.display().to_string();
    }
    Ok(config)
}
