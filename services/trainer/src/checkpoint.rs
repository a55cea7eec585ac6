//! The trainer's state as a folder: safetensors files, or an outside engine's shards beside a
//! Hugging Face folder for each policy.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use reroll_config::ModelRole;
use reroll_engines::{PolicyFolder, link_files};
use reroll_model::{AdamW, Architecture, PolicyShape, Role, Weights};
use reroll_protocol::{Assignment, Checkpoint, Digest, Failure, FailureKind};
use reroll_protocol::{ModelSource, Policy, RunFolder};

use crate::model::Model;
use crate::outside::{Ranks, shards_name};
use crate::policies::HeldPolicy;
use crate::state::State;

const WEIGHTS_FILE: &str = "model.safetensors";
const OPTIMIZER_FILE: &str = "optimizer.safetensors";
const CRITIC_FILE: &str = "critic.safetensors";
const CRITIC_OPTIMIZER_FILE: &str = "critic-optimizer.safetensors";

fn file_name(policy: Policy, current: Policy) -> String {
    if policy == current {
        WEIGHTS_FILE.into()
    } else {
        format!("policy-{:06}.safetensors", policy.version)
    }
}

/// Where a checkpoint at `policy`, if there is one, has that policy's weights.
pub fn weights_path(run: &RunFolder, policy: Policy) -> PathBuf {
    run.checkpoint(policy).join(WEIGHTS_FILE)
}

fn folder_name(policy: Policy) -> String {
    format!("policy-{:06}", policy.version)
}

/// Where an outside engine's checkpoint at `policy`, if there is one, has that policy.
pub fn policy_folder(run: &RunFolder, policy: Policy) -> PathBuf {
    run.checkpoint(policy).join(folder_name(policy))
}

/// Writes a checkpoint and syncs it to disk. Its folder appears whole or not at all.
pub fn save(state: &mut State, assignment: &Assignment) -> Result<Checkpoint, Failure> {
    let (current, run) = (state.policy(), &assignment.folder);
    let (parent, folder) = (run.checkpoints(), run.checkpoint(current));
    let failure = |error: io::Error| {
        Failure::fatal(format!("cannot save the checkpoint {}: {error}", folder.display()))
    };
    fs::create_dir_all(&parent).map_err(failure)?;
    let draft = tempfile::Builder::new().prefix(".tmp").tempdir_in(&parent).map_err(failure)?;

    match &mut state.actor {
        Model::BuiltIn(role) => {
            role.save_optimizer(&draft.path().join(OPTIMIZER_FILE))?;
            for held in &state.policies {
                let path = draft.path().join(file_name(held.policy, current));
                held.weights.iter().try_for_each(|it| it.save(&path))?;
            }
        }
        Model::Outside(ranks) => {
            ranks.save(draft.path())?;
            for (policy, own) in state.folders(assignment)? {
                link_files(own.path(), &draft.path().join(folder_name(policy)))?;
            }
        }
    }
    if let Some(critic) = &state.critic {
        critic.weights()?.save(&draft.path().join(CRITIC_FILE))?;
        critic.save_optimizer(&draft.path().join(CRITIC_OPTIMIZER_FILE))?;
    }
    let files = seal(draft.path()).map_err(failure)?;

    move_into_place(draft.path(), &folder, &files).map_err(failure)?;
    for changed in [&parent, &run.0] {
        File::open(changed).and_then(|handle| handle.sync_all()).map_err(failure)?;
    }
    let earlier = state.policies.iter().map(|held| held.policy).filter(|policy| *policy != current);
    Ok(Checkpoint {
        policy: current,
        optimizer_step: state.optimizer_step,
        earlier: earlier.collect(),
        files,
        is_timed: false,
        stays_while_best: false,
    })
}

/// Syncs everything in `folder` to disk, and returns each file's digest.
fn seal(folder: &Path) -> io::Result<BTreeMap<String, Digest>> {
    let mut names = Vec::new();
    for entry in walkdir::WalkDir::new(folder) {
        let entry = entry?;
        File::open(entry.path())?.sync_all()?;
        let name = entry.path().strip_prefix(folder).ok().filter(|_| entry.file_type().is_file());
        names.extend(name.map(|name| name.to_string_lossy().into_owned()));
    }
    let digest = |name: String| Ok((name.clone(), Digest::of_file(&folder.join(name))?));
    reroll_model::parallel_map(names.into_iter(), digest).into_iter().collect()
}

