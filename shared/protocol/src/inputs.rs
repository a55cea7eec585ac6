//! The model and data files of a run, pinned by digest. Workers take paths from here, never from
//! the config, whose paths are relative to wherever the run was launched.

use crate::{Blobs, Digest, Failure, encode};
use reroll_config::{Config, ModelRole, Strategy};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};
use std::{fs, os::unix::fs::PermissionsExt};

/// Everything that a step is computed under.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub config: Config,
    pub inputs: Inputs,
}

impl Setup {
    /// The steps that the run has under this setup.
    pub fn steps(&self) -> u64 {
        self.inputs.records.map_or(self.config.max_steps, |count| self.config.steps_over(count))
    }

    /// The outside engine that the role uses, or None for the built-in one.
    pub fn engine(&self, role: ModelRole) -> Option<Strategy> {
        self.inputs.engines.get(&self.config.role_key(role)).copied()
    }

    pub fn validates(&self) -> bool {
        !self.inputs.validation.is_empty() || self.config.validates_episodes()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    pub model: ModelSource,
    /// Present when the run needs a reference model, even if it equals `model`.
    pub reference: Option<ModelSource>,
    /// What the critic starts from. Present when the run has one, even if it equals `model`.
    #[serde(default)]
    pub critic: Option<ModelSource>,
    pub train: Vec<FileSource>,
    /// Empty when the run does not validate.
    pub validation: Vec<FileSource>,
    /// The user's own chat template files, by the name that the config gives them.
    pub templates: BTreeMap<String, FileSource>,
    /// Each domain's `grader_file`, or each tag's `env_file`. Its content is a blob of the run, so
    /// the file itself may change.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub graders: BTreeMap<String, Program>,
    /// The model of each domain that has a local judge and rows to grade.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub judges: BTreeMap<String, ModelSource>,
    /// The data of each tag that plays `roll_math`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub datasets: BTreeMap<String, Vec<FileSource>>,
    /// Each teacher's model, by its name in the config.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub teachers: BTreeMap<String, ModelSource>,
    /// In an offline run: how many of the training files' records can be used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records: Option<u64>,
    /// The outside engines that the launch settled on, by their roles' keys. All other roles use
    /// the built-in engine.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub engines: BTreeMap<String, Strategy>,
    /// The layout of the trainer's ranks, if its checkpoints can be read only with that layout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard_layout: Option<String>,
    /// The file that the run was launched from, which tells it from other experiments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_file: Option<PathBuf>,
    /// Whether a component beside a `score` adds to the reward without having a weight. That is so
    /// in a run that was started in format 1, whose rewards must stay as they were.
    #[serde(default = "in_format_1")]
    pub sums_components: bool,
}

fn in_format_1() -> bool {
    true
}

impl Inputs {
    pub fn models(&self) -> impl Iterator<Item = &ModelSource> {
        [&self.model]
            .into_iter()
            .chain(&self.reference)
            .chain(&self.critic)
            .chain(self.judges.values())
            .chain(self.teachers.values())
    }

    pub fn files(&self) -> impl Iterator<Item = &FileSource> {
        self.train
            .iter()
            .chain(&self.validation)
            .chain(self.templates.values())
            .chain(self.datasets.values().flatten())
    }

    pub fn models_mut(&mut self) -> impl Iterator<Item = &mut ModelSource> {
        [&mut self.model]
            .into_iter()
            .chain(&mut self.reference)
            .chain(&mut self.critic)
            .chain(self.judges.values_mut())
            .chain(self.teachers.values_mut())
    }

    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut FileSource> {
        self.train
            .iter_mut()
            .chain(&mut self.validation)
            .chain(self.templates.values_mut())
            .chain(self.datasets.values_mut().flatten())
    }

