//! Gives this process the `system_envs` of the roles that it serves.

use crate::{args::WorkerKind, terminal::notice};
use reroll_config::SystemEnvs;

/// `domain` narrows a reward worker to one entry of `rewards`.
///
/// # Safety
/// The process must not have started a thread yet.
pub unsafe fn export(system_envs: &SystemEnvs, kinds: &[WorkerKind], domain: Option<&str>) {
    let exports = system_envs.exports(|role| match role.strip_prefix("rewards.") {
        Some(own) => kinds.contains(&WorkerKind::Reward) && domain.is_none_or(|only| only == own),
        None if role == "actor_infer" => kinds.contains(&WorkerKind::Rollout),
        None if role.ends_with("_env_manager") => kinds.contains(&WorkerKind::Environment),
        None => kinds.contains(&WorkerKind::Trainer),
    });
    exports.notices.into_iter().for_each(notice);
    let names = Vec::from_iter(exports.variables.keys().cloned()).join("=");
    let forwarded = (reroll_engines::FORWARDED_VARIABLE.to_owned(), names);
    for (name, value) in exports.variables.into_iter().chain([forwarded]) {
        // SAFETY: no other thread can be reading the environment, as the caller promises.
        unsafe { std::env::set_var(name, value) };
    }
}
