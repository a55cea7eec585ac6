//! Gives this process the `system_envs` of the roles that it serves.

use crate::{WorkerKind, notice};
use reroll_config::{Config, Secrets};
use reroll_protocol::{Failure, Setup};

/// The variables that the built-in engine reads from its own process begin with these.
const ENGINES_PREFIXES: [&str; 2] = ["REROLL_DEVICE", "CUDA_VISIBLE_DEVICES"];

/// `domain` narrows a reward worker to one entry of `rewards`.
fn serves(kinds: &[WorkerKind], domain: Option<&str>, role: &str) -> bool {
    match role.strip_prefix("rewards.") {
        Some(own) => kinds.contains(&WorkerKind::Reward) && domain.is_none_or(|only| only == own),
        None if role == "actor_infer" => kinds.contains(&WorkerKind::Rollout),
        None if role.ends_with("_env_manager") || role == "agent" => {
            kinds.contains(&WorkerKind::Environment)
        }
        None => kinds.contains(&WorkerKind::Trainer),
    }
}

/// # Safety
/// The process must not have another thread.
pub unsafe fn export(
    (config, secrets): (&Config, Secrets),
    kinds: &[WorkerKind],
    domain: Option<&str>,
) -> Result<(), Failure> {
    let variables = config.variables(|role| serves(kinds, domain, role));
    variables.conflicts().into_iter().for_each(notice);
    // SAFETY: as the caller promises.
    unsafe { variables.export(secrets) }.map_err(Failure::invalid)
}

/// As [`export`], for a run that is given by its folder. What its log does not store comes from the
/// file that it was launched from, if that is still there, and otherwise from the shell.
///
/// # Safety
/// The process must not have another thread.
pub unsafe fn export_logged(setup: &Setup, kinds: &[WorkerKind]) -> Result<(), Failure> {
    let Setup { config, inputs } = setup;
    let file = inputs.config_file.as_ref().filter(|path| path.is_file());
    let secrets = file.and_then(|path| reroll_config::read_secrets(path).ok());
    // SAFETY: as the caller promises.
    unsafe { export((config, secrets.unwrap_or_default()), kinds, None)? };

    let graders = config.domain_quotas().into_iter().map(|(domain, _)| format!("rewards.{domain}"));
    let graders = graders.chain(config.plan().agent().map(|_| "agent".to_owned()));
    let graders = graders.map(|role| (role.clone(), role));
    let played = config.played_envs().map(|(tag, _)| format!("custom_envs.{tag}"));
    for (key, role) in graders.chain(played.map(|key| (key, "train_env_manager".to_owned()))) {
        if serves(kinds, None, &role) {
            let settings = config.variables(|own| own == role).expand(config.get(&key));
            settings.map_err(|cause| Failure::invalid(format!("{key}: {cause}")))?;
        }
    }
    Ok(())
}

/// Refuses a task whose run tells the built-in engine something that this worker was not started
/// with. A value of the worker's own stands, since these describe its machine.
pub fn check_inherited(config: &Config, kind: WorkerKind) -> Result<(), Failure> {
    let written = config.variables(|role| serves(&[kind], None, role)).written();
    let is_read = |name: &&str| ENGINES_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    match written.into_keys().filter(is_read).find(|name| std::env::var_os(name).is_none()) {
        Some(name) => Err(Failure::invalid(format!(
            "the run's system_envs set {name}, which this worker was started without: set it, or start the worker with `--config FILE`"
        ))),
        None => Ok(()),
    }
}
