//! The runs under a folder, side by side.

use crate::History;
use reroll_config::{Changes, Config, FOLDER_KEYS};
use reroll_journal::holds_run;
use reroll_protocol::{Failure, RunFolder, Step};
use serde::Serialize;
use std::collections::BTreeSet;
use std::path::Path;
use walkdir::{DirEntry, WalkDir};

#[derive(Serialize)]
pub struct Listed {
    pub path: String,
    pub step: Step,
    pub finished: bool,
    /// The mean validation score, or the loss in a pipeline that has no scores.
    pub best_score: Option<f64>,
    pub best_step: Option<Step>,
    pub is_loss: bool,
    /// Its values of the keys in which the listed runs differ.
    pub settings: Changes,
}

/// The runs in and under `root`, in the order of their paths. A folder that cannot be read goes to
/// `notify`, and does not hide the others.
pub fn find_runs(root: &Path, notify: &dyn Fn(String)) -> Vec<RunFolder> {
    let holds_blobs = |entry: &DirEntry| {
        let parent = entry.path().parent().map(|it| RunFolder(it.to_owned()));
        parent.is_some_and(|parent| parent.blobs() == entry.path() && holds_run(&parent))
    };
    let entries = WalkDir::new(root).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(|it| !holds_blobs(it));
    let readable = entries.filter_map(|it| it.inspect_err(|error| notify(error.to_string())).ok());
    readable.map(|it| RunFolder(it.into_path())).filter(holds_run).collect()
}

pub fn list_runs(root: &Path, notify: &dyn Fn(String)) -> Result<Vec<Listed>, Failure> {
    if !root.is_dir() {
        return Err(Failure::invalid(format!("{} is not a folder", root.display())));
    }
    let (mut runs, mut configs) = (Vec::new(), Vec::new());
    for folder in find_runs(root, notify) {
        let path = folder.0.display().to_string();
        let read = History::read(&folder).inspect_err(|error| notify(format!("{path}: {error:#}")));
        let Ok((folded, history)) = read else { continue };
        folded.damage.inspect(|damage| notify(format!("{path}: {damage:#}")));
        let (state, settings) = (folded.state, Changes::new());
        let best = history.best(&state);
        let (best_score, best_step) = best.map(|it| (it.evaluation.score(), it.step)).unzip();
        let is_loss = best.is_some_and(|it| it.evaluation.loss.is_some());
        let (step, finished) = (state.steps_done(), state.is_finished());
        runs.push(Listed { path, step, finished, best_score, best_step, is_loss, settings });
        configs.push(state.config_behind(step).clone());
    }
    let keys = differing_keys(&configs);
    for (run, config) in runs.iter_mut().zip(&configs) {
        run.settings = keys.iter().map(|key| (key.clone(), config.get(key))).collect();
    }
    Ok(runs)
}

pub(crate) fn differing_keys(configs: &[Config]) -> BTreeSet<String> {
    let keys = configs.iter().flat_map(|other| configs[0].diff(other).into_keys());
    keys.filter(|key| !FOLDER_KEYS.contains(&key.as_str())).collect()
}
