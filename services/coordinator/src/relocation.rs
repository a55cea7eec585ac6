//! Follows a run that has been moved or copied together with its project.
//!
//! The log has absolute paths. Each is looked for where it would be if it had kept its place
//! relative to the run's folder, and counts only if its content is the logged one.

use crate::{Preflight, State};
use crate::{clock::record_now, folders::canonical};
use anyhow::Result;
use reroll_config::{Changes, Config, FOLDER_KEYS};
use reroll_protocol::{ChangeSource, Digest, Event, Inputs, ModelSource, RunFolder, Step};
use std::path::{Component, Path, PathBuf};

/// From where a run was last launched to where it is now.
pub(crate) struct Move {
    from: PathBuf,
    to: PathBuf,
}

/// The path with `.` and `..` resolved, without looking at the file system.
fn normalised(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut path, part| {
        if part != Component::ParentDir || !path.pop() {
            path.push(part);
        }
        path
    })
}

impl Move {
    /// None if the run is where it was.
    pub fn of(state: &State, folder: &RunFolder) -> Result<Option<Self>> {
        let (from, to) = (Path::new(&state.launch().output_dir), canonical(folder)?.0);
        let is_unmoved = from.canonicalize().is_ok_and(|from| from == to);
        Ok((!is_unmoved).then(|| Self { from: normalised(from), to }))
    }

    /// The nearest folder that held both the run and `path`, and the one in its place now.
    fn roots(&self, path: &Path) -> Option<(&Path, &Path)> {
        let path = normalised(path);
        self.from.ancestors().zip(self.to.ancestors()).find(|(from, _)| path.starts_with(from))
    }

    /// Where `path` would be now if it had moved along with the run.
    pub fn follow(&self, path: &Path) -> Option<PathBuf> {
        let (from, to) = self.roots(path)?;
        Some(to.join(normalised(path).strip_prefix(from).ok()?)).filter(|moved| moved != path)
    }

    fn follow_inputs(&self, inputs: &mut Inputs) {
        for model in inputs.models_mut() {
            let moved =
                self.follow(&model.folder).map(|folder| ModelSource { folder, ..model.clone() });
            if let Some(moved) = moved.filter(|moved| moved.verify(|_| true).is_ok()) {
                *model = moved;
            }
        }
        for file in inputs.files_mut() {
            let is_same = |path: &PathBuf| Digest::of_file(path).is_ok_and(|it| it == file.digest);
            file.path = self.follow(&file.path).filter(is_same).unwrap_or(file.path.clone());
        }
        // Graders and the config file may have been edited since, so their content is not compared.
        for path in
            inputs.graders.values_mut().map(|it| &mut it.path).chain(&mut inputs.config_file)
        {
            *path = self.follow(path).filter(|moved| moved.exists()).unwrap_or(path.clone());
        }
    }

    /// The output folders that lay within the project, at their new places.
    pub fn output_folders(&self, config: &Config, inputs: &Inputs) -> Changes {
        let anchors = inputs.config_file.iter().chain(inputs.train.first().map(|it| &it.path));
        let mut anchors = anchors.filter(|path| self.follow(path).is_some_and(|it| it.exists()));
        let project =
            anchors.find_map(|path| self.roots(path)).map_or(&*self.from, |(from, _)| from);
        let moved = |key: &&str| {
            let path = normalised(config.get(key).as_str()?.as_ref());
            let moved = self.follow(&path).filter(|_| path.starts_with(project))?;
            Some((key.to_string(), moved.display().to_string().into()))
        };
        FOLDER_KEYS.iter().filter(|key| **key != "output_dir").filter_map(moved).collect()
    }
}

impl State {
    /// Finds the files of a run that lies in `folder` now, and gives the events that say where.
    /// They are applied, and whoever goes on with the run logs them.
    pub fn relocate(
        &mut self,
        folder: &RunFolder,
        preflight: &dyn Preflight,
    ) -> Result<Vec<Event>> {
        let moved = Move::of(self, folder)?;
        let folders =
            moved.as_ref().map(|it| it.output_folders(self.launch(), &self.latest().inputs));
        let mut all = Vec::from_iter(self.setups_from(Step(0)).map(|(_, it)| it.inputs.clone()));
        all.dedup();
        let mut events = Vec::new();
        for logged in all {
            let mut inputs = logged.clone();
            moved.iter().for_each(|moved| moved.follow_inputs(&mut inputs));
            // A model of the hub is in another cache on another machine.
            for model in inputs.models_mut().filter(|model| !model.folder.exists()) {
                let found = preflight.find_model(&model.name);
                *model = found.filter(|found| found.files == model.files).unwrap_or(model.clone());
            }
            if inputs != logged || moved.is_some() {
                let output_dir = moved.as_ref().map(|moved| moved.to.display().to_string());
                events.push(Event::InputsMoved { inputs: Box::new(inputs), output_dir });
            }
        }
        if let Some(mut changes) = folders {
            // What `set` has chosen since the launch stays.
            changes.retain(|key, _| self.launch().get(key) == self.latest().config.get(key));
            let (first_step, source) = (self.next_step(), ChangeSource::Launch);
            if !changes.is_empty() {
                events.push(Event::ConfigChanged { first_step, source, changes, inputs: None });
            }
        }
        events.iter().try_for_each(|event| self.apply(&record_now(event.clone())))?;
        Ok(events)
    }
}