/// An intact folder of the same name stays, since the log may name it and a trainer be reading it.
fn move_into_place(
    draft: &Path,
    folder: &Path,
    files: &BTreeMap<String, Digest>,
) -> io::Result<()> {
    match fs::rename(draft, folder) {
        Err(_) if folder.is_dir() && verify(folder, files).is_ok() => Ok(()),
        Err(_) if folder.is_dir() => {
            fs::remove_dir_all(folder).and_then(|()| fs::rename(draft, folder))
        }
        moved => moved,
    }
}

pub fn verify(folder: &Path, files: &BTreeMap<String, Digest>) -> Result<(), Failure> {
    let checks = reroll_model::parallel_map(files.iter(), |(name, logged)| {
        let path = folder.join(name);
        match Digest::of_file(&path) {
            Ok(digest) if digest == *logged => Ok(()),
            Ok(_) => {
                let problem = "is damaged: its content does not match its digest";
                let message = format!("checkpoint file {} {problem}", path.display());
                Err(Failure::new(FailureKind::CheckpointDamaged, message))
            }
            Err(error) => Err(unreadable(&path, &error)),
        }
    });
    checks.into_iter().collect()
}

/// Only a file that is not there counts as lost. One that cannot be read may be back in a moment.
fn unreadable(path: &Path, error: &io::Error) -> Failure {
    let is_lost = error.kind() == io::ErrorKind::NotFound;
    let kind = if is_lost { FailureKind::CheckpointDamaged } else { FailureKind::Transient };
    Failure::new(kind, format!("checkpoint file {} cannot be read: {error}", path.display()))
}

pub fn load(assignment: &Assignment, checkpoint: &Checkpoint) -> Result<State, Failure> {
    let folder = assignment.folder.checkpoint(checkpoint.policy);
    let engine = assignment.setup().engine(ModelRole::ActorTrain);
    let is_own = match engine {
        Some(engine) => {
            let shards = shards_name(assignment, engine) + "/";
            checkpoint.files.keys().any(|name| name.starts_with(&shards))
        }
        None => checkpoint.files.contains_key(OPTIMIZER_FILE),
    };
    if !is_own {
        let message =
            format!("the checkpoint {} is for another engine or other ranks", folder.display());
        return Err(Failure::new(FailureKind::CheckpointDamaged, message));
    }
    verify(&folder, &checkpoint.files)?;
    let (current, mut policies) = (checkpoint.policy, Vec::new());
    let actor = if let Some(engine) = engine {
        for &policy in checkpoint.earlier.iter().chain([&current]) {
            // The checkpoint may be deleted while these are still needed.
            let own = PolicyFolder::new(&assignment.folder)?;
            link_files(&folder.join(folder_name(policy)), own.path())?;
            policies.push(HeldPolicy::new(policy, None, Some(own)));
        }
        Model::Outside(Ranks::trained(assignment, engine, assignment.config().seed, Some(&folder))?)
    } else {
        let shape = PolicyShape::of(assignment)?;
        let load = |policy: Policy| {
            shape.load(&folder.join(file_name(policy, current)), policy.digest).map_err(damaged)
        };
        for &policy in &checkpoint.earlier {
            policies.push(HeldPolicy::new(policy, Some(load(policy)?), None));
        }
        let weights = load(current)?;
        let optimizer = AdamW::load(&folder.join(OPTIMIZER_FILE), &weights).map_err(damaged)?;
        policies.push(HeldPolicy::new(current, Some(weights.clone()), None));
        Model::BuiltIn(Role::trained(weights, optimizer))
    };
    let critic = assignment.inputs().critic.as_ref().map(|source| load_critic(source, &folder));
    Ok(State {
        policies,
        actor,
        optimizer_step: checkpoint.optimizer_step,
        critic: critic.transpose()?,
    })
}

/// The folder's files must have been verified.
fn load_critic(source: &ModelSource, folder: &Path) -> Result<Role, Failure> {
    source.verify(|name| name == "config.json")?;
    let architecture = Architecture::read_critic(&source.folder)?;
    let weights =
        Weights::load_verified(&folder.join(CRITIC_FILE), &architecture).map_err(damaged)?;
    let optimizer = AdamW::load(&folder.join(CRITIC_OPTIMIZER_FILE), &weights).map_err(damaged)?;
    Ok(Role::trained(weights, optimizer))
}

fn damaged(error: reroll_model::Error) -> Failure {
    match error {
        reroll_model::Error::Read { path, cause } => unreadable(&path, &cause),
        other => other.damage(FailureKind::CheckpointDamaged),
    }
}
