//! A restart with a config: what may differ from the previous launch, and what may not.

use crate::clock::record_now;
use crate::command::{change_settings, refuse_fixed};
use crate::{Command, Opened, Preflight, State, relocation::Move};
use anyhow::Result;
use reroll_config::{Changes, Config, Scope};
use reroll_protocol::*;
use std::path::{Path, PathBuf};

const ADOPT: &str = "If this is its file, launch it once with the settings that it had";

/// Whether the key says where a model that the run uses lies.
pub fn locates_model(key: &str, inputs: &Inputs) -> bool {
    match key {
        "pretrain" | "actor_train.model_args.model_name_or_path" => true,
        "reference.model_args.model_name_or_path" => inputs.reference.is_some(),
        "reward_pretrain" | "critic.model_args.model_name_or_path" => inputs.critic.is_some(),
        "reward_model.model_args.model_name_or_path" | "reward.model_args.model_name_or_path" => {
            !inputs.judges.is_empty()
        }
        "teacher_pretrain" => !inputs.teachers.is_empty(),
        _ if key.starts_with("teacher.") => {
            !inputs.teachers.is_empty() && key.ends_with(".model_name_or_path")
        }
        _ => (inputs.judges.keys())
            .any(|domain| key == format!("rewards.{domain}.model_args.model_name_or_path")),
    }
}

/// Whether the key says where a model or a data file lies.
fn locates_input(key: &str, inputs: &Inputs) -> bool {
    locates_model(key, inputs) || key.ends_with("file_name")
}

/// What a launch logs in a run that exists. Nothing is logged until all of it has been accepted.
pub struct Relaunch {
    moves: Vec<Event>,
    change: Option<(String, Command)>,
}

impl Relaunch {
    /// Comparing with the previous launch, not with the current settings, lets `set` survive a
    /// restart.
    pub fn plan(
        state: &State,
        folder: &RunFolder,
        config: &Config,
        preflight: &dyn Preflight,
    ) -> Result<Self> {
        let other_file = other_config_file(state, folder, preflight);
        let is_file_unlogged =
            state.latest().inputs.config_file.is_none() && preflight.config_file().is_some();
        let mut state = state.clone();
        let mut moves = state.relocate(folder, preflight)?;
        let (previous, logged) = (state.launch(), state.latest().clone());
        let mut differences = previous.diff(config);
        differences.retain(|key, _| !preflight.is_open_size(key));
        check_same_experiment(&state, folder, &differences, other_file, is_file_unlogged)?;

        let (paths, changes): (Changes, Changes) =
            differences.into_iter().partition(|(key, _)| locates_input(key, &logged.inputs));
        let refuse = |failure: Failure, may_fork: bool| {
            let fork = if may_fork { ", or change these in a `reroll fork`" } else { "" };
            Failure::invalid(format!(
                "{} holds a run that differs from this launch; choose a new output_dir{fork}:\n{failure}",
                folder.0.display()
            ))
        };
        let may_fork = refuse_fixed(previous, &changes, Scope::Fork).is_ok();
        refuse_fixed(previous, &changes, Scope::Live).map_err(|why| refuse(why, may_fork))?;

        let mut found = preflight.resolve(&logged.config.with_changes(&paths)?)?;
        found.reference = found.reference.or_else(|| logged.inputs.reference.clone());
        let is_same_model = found.model.files == logged.inputs.model.files;
        compare_inputs(&logged.inputs, &found, paths.is_empty())
            .map_err(|why| refuse(why, is_same_model))?;
        preflight.authorize(folder, &state)?;
        // A copy of the file may resume the run, but does not take it over.
        found.config_file.take_if(|_| other_file.is_some_and(Path::exists));
        let mut moved = logged.inputs.clone();
        moved.relocate(&found);
        if moved != logged.inputs {
            let event =
                moves.push_mut(Event::InputsMoved { inputs: Box::new(moved), output_dir: None });
            state.apply(&record_now(event.clone()))?;
        }
        let keys = changes.keys().cloned().collect::<Vec<_>>().join(", ");
        let change = (!changes.is_empty())
            .then(|| change_settings(&state, ChangeSource::Launch, changes, preflight));
        Ok(Self { moves, change: change.transpose()?.map(|command| (keys, command)) })
    }

    pub fn log(self, mut run: Opened, notify: &dyn Fn(String)) -> Result<Opened> {
        self.moves.into_iter().try_for_each(|event| run.log(event))?;
        if let Some((keys, command)) = self.change {
            notify(format!("this launch changes {keys}: {}", run.command(command)?));
        }
        run.lift_stop()
    }
}

