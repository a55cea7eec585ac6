//! The environment of reroll's own process, and of the programs that it starts.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::process::Command;
use std::sync::OnceLock;

use indexmap::IndexMap;
use serde_json::Value;

use crate::error::Problem;
use crate::node::{Node, join};
use crate::secrets::{self, MADE_UP_PREFIXES, SECRET_BYTES_MIN, SYSTEM_ENVS, is_secret_name};
use crate::{Config, Reward, Secrets};

/// Where W&B's client looks for its key.
pub const WANDB_KEY_VARIABLE: &str = "WANDB_API_KEY";
/// reroll's own logins. Whoever has the one to NATS can make any worker run any program.
const OWN_LOGINS: [&str; 4] = ["NATS_", "REROLL_NATS_URL", "REROLL_SERVER_KEY", WANDB_KEY_VARIABLE];

/// Variables that have no effect: the reason, and the prefixes of their names.
const IDLE: [(&str, &[&str]); 2] = [
    (ABSENT, &["NCCL_", "NVTE_", "RAY_", "SGLANG_", "USE_MODELSCOPE", "VLLM_"]),
    (
        "they are read before the file is; set them in the shell",
        &["GLIBC_TUNABLES", "GOMP_", "LD_", "MALLOC_", "OMP_"],
    ),
];
/// Replaces [`IDLE`] with an outside engine, whose processes start later and do read the rest.
const IDLE_WITH_ENGINES: [(&str, &[&str]); 1] = [(ABSENT, &["RAY_", "USE_MODELSCOPE"])];
const ABSENT: &str = "only absent engines and hubs read them";

/// Values by name. A value may hold `${oc.env:NAME}`.
pub type SystemEnvs = IndexMap<String, String>;

/// What [`Variables::export`] has done to this process.
struct Exported {
    secrets: Secrets,
    /// What each variable that a role has set would be without that role.
    shadowed: Vec<(String, Option<OsString>)>,
}

static EXPORTED: OnceLock<Exported> = OnceLock::new();

/// A secret from the file that this process was given, or else a variable of its environment.
pub fn variable(name: &str) -> Option<String> {
    let written = EXPORTED.get().and_then(|exported| exported.secrets.0.get(name).cloned());
    written.or_else(|| env::var(name).ok())
}

fn missing(name: &str) -> String {
    format!(
        "the environment variable {name} is not set here, and a run does not store its value: set \
         {name}, or start from the config file (`reroll run FILE`, `reroll serve SERVICE --config FILE`)"
    )
}

/// `written` with values for its references, from `secrets` or else from the environment.
fn resolve(written: &str, secrets: Option<&Secrets>) -> Result<String, String> {
    secrets::expand(written, |name| match (secrets.and_then(|it| it.0.get(name)), env::var(name)) {
        (Some(value), _) => Ok(value.clone()),
        (None, Ok(value)) if secrets::fits(written, &value) => Ok(value),
        (None, Ok(_)) => Err(format!(
            "the environment variable {name} has another value here than the run was launched \
             with: set it to that one, or start from the config file"
        )),
        (None, Err(_)) => Err(missing(name)),
    })
}

/// The `system_envs` of some of a config's roles, on top of the global ones.
pub struct Variables<'a> {
    config: &'a Config,
    /// If several roles set a variable, the first one wins.
    roles: Vec<(String, &'a SystemEnvs)>,
}

impl Config {
    /// The roles that take part in the run, in the order in which they win.
    fn roles_with_variables(&self) -> Vec<(String, &SystemEnvs)> {
        let fixed = [
            ("actor_train", &self.actor_train.system_envs, true),
            ("actor_infer", &self.actor_infer.system_envs, true),
            ("critic", &self.critic.system_envs, self.has_critic()),
            ("reference", &self.reference.system_envs, self.reference_model().is_some()),
            (
                "train_env_manager",
                &self.train_env_manager.system_envs,
                self.plan().environments().is_some(),
            ),
            ("agent", &self.agent.system_envs, self.has_agent()),
            ("val_env_manager", &self.val_env_manager.system_envs, self.validates_episodes()),
        ];
        let fixed = fixed.into_iter().filter(|&(.., is_used)| is_used);
        let rewards =
            self.rewards.iter().map(|(name, it)| (join("rewards", name), &it.system_envs));
        fixed.map(|(role, own, _)| (role.to_owned(), own)).chain(rewards).collect()
    }