    /// Updates the path of each model and file that `moved` has with the same content.
    pub fn relocate(&mut self, moved: &Self) {
        for model in self.models_mut() {
            if let Some(same) = moved.models().find(|moved| moved.files == model.files) {
                model.clone_from(same);
            }
        }
        let places: HashMap<_, _> = moved.files().map(|it| (it.digest, &it.path)).collect();
        for file in self.files_mut() {
            if let Some(&path) = places.get(&file.digest) {
                *file = FileSource::named(path.clone(), file.digest, file.name());
            }
        }
        for program in self.graders.values_mut() {
            if let Some(same) = moved.graders.values().find(|it| it.digest == program.digest) {
                program.path.clone_from(&same.path);
            }
        }
        self.config_file = moved.config_file.clone().or(self.config_file.take());
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelSource {
    /// As the config names it: a folder or a hub name.
    pub name: String,
    /// Absolute.
    pub folder: PathBuf,
    /// Every file that affects the result, by its name within the folder.
    pub files: BTreeMap<String, Digest>,
}

impl ModelSource {
    /// A digest of the files' names and contents, which does not depend on their folder.
    pub fn digest(&self) -> Digest {
        Digest::of(&encode(&self.files))
    }

    /// Refuses, by name, a file among those that `wanted` selects that is gone or has changed.
    pub fn verify(&self, wanted: impl Fn(&str) -> bool) -> Result<(), Failure> {
        let mut files = self.files.iter().filter(|(name, _)| wanted(name));
        files.try_for_each(|(name, digest)| verify_file(&self.folder.join(name), *digest))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileSource {
    /// Absolute.
    pub path: PathBuf,
    pub digest: Digest,
    /// The file's original name, if `path` no longer ends with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<String>,
}

impl FileSource {
    pub fn new(path: PathBuf, digest: Digest) -> Self {
        Self { path, digest, name: None }
    }

    pub fn named(path: PathBuf, digest: Digest, name: String) -> Self {
        let plain = Self::new(path, digest);
        Self { name: Some(name).filter(|name| *name != plain.name()), ..plain }
    }

    /// The name that its rows' ids begin with. It stays the same when the file is renamed.
    pub fn name(&self) -> String {
        let of_path = || self.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.name.clone().unwrap_or_else(of_path)
    }

    /// Refuses the file, by name, if it is gone or has changed.
    pub fn verify(&self) -> Result<(), Failure> {
        verify_file(&self.path, self.digest)
    }

    /// The file's bytes, if they are still the logged ones.
    pub fn read(&self) -> Result<Vec<u8>, Failure> {
        let bytes = fs::read(&self.path).map_err(|error| unreadable(&self.path, &error))?;
        unchanged(&self.path, Digest::of(&bytes), self.digest)?;
        Ok(bytes)
    }
}

/// A user's grader or environment. Its files are blobs of the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// Absolute.
    pub path: PathBuf,
    pub digest: Digest,
    /// The Python files that it imports from beside it, by their paths from its folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub modules: BTreeMap<String, Digest>,
}

impl Program {
    /// The main file, and then the modules.
    pub fn files(&self) -> impl Iterator<Item = FileSource> {
        let module = |(name, digest): (&String, &Digest)| {
            FileSource::named(self.path.with_file_name(name), *digest, name.clone())
        };
        let main = FileSource::new(self.path.clone(), self.digest);
        [main].into_iter().chain(self.modules.iter().map(module))
    }

    /// Writes the logged files into `folder`, so that later edits to the user's own do not matter.
    /// Returns the path of the main file, which is executable.
    pub fn unpack(&self, blobs: &dyn Blobs, folder: &Path) -> Result<String, Failure> {
        for file in self.files() {
            let (path, bytes) =
                (folder.join(within_folder(&file.name())?), blobs.get(file.digest)?);
            fs::create_dir_all(path.parent().unwrap_or(folder))
                .and_then(|()| fs::write(&path, bytes))
                .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o700)))
                .map_err(|error| {
                    Failure::transient(format!("cannot write {}: {error}", path.display()))
                })?;
        }
        Ok(folder.join(self.path.file_name().unwrap_or_default()).display().to_string())
    }
}

/// Refuses a logged name that would lead out of the folder that it is joined to.
pub fn within_folder(name: &str) -> Result<&Path, Failure> {
    let is_plain = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    let outside =
        || Failure::invalid(format!("the log names the file `{name}`, outside its folder"));
    is_plain.then(|| Path::new(name)).ok_or_else(outside)
}

fn verify_file(path: &Path, logged: Digest) -> Result<(), Failure> {
    unchanged(path, Digest::of_file(path).map_err(|error| unreadable(path, &error))?, logged)
}

fn unreadable(path: &Path, error: &std::io::Error) -> Failure {
    Failure::invalid(format!("cannot read {}: {error}", path.display()))
}

fn unchanged(path: &Path, found: Digest, logged: Digest) -> Result<(), Failure> {
    if found == logged {
        return Ok(());
    }
    Err(Failure::invalid(format!("{} has changed since the run started", path.display())))
}
