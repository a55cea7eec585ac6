//! The trainer's state as a folder of safetensors files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use reroll_model::{AdamW, Architecture, Durability, PolicyShape, Role, Weights};
use reroll_protocol::{Assignment, Checkpoint, Digest, Failure, FailureKind};
use reroll_protocol::{ModelSource, Policy, RunFolder};

use crate::critic::CriticState;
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

/// Durable when it returns. The folder appears whole or not at all.
pub fn save(state: &State, run: &RunFolder) -> Result<Checkpoint, Failure> {
    let current = state.policy();
    let (parent, folder) = (run.checkpoints(), run.checkpoint(current));
    let failure = |error: io::Error| {
        Failure::fatal(format!("cannot save the checkpoint {}: {error}", folder.display()))
    };
    fs::create_dir_all(&parent).map_err(failure)?;
    let draft = tempfile::Builder::new().prefix(".tmp").tempdir_in(&parent).map_err(failure)?;

    let mut names = vec![OPTIMIZER_FILE.to_owned()];
    state.actor.save_optimizer(&draft.path().join(OPTIMIZER_FILE), Durability::Synced)?;
    for (policy, weights) in &state.policies {
        let name = file_name(*policy, current);
        weights.save(&draft.path().join(&name), Durability::Synced)?;
        names.push(name);
    }
    if let Some(critic) = &state.critic {
        critic.role.weights()?.save(&draft.path().join(CRITIC_FILE), Durability::Synced)?;
        critic
            .role
            .save_optimizer(&draft.path().join(CRITIC_OPTIMIZER_FILE), Durability::Synced)?;
        names.extend([CRITIC_FILE, CRITIC_OPTIMIZER_FILE].map(String::from));
    }
    let digests = reroll_model::parallel_map(names.into_iter(), |name| {
        Digest::of_file(&draft.path().join(&name)).map(|digest| (name, digest))
    });
    let files = digests.into_iter().collect::<io::Result<_>>().map_err(failure)?;

    move_into_place(draft.path(), &folder, &files).map_err(failure)?;
    for changed in [&parent, &run.0] {
        File::open(changed).and_then(|handle| handle.sync_all()).map_err(failure)?;
    }
    let earlier =
        state.policies.iter().map(|(policy, _)| *policy).filter(|policy| *policy != current);
    Ok(Checkpoint {
        policy: current,
        optimizer_step: state.optimizer_step,
        earlier: earlier.collect(),
        files,
    })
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

fn verify(folder: &Path, files: &BTreeMap<String, Digest>) -> Result<(), Failure> {
    let checks = reroll_model::parallel_map(files.iter(), |(name, logged)| {
        let path = folder.join(name);
        let problem = match Digest::of_file(&path) {
            Ok(digest) if digest == *logged => return Ok(()),
            Ok(_) => "is damaged: its content does not match its digest".to_owned(),
            Err(error) => format!("cannot be read: {error}"),
        };
        let message = format!("checkpoint file {} {problem}", path.display());
        Err(Failure::new(FailureKind::CheckpointDamaged, message))
    });
    checks.into_iter().collect()
}

pub fn load(assignment: &Assignment, checkpoint: &Checkpoint) -> Result<State, Failure> {
    let shape = PolicyShape::of(assignment)?;
    let folder = assignment.folder.checkpoint(checkpoint.policy);
    verify(&folder, &checkpoint.files)?;
    let mut policies = Vec::new();
    for &policy in checkpoint.earlier.iter().chain([&checkpoint.policy]) {
        let path = folder.join(file_name(policy, checkpoint.policy));
        policies.push((policy, shape.load(&path, policy.digest).map_err(damaged)?));
    }
    let optimizer = AdamW::load(&folder.join(OPTIMIZER_FILE), &policies[0].1).map_err(damaged)?;
    let critic = assignment.inputs().critic.as_ref().map(|source| load_critic(source, &folder));
    Ok(State::new(policies, optimizer, checkpoint.optimizer_step, critic.transpose()?))
}

/// The folder's files must have been verified.
fn load_critic(source: &ModelSource, folder: &Path) -> Result<CriticState, Failure> {
    source.verify(|name| name == "config.json")?;
    let architecture = Architecture::read_critic(&source.folder)?;
    let weights =
        Weights::load_verified(&folder.join(CRITIC_FILE), &architecture).map_err(damaged)?;
    let optimizer = AdamW::load(&folder.join(CRITIC_OPTIMIZER_FILE), &weights).map_err(damaged)?;
    Ok(CriticState { role: Role::trained(weights, optimizer) })
}

fn damaged(error: reroll_model::Error) -> Failure {
    error.damage(FailureKind::CheckpointDamaged)
}
