//! The variables of `system_envs`. Any of them may be a secret, so they are no part of a
//! [`Config`], and no message shows a value.

use std::fmt;

use indexmap::{IndexMap, IndexSet};

use crate::error::Problem;
use crate::node::{Node, join};
use crate::{Config, Tracker};

const KEY: &str = "system_envs";
pub(crate) const TRACKER_SECRET: &str = "tracker_kwargs.api_key";

/// Why some variables change nothing, and how their names begin.
const IDLE: [(&str, &[&str]); 2] = [
    (ABSENT, &["NCCL_", "NVTE_", "RAY_", "SGLANG_", "USE_MODELSCOPE", "VLLM_"]),
    (
        "they are read before the file is; set them in the shell",
        &["GLIBC_TUNABLES", "GOMP_", "LD_", "MALLOC_", "OMP_"],
    ),
];
/// The same with an outside engine, whose processes start later and read all the others.
const IDLE_WITH_ENGINES: [(&str, &[&str]); 1] = [(ABSENT, &["RAY_", "USE_MODELSCOPE"])];
const ABSENT: &str = "only absent engines and hubs read them";

type Variables = IndexMap<String, String>;

/// A file's global variables, and those of each role that takes part in its run.
#[derive(Clone, Default)]
pub struct SystemEnvs {
    global: Variables,
    /// By the role's dotted key, in the order in which roles win.
    roles: IndexMap<String, Variables>,
}

/// What one process exports.
pub struct Exports {
    /// Values by name.
    pub variables: IndexMap<String, String>,
    /// One for each variable on which the process's roles disagree.
    pub notices: Vec<String>,
}

impl SystemEnvs {
    /// Also gives what an environment cannot hold.
    pub(crate) fn read(config: &Config, tree: &Node) -> (Self, Vec<Problem>) {
        let mut problems = Vec::new();
        let mut read = |role: &str| {
            let (key, mut variables) = (join(role, KEY), Variables::new());
            for (name, node) in tree.get(&key).into_iter().flat_map(Node::entries) {
                let Some(value) = node.text() else { continue };
                if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                    let message = "a variable needs a name without `=`, and can hold no NUL";
                    problems.push(Problem::new(&node.place, &key, message));
                }
                variables.insert(name.to_owned(), value.to_owned());
            }
            variables
        };
        let models = [
            ("actor_train", true),
            ("actor_infer", true),
            ("critic", config.has_critic()),
            ("reference", config.reference_model().is_some()),
            ("train_env_manager", config.is_agentic()),
            ("val_env_manager", config.validates_episodes()),
        ];
        let models = models.into_iter().filter(|&(_, used)| used).map(|(role, _)| role.to_owned());
        let roles = models.chain(config.rewards.keys().map(|domain| join("rewards", domain)));
        let roles = roles.map(|role| (role.clone(), read(&role))).collect();
        let mut global = read("");
        if config.track_with == Tracker::Wandb
            && let Some(node) = tree.get(TRACKER_SECRET)
            && let Some(secret) = node.text().filter(|secret| !secret.is_empty())
        {
            if secret.contains('\0') {
                problems.push(Problem::new(&node.place, TRACKER_SECRET, "can hold no NUL"));
            }
            global.insert("WANDB_API_KEY".to_owned(), secret.to_owned());
        }
        (Self { global, roles }, problems)
    }

    fn names(&self) -> IndexSet<&str> {
        let maps = [&self.global].into_iter().chain(self.roles.values());
        maps.flat_map(Variables::keys).map(String::as_str).collect()
    }

    pub(crate) fn idle_notices(&self, config: &Config) -> Vec<String> {
        let notice = |(reason, beginnings): (&str, &[&str])| {
            let mut names = self.names();
            names.retain(|name| beginnings.iter().any(|beginning| name.starts_with(beginning)));
            let keys: Vec<_> = names.iter().map(|name| join(KEY, name)).collect();
            (!keys.is_empty()).then(|| format!("no effect ({reason}): {}", keys.join(", ")))
        };
        let idle = if config.names_an_engine() { &IDLE_WITH_ENGINES[..] } else { &IDLE };
        idle.iter().copied().filter_map(notice).collect()
    }

    /// The variables of a process that `serves` some roles, such as `actor_train` or
    /// `rewards.math`. A role's value wins over the global one, and over those of later roles.
    pub fn exports(&self, serves: impl Fn(&str) -> bool) -> Exports {
        let roles: Vec<_> = self.roles.iter().filter(|(role, _)| serves(role)).collect();
        let mut exports = Exports { variables: self.global.clone(), notices: Vec::new() };
        for name in self.names() {
            let Some((winner, own)) = roles.iter().find(|(_, own)| own.contains_key(name)) else {
                continue;
            };
            let value = &own[name];
            let overruled = roles.iter().filter(|(_, own)| {
                own.get(name).or(self.global.get(name)).is_some_and(|wanted| wanted != value)
            });
            let overruled: Vec<_> = overruled.map(|(role, _)| role.as_str()).collect();
            if !overruled.is_empty() {
                exports.notices.push(format!(
                    "{winner}.{KEY}.{name} also holds for {}, since one process has one environment",
                    overruled.join(", ")
                ));
            }
            exports.variables.insert(name.to_owned(), value.clone());
        }
        exports
    }
}

impl fmt::Debug for SystemEnvs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.names()).finish()
    }
}
