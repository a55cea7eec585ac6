//! How a policy reaches rollout workers as a Hugging Face folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use reroll_protocol::{Assignment, Failure, FailureKind, Policy, PolicyVersion, RunFolder, RunId};

use crate::{Scratch, unwritable};

/// A model or an adapter, with its [`Probe`](crate::Probe). Its files never change.
#[derive(Clone)]
pub struct PolicyFolder {
    path: PathBuf,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    Scratch(#[expect(dead_code, reason = "dropping it deletes the folder")] Arc<Scratch>),
    /// The folder lies under the run's `weights`.
    Published,
    /// The user's model, or part of a checkpoint.
    Borrowed,
}

impl PolicyFolder {
    /// An empty temporary folder, which is deleted when its last clone is dropped.
    pub fn new(run: &RunFolder) -> Result<Self, Failure> {
        let scratch = Scratch::new(run)?;
        let path = scratch.path().join("policy");
        fs::create_dir(&path).map_err(unwritable(&path))?;
        Ok(Self { path, origin: Origin::Scratch(Arc::new(scratch)) })
    }

    /// An existing folder that belongs to someone else, and is never deleted through this value.
    pub fn at(path: PathBuf) -> Self {
        Self { path, origin: Origin::Borrowed }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Deletes it, so that it is published anew, and gives the failure that asks for that.
    pub fn discard(&self, problem: impl ToString) -> Failure {
        if !matches!(self.origin, Origin::Borrowed) {
            let _ = fs::remove_dir_all(&self.path);
        }
        Failure::new(FailureKind::WeightsMissing, problem)
    }
}

/// Gives the folder `to` the files of `from`, without a second copy where the file system allows.
pub fn link_files(from: &Path, to: &Path) -> Result<(), Failure> {
    let link = || -> io::Result<()> {
        fs::create_dir_all(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            let (from, to) = (from.join(&name), to.join(&name));
            fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?;
        }
        Ok(())
    };
    link().map_err(unwritable(to))
}

type FoldersByRun = Mutex<HashMap<RunId, Vec<(Policy, PolicyFolder)>>>;

/// Where the trainer publishes policy folders and rollout workers fetch them. Clones share them.
#[derive(Clone)]
pub struct FolderStore(Option<Arc<FoldersByRun>>);

impl FolderStore {
    /// For services in one process, which use the trainer's own folders.
    pub fn in_memory() -> Self {
        Self(Some(Arc::default()))
    }

    /// Publishes under each run's `weights` folder, which the coordinator cleans up.
    pub fn on_disk() -> Self {
        Self(None)
    }

    pub fn publish(
        &self,
        assignment: &Assignment,
        policies: Vec<(Policy, PolicyFolder)>,
    ) -> Result<(), Failure> {
        if let Some(by_run) = &self.0 {
            let mut by_run = by_run.lock().unwrap_or_else(PoisonError::into_inner);
            by_run.insert(assignment.run.clone(), policies);
            return Ok(());
        }
        for (policy, folder) in policies {
            let (parent, target) =
                (assignment.folder.weights(), assignment.folder.published_folder(policy));
            if !target.exists() {
                let draft = Scratch::new(&assignment.folder)?;
                let draft = draft.path().join("policy");
                link_files(folder.path(), &draft)?;
                let moved = fs::create_dir_all(parent).and_then(|()| fs::rename(draft, &target));
                moved
                    .or_else(|error| if target.exists() { Ok(()) } else { Err(error) })
                    .map_err(unwritable(&target))?;
            }
        }
        Ok(())
    }

    /// Policy 0 is the initial model's folder, which has no probe.
    pub fn fetch(&self, assignment: &Assignment, policy: Policy) -> Result<PolicyFolder, Failure> {
        let found = match &self.0 {
            _ if policy.version == PolicyVersion(0) => {
                return Ok(PolicyFolder::at(assignment.inputs().model.folder.clone()));
            }
            Some(by_run) => {
                let by_run = by_run.lock().unwrap_or_else(PoisonError::into_inner);
                let mut held = by_run.get(&assignment.run).into_iter().flatten();
                held.find(|(held, _)| *held == policy).map(|(_, folder)| folder.clone())
            }
            None => {
                let path = assignment.folder.published_folder(policy);
                Some(PolicyFolder { path, origin: Origin::Published })
            }
        };
        found.filter(|folder| folder.path.is_dir()).ok_or_else(|| {
            let message = format!("policy {} has not been published", policy.version);
            Failure::new(FailureKind::WeightsMissing, message)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_borrowed_folder_is_never_deleted() {
        let run = tempfile::tempdir().unwrap();
        let own = PolicyFolder::new(&RunFolder(run.path().to_owned())).unwrap();
        PolicyFolder::at(own.path().to_owned()).discard("damaged");
        assert!(own.path().exists());
        own.discard("damaged");
        assert!(!own.path().exists());
    }
}