/// The config file that the run was launched from, if this launch is from a different one.
fn other_config_file<'a>(
    state: &'a State,
    folder: &RunFolder,
    preflight: &dyn Preflight,
) -> Option<&'a Path> {
    let (logged, file) = (state.latest().inputs.config_file.as_deref()?, preflight.config_file()?);
    let is_same = logged.canonicalize().is_ok_and(|it| file.canonicalize().ok() == Some(it));
    let moved = || Move::of(state, folder).ok()??.follow(logged);
    (logged != file && !is_same && moved().as_deref() != Some(file)).then_some(logged)
}

/// Whether a difference in this key marks another experiment, for logs of format 1, which do not
/// name their config file. The run's own file may by now ask for more steps, and it
/// has variables, references and engine settings that were not logged then.
fn tells_runs_apart(key: &str, value: &serde_json::Value) -> bool {
    let is_incidental = ["max_steps", "save_steps", "eval_steps"].contains(&key)
        || ["_dir", "system_envs", "strategy_args"].iter().any(|part| key.contains(part));
    !is_incidental && !value.to_string().contains("${oc.env:")
}

/// Refuses a launch of another experiment. Most of ROLL's files share one `output_dir`, so settings
/// from another file, or under another `exp_name`, are not an edit of the run that is there.
fn check_same_experiment(
    state: &State,
    folder: &RunFolder,
    differences: &Changes,
    other_file: Option<&Path>,
    is_file_unlogged: bool,
) -> Result<(), Failure> {
    let telling = differences.iter().find(|&(key, value)| {
        !locates_input(key, &state.latest().inputs) && tells_runs_apart(key, value)
    });
    let whose = match (other_file.zip(differences.keys().next()), telling) {
        (Some((file, key)), _) if file.exists() => {
            format!("from {}, which has another {key}", file.display())
        }
        (Some((file, key)), _) => format!("from {} with another {key}. {ADOPT}", file.display()),
        _ if differences.contains_key("exp_name") => {
            format!("with the exp_name `{}`", state.launch().exp_name)
        }
        (_, Some((key, _))) if is_file_unlogged => format!("with another {key}. {ADOPT}"),
        _ => return Ok(()),
    };
    let (place, run) = (folder.0.display(), folder.quoted());
    Err(Failure::invalid(format!(
        "{place} holds another experiment, launched {whose}. A new experiment needs an output_dir of \
         its own; to change that one, use `reroll set {run} KEY=VALUE` and `reroll run {run}`"
    )))
}

/// Files may move, but not change. Under the same paths, a run keeps every file that it has begun
/// with, even one that a new run would leave to another split.
fn compare_inputs(logged: &Inputs, found: &Inputs, has_same_paths: bool) -> Result<(), Failure> {
    fn lists(inputs: &Inputs) -> [Vec<(PathBuf, Digest)>; 9] {
        let model = |ModelSource { folder, files, .. }: &ModelSource| {
            Vec::from_iter(files.iter().map(|(name, digest)| (folder.join(name), *digest)))
        };
        let file = |file: &FileSource| (file.path.clone(), file.digest);
        [
            model(&inputs.model),
            inputs.reference.iter().flat_map(model).collect(),
            inputs.critic.iter().flat_map(model).collect(),
            inputs.judges.values().flat_map(model).collect(),
            inputs.teachers.values().flat_map(model).collect(),
            inputs.train.iter().map(file).collect(),
            inputs.validation.iter().map(file).collect(),
            inputs.templates.values().map(file).collect(),
            inputs.datasets.values().flatten().map(file).collect(),
        ]
    }
    let refuse = |path: &Path, what: &str| {
        Err(Failure::invalid(format!("{} {what} since the run started", path.display())))
    };
    for (logged, found) in lists(logged).iter().zip(&lists(found)) {
        let absent = |from: &[(PathBuf, Digest)], digest: &Digest| {
            from.iter().all(|(_, other)| other != digest)
        };
        if let Some((path, _)) = found.iter().find(|(_, digest)| absent(logged, digest)) {
            return refuse(path, "has changed or been added");
        }
        let (kept, mut unlisted): (Vec<_>, Vec<_>) =
            logged.iter().partition(|it| !absent(found, &it.1));
        unlisted.retain(|(path, digest)| {
            !has_same_paths || Digest::of_file(path).ok() != Some(*digest)
        });
        if let Some((path, _)) = unlisted.first() {
            return refuse(path, "has been removed");
        }
        if !kept.iter().map(|file| file.1).eq(found.iter().map(|file| file.1)) {
            return refuse(&found[0].0, "and the files listed with it have changed their order");
        }
    }
    Ok(())
}
