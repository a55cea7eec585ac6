//! A restart with a config: what may differ from the previous launch, and what may not.

use crate::command::{change_settings, refuse_fixed};
use crate::{Opened, Preflight};
use anyhow::Result;
use reroll_config::{Changes, Config, Scope};
use reroll_protocol::*;
use std::path::{Path, PathBuf};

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

/// Comparing with the previous launch, not with the current settings, lets `set` survive a restart.
pub fn relaunch(
    mut run: Opened,
    config: &Config,
    preflight: &dyn Preflight,
    notify: &dyn Fn(String),
) -> Result<Opened> {
    let previous = run.state.launch();
    let logged = run.state.latest();
    let is_path = |key: &str| locates_model(key, &logged.inputs) || key.ends_with("file_name");
    let (paths, changes): (Changes, Changes) =
        previous.diff(config).into_iter().partition(|(key, _)| is_path(key));
    let folder = run.writer.folder().0.clone();
    let refuse = |failure: Failure| {
        let advice = "choose a new output_dir, or change these in a `reroll fork`";
        Failure::invalid(format!(
            "{} holds a run that differs from this launch; {advice}:\n{failure}",
            folder.display()
        ))
    };
    refuse_fixed(previous, &changes, Scope::Live).map_err(refuse)?;

    let mut found = preflight.resolve(&logged.config.with_changes(&paths)?)?;
    found.reference = found.reference.or_else(|| logged.inputs.reference.clone());
    (found.graders, found.records) = (logged.inputs.graders.clone(), logged.inputs.records);
    found.engines.clone_from(&logged.inputs.engines);
    found.shard_layout.clone_from(&logged.inputs.shard_layout);
    compare_inputs(&logged.inputs, &found).map_err(refuse)?;
    if found != logged.inputs {
        run.log(Event::InputsMoved { inputs: Box::new(found) })?;
    }
    if !changes.is_empty() {
        let keys = changes.keys().cloned().collect::<Vec<_>>().join(", ");
        let command = change_settings(&run.state, ChangeSource::Launch, changes, preflight)?;
        notify(format!("this launch changes {keys}: {}", run.command(command)?));
    }
    run.lift_stop()
}

/// Files may move, but not change.
fn compare_inputs(logged: &Inputs, found: &Inputs) -> Result<(), Failure> {
    fn lists(inputs: &Inputs) -> [Vec<(PathBuf, Digest)>; 9] {
        let model = |model: &ModelSource| {
            Vec::from_iter(
                model.files.iter().map(|(name, digest)| (model.folder.join(name), *digest)),
            )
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
        if let Some((path, _)) = logged.iter().find(|(_, digest)| absent(found, digest)) {
            return refuse(path, "has been removed");
        }
        if !logged.iter().map(|file| file.1).eq(found.iter().map(|file| file.1)) {
            return refuse(&found[0].0, "and the files listed with it have changed their order");
        }
    }
    Ok(())
}
