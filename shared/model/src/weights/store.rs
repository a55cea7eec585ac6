//! How the trainer hands policies to rollout workers.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use reroll_config::{Dtype, ModelRole};
use reroll_engines::FolderStore;
use reroll_protocol::{
    Assignment, Failure, FailureKind, Policy, PolicyVersion, RunId, Setup, Split,
};

use crate::{Architecture, Error, PolicyShape, Precision, Site, Weights, lock};

type Shelves = Mutex<HashMap<RunId, Vec<(Policy, Weights)>>>;

/// Where the trainer publishes weights and rollout workers fetch them. Clones share them.
#[derive(Clone)]
pub struct WeightStore {
    medium: Medium,
    folders: FolderStore,
    recording_room: fn(&Setup) -> usize,
}

#[derive(Clone)]
enum Medium {
    Memory(Arc<Shelves>),
    /// Caches the last run's [`PolicyShape`], so that an adapter's base model stays in memory.
    Disk(Arc<Mutex<Option<(RunId, PolicyShape)>>>),
}

impl WeightStore {
    /// For services in one process. It keeps what was last published for each run, without a copy.
    pub fn in_memory() -> Self {
        Self::with_recordings(|_| 0)
    }

    /// As [`WeightStore::in_memory`]. Each policy also takes the sampler's activations back to the
    /// trainer, up to so many bytes.
    pub fn with_recordings(recording_room: fn(&Setup) -> usize) -> Self {
        let (medium, folders) = (Medium::Memory(Arc::default()), FolderStore::in_memory());
        Self { medium, folders, recording_room }
    }

    /// Files in each run's folder, which the coordinator deletes. They are not synced, because they
    /// are verified on load and can be rebuilt.
    pub fn on_disk() -> Self {
        let (medium, folders) = (Medium::Disk(Arc::default()), FolderStore::on_disk());
        Self { medium, folders, recording_room: |_| 0 }
    }

    /// What to give [`Weights::record_up_to`] before `policy` generates for this task. Under LoRA
    /// the initial policy is the frozen base, which is never updated, so it records nothing.
    pub fn recording_room(&self, assignment: &Assignment, policy: Policy) -> usize {
        let is_base = policy.version == PolicyVersion(0) && assignment.config().has_lora();
        let is_trained_on = assignment.task.round().split == Split::Train && !is_base;
        if is_trained_on { (self.recording_room)(assignment.setup()) } else { 0 }
    }

    /// The store to use when an outside engine trains or generates.
    pub fn folders(&self) -> &FolderStore {
        &self.folders
    }

    /// Makes these policies available, but for the initial one, which needs no publishing.
    pub fn publish(
        &self,
        assignment: &Assignment,
        policies: &[(Policy, Weights)],
    ) -> Result<(), Failure> {
        let trained = policies.iter().filter(|(policy, _)| policy.version != PolicyVersion(0));
        match &self.medium {
            Medium::Memory(shelves) => {
                lock(shelves).insert(assignment.run.clone(), trained.cloned().collect());
            }
            Medium::Disk(_) => {
                for (policy, weights) in trained {
                    let path = assignment.folder.published(*policy);
                    match path.exists() {
                        true => {}
                        false if is_sampled_in_bf16(assignment, weights) => {
                            weights.hand_over_in_bf16(&path, policy.digest)?
                        }
                        false => weights.save(&path)?,
                    }
                }
            }
        }
        Ok(())
    }

    /// The verified weights of `policy`. A damaged file is deleted, so that it is published anew.
    pub fn fetch(&self, assignment: &Assignment, policy: Policy) -> Result<Weights, Failure> {
        let source = &assignment.inputs().model;
        if policy.version == PolicyVersion(0) {
            return Weights::read_source(ModelRole::ActorTrain, source, assignment.config());
        }
        if assignment.setup().engine(ModelRole::ActorTrain).is_some() {
            let folder = self.folders.fetch(assignment, policy)?;
            return PolicyShape::of(assignment)?.load_folder(folder.path()).map_err(|error| {
                match error.damage(FailureKind::WeightsMissing) {
                    damage if damage.kind == FailureKind::WeightsMissing => folder.discard(damage),
                    other => other,
                }
            });
        }
        match &self.medium {
            Medium::Memory(shelves) => {
                let shelves = lock(shelves);
                let mut held = shelves.get(&assignment.run).into_iter().flatten();
                let found = held.find(|(held, _)| *held == policy);
                found.map(|(_, weights)| weights.clone()).ok_or_else(|| {
                    let message =
                        format!("the weights after step {} are not loaded yet", policy.version);
                    Failure::new(FailureKind::WeightsMissing, message)
                })
            }
            Medium::Disk(known) => {
                let mut known = lock(known);
                let shape = match known.take().filter(|(run, _)| *run == assignment.run) {
                    Some((_, shape)) => shape,
                    None => PolicyShape::of(assignment)?,
                };
                let (_, shape) = known.insert((assignment.run.clone(), shape));
                let path = assignment.folder.published(policy);
                let narrow = match shape {
                    PolicyShape::Whole(whole) => {
                        Weights::take_over_in_bf16(&path, whole, policy.digest).transpose()
                    }
                    PolicyShape::Adapter(_) => None,
                };
                narrow
                    .unwrap_or_else(|| shape.load(&path, policy.digest))
                    .map_err(|error| discard_if_damaged(&path, error))
            }
        }
    }
}

/// Whether a sampler on a machine like this one would read no more of the weights than a bf16 copy
/// holds. An adapter is too small to matter, and a head that the config calls tied needs its tensor's name.
fn is_sampled_in_bf16(assignment: &Assignment, weights: &Weights) -> bool {
    let placement = assignment.config().placement(ModelRole::ActorInfer);
    let as_configured = Architecture::read(&assignment.inputs().model.folder).ok();
    Site::choose(placement).is_ok_and(|site| site == Site::Kernels)
        && Precision::choose(placement.dtype == Dtype::Bf16) == Precision::Bf16
        && weights.adapter().is_none()
        && as_configured.is_some_and(|it| {
            it.beyond_kernels().is_none() && it.output == weights.architecture().output
        })
}

fn discard_if_damaged(path: &Path, error: Error) -> Failure {
    // A file that is merely absent may be arriving at this very moment.
    let is_absent =
        matches!(&error, Error::Read { cause, .. } if cause.kind() == io::ErrorKind::NotFound);
    let failure = error.damage(FailureKind::WeightsMissing);
    if failure.kind != FailureKind::WeightsMissing || is_absent {
        return failure;
    }
    match fs::remove_file(path) {
        Err(cause) if path.exists() => {
            Failure::fatal(format!("{failure}, and it cannot be deleted: {cause}"))
        }
        _ => failure,
    }
}