    /// Each role's variables, and then the global ones under an empty name.
    pub fn all_system_envs(&self) -> impl Iterator<Item = (String, &SystemEnvs)> {
        self.roles_with_variables().into_iter().chain([(String::new(), &self.system_envs)])
    }

    /// The variables of a process that `serves` roles such as `actor_train` or `rewards.math`.
    pub fn variables(&self, serves: impl Fn(&str) -> bool) -> Variables<'_> {
        let mut roles = self.roles_with_variables();
        roles.retain(|(role, _)| serves(role));
        Variables { config: self, roles }
    }

    /// The variables that the config refers to.
    fn referenced_variables(&self) -> BTreeSet<String> {
        let mut names = secrets::workers_variables(&mut Node::from_json(&self.to_json()));
        names.extend(self.rewards.values().filter_map(|reward| reward.grader_token_env.clone()));
        names
    }

    /// A message that is safe to log. A user's program may put its secrets in an error.
    pub fn redact(&self, message: &str) -> String {
        let mut message = message.to_owned();
        let inherited = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let inherited = inherited.filter(|name| is_secret_name(name));
        for name in self.referenced_variables().into_iter().chain(inherited) {
            let is_secret =
                |value: &String| value.len() >= SECRET_BYTES_MIN && !value.starts_with('/');
            if let Some(value) = variable(&name).filter(is_secret) {
                message = message.replace(&value, &secrets::reference(&name));
            }
        }
        message
    }

    /// Reports variables whose name or value the operating system cannot hold.
    pub(crate) fn unfit_variables(&self, secrets: &Secrets, tree: &Node) -> Vec<Problem> {
        let has_nul = |value: &String| {
            let written = secrets::lone_reference(value).and_then(|name| secrets.0.get(name));
            written.unwrap_or(value).contains('\0')
        };
        let is_unfit = |(name, value): (&String, _)| {
            name.is_empty() || name.contains(['=', '\0']) || has_nul(value)
        };
        let problem = |(role, _): (String, _)| {
            let key = join(&role, SYSTEM_ENVS);
            let message = "a variable needs a name without `=`, and can hold no NUL";
            Problem::new(tree.place_of(&key), &key, message)
        };
        self.all_system_envs().filter(|(_, own)| own.iter().any(is_unfit)).map(problem).collect()
    }

    pub(crate) fn idle_variable_notices(&self) -> Vec<String> {
        let written = self.variables(|_| true).written();
        let notice = |(reason, beginnings): (&str, &[&str])| {
            let is_idle = |name: &&&str| beginnings.iter().any(|it| name.starts_with(it));
            let keys =
                Vec::from_iter(written.keys().filter(is_idle).map(|it| join(SYSTEM_ENVS, it)));
            (!keys.is_empty()).then(|| format!("no effect ({reason}): {}", keys.join(", ")))
        };
        let idle = if self.names_an_engine() { &IDLE_WITH_ENGINES[..] } else { &IDLE };
        idle.iter().copied().filter_map(notice).collect()
    }
}

impl Reward {
    /// The environment variable that holds the judge's key.
    pub fn judge_key_variable(&self) -> Option<&str> {
        secrets::lone_reference(self.judge_api_key.as_deref()?)
    }
}

impl<'a> Variables<'a> {
    /// Each variable as the config has it, with its references.
    pub fn written(&self) -> IndexMap<&'a str, &'a str> {
        let roles = self.roles.iter().rev().map(|(_, own)| *own);
        let all = [&self.config.system_envs].into_iter().chain(roles).flatten();
        all.map(|(name, value)| (name.as_str(), value.as_str())).collect()
    }

    /// A notice for each variable on which roles that share one process disagree.
    pub fn conflicts(&self) -> Vec<String> {
        // The process of a grader, an environment or an agent gets its own variables.
        let has_a_process = |role: &str| {
            role.starts_with("rewards.") || role.ends_with("_manager") || role == "agent"
        };
        let notice = |(name, value): (&str, &str)| {
            let (winner, _) = self.roles.iter().find(|(_, own)| own.contains_key(name))?;
            let overruled = self.roles.iter().filter(|(role, own)| {
                let wanted = own.get(name).or(self.config.system_envs.get(name));
                wanted.is_some_and(|wanted| wanted != value) && !has_a_process(role)
            });
            let overruled = Vec::from_iter(overruled.map(|(role, _)| role.as_str())).join(", ");
            (!overruled.is_empty()).then(|| {
                format!("{winner}.{SYSTEM_ENVS}.{name} also holds for {overruled}, since one process has one environment")
            })
        };
        self.written().into_iter().filter_map(notice).collect()
    }

    /// Puts the variables into this process's environment, and keeps `secrets` for the references
    /// to them. The error names a variable that neither the shell nor `secrets` has; all the others
    /// are set even so.
    ///
    /// # Safety
    /// The process must not have another thread.
    pub unsafe fn export(&self, mut secrets: Secrets) -> Result<(), String> {
        let of_shell = |name: &str| env::var(name).map_err(|_| missing(name));
        secrets.0.retain(|_, value| secrets::expand(value, of_shell).map(|it| *value = it).is_ok());
        // The file may have been edited since the launch, or overridden in it.
        for written in self.config.all_system_envs().flat_map(|(_, own)| own.values()) {
            let name = secrets::lone_reference(written);
            secrets.0.retain(|own, value| Some(&**own) != name || secrets::fits(written, value));
        }
        let (mut shadowed, mut values) = (Vec::new(), Vec::new());
        for (name, written) in self.written() {
            let global = self.config.system_envs.get(name);
            if global.is_none_or(|global| global != written) {
                let global = global.and_then(|it| resolve(it, Some(&secrets)).ok());
                shadowed.push((name.to_owned(), global.map(Into::into).or(env::var_os(name))));
            }
            values.push((name, resolve(written, Some(&secrets))));
        }
        EXPORTED.get_or_init(|| Exported { secrets, shadowed });
        let mut outcome = Ok(());
        for (name, value) in values {
            // SAFETY: no other thread can be reading the environment, as the caller promises.
            outcome = outcome.and(value.map(|value| unsafe { env::set_var(name, value) }));
        }
        outcome
    }

    /// The value that the roles see for a variable.
    pub fn get(&self, name: &str) -> Result<String, String> {
        match self.written().get(name) {
            Some(written) => resolve(written, EXPORTED.get().map(|exported| &exported.secrets)),
            None => variable(name).ok_or_else(|| missing(name)),
        }
    }

    /// The roles' own variables, with their values.
    pub fn resolved(&self) -> Result<Vec<(&'a str, String)>, String> {
        self.written().into_keys().map(|name| Ok((name, self.get(name)?))).collect()
    }

    /// `settings` with the values of the variables that it refers to.
    pub fn expand(&self, settings: impl Into<Value>) -> Result<Value, String> {
        Ok(match settings.into() {
            Value::String(text) => secrets::expand(&text, |name| self.get(name))?.into(),
            Value::Array(items) => {
                items.into_iter().map(|it| self.expand(it)).collect::<Result<_, _>>()?
            }
            Value::Object(entries) => {
                let entry = |(name, value)| Ok::<(String, _), String>((name, self.expand(value)?));
                Value::Object(entries.into_iter().map(entry).collect::<Result<_, _>>()?)
            }
            other => other,
        })
    }

    /// The command that `words` spell, which may hold references. It gets the roles' variables,
    /// and neither reroll's logins nor what the config has for other roles.
    pub fn command(&self, words: &[String]) -> Result<Command, String> {
        let expanded = words.iter().map(|word| secrets::expand(word, |name| self.get(name)));
        let words = expanded.collect::<Result<Vec<_>, _>>()?;
        let (program, arguments) = words.split_first().ok_or("the command is empty")?;
        let mut command = Command::new(program);
        command.args(arguments);
        withhold_logins(&mut command);
        let keys = self.config.rewards.values().flat_map(|reward| {
            reward.judge_key_variable().into_iter().chain(reward.grader_token_env.as_deref())
        });
        let named = self.config.referenced_variables();
        for name in named.iter().map(String::as_str).filter(|it| is_secret_name(it)).chain(keys) {
            command.env_remove(name);
        }
        command.envs(self.resolved()?);
        Ok(command)
    }
}

/// Hides reroll's own logins, and the variables of this process's roles, from a child process.
pub fn withhold_logins(command: &mut Command) {
    for (name, value) in EXPORTED.get().iter().flat_map(|exported| &exported.shadowed) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if OWN_LOGINS.iter().chain(&MADE_UP_PREFIXES).any(|prefix| name.starts_with(prefix)) {
            command.env_remove(name);
        }
    }
}
