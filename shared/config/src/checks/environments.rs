//! The rules for the entries of `custom_envs` that are played. The others may name anything, as
//! ROLL's files list many that they do not use.

use std::ops::RangeInclusive;

use indexmap::IndexMap;

use super::rules::{Rules, is_domain_name};
use super::{Condition, idle_under};
use crate::error::suggestion;
use crate::node::join;
use crate::types::*;
use crate::{fill_template, keys};

const PYTHON_TOOL: &str = "python_code";

impl Rules<'_> {
    pub(super) fn environments(&mut self) {
        let trained = self.config.train_episodes().tags();
        for (tag, env) in self.config.played_envs() {
            let entry = join("custom_envs", tag);
            if !is_domain_name(tag) {
                let hint = "use 1 to 64 letters, digits, `_` and `-`";
                self.refuse(&entry, &[], "is not a valid name for a tag", hint);
                continue;
            }
            self.kind(&entry, env);
            self.manager(&entry, env, trained.contains(&tag.as_str()));
            self.tools(&entry, env);
        }
    }

    fn kind(&mut self, entry: &str, env: &CustomEnv) {
        let (args, key) = (join(entry, "env_config"), |name| join(entry, name));
        let mut problems = match env.kind() {
            Some(EnvKind::FrozenLake) => keys::check_map::<FrozenLakeArgs>(self.tree, &args),
            Some(EnvKind::Sokoban) => keys::check_map::<SokobanArgs>(self.tree, &args),
            Some(EnvKind::Math) => keys::check_map::<MathEnvArgs>(self.tree, &args),
            _ => Vec::new(),
        };
        if !problems.is_empty() {
            return self.broken.append(&mut problems);
        }
        match env.kind() {
            Some(EnvKind::FrozenLake) => self.game(&args, &env.args(), (0..=5, 0..=3)),
            Some(EnvKind::Sokoban) => {
                self.game(&args, &env.args(), (0..=6, 1..=4));
                if env.args::<SokobanArgs>().dim_room.len() != 2 {
                    self.refuse(&join(&args, "dim_room"), &[], "needs two numbers", "as in [6, 6]");
                }
            }
            Some(EnvKind::Math) if env.args::<MathEnvArgs>().dataset_name.is_empty() => {
                self.refuse(&join(&args, "dataset_name"), &[], "is required", "name a data file");
            }
            Some(EnvKind::Python) if env.env_file.is_none() => {
                self.refuse(&key("env_file"), &[], "is required", "name the file with the class");
            }
            Some(EnvKind::Command) if env.env_file.is_none() && env.env_command.is_empty() => {
                let hint = "list the program and its arguments";
                self.refuse(&key("env_command"), &[], "is required", hint);
            }
            Some(_) => {}
            None => {
                let names = EnvKind::NAMES.map(|(name, _)| name);
                let hint = suggestion(&env.env_type, names)
                    .unwrap_or_else(|| format!("use a GEM id, or one of {}", names.join(", ")));
                let message = match env.env_type.as_str() {
                    "" => "is required".to_owned(),
                    name => format!("the environment `{name:.80}` is not built"),
                };
                self.refuse(&key("env_type"), &[], message, hint);
            }
        }
    }

    fn game(
        &mut self,
        args: &str,
        game: &GameArgs,
        (codes, actions): (RangeInclusive<usize>, RangeInclusive<usize>),
    ) {
        if let Err(error) = regex::Regex::new(&game.action_pattern) {
            let cause = error.to_string().lines().last().unwrap_or_default().to_owned();
            let hint = "look-around and back-references are not supported";
            self.refuse(&join(args, "action_pattern"), &[], cause, hint);
        }
        let mut numbered = |name, map: &IndexMap<String, String>, range: RangeInclusive<usize>| {
            if !map.keys().all(|key| key.parse().is_ok_and(|number| range.contains(&number))) {
                let hint = format!("its keys go from {} to {}", range.start(), range.end());
                self.refuse(&join(args, name), &[], "has a key that the game lacks", hint);
            }
        };
        numbered("grid_lookup", &game.grid_lookup, codes);
        numbered("action_lookup", &game.action_lookup, actions);
    }

    fn manager(&mut self, entry: &str, env: &CustomEnv, is_trained_on: bool) {
        let class = |path: &str| format!("{:.80}", path.rsplit('.').next().unwrap_or_default());
        if let Some(runner) = &env.agent_runner_cls {
            let message = format!("the agent runner `{}` is not built", class(runner));
            self.refuse(&join(entry, "agent_runner_cls"), &[], message, "set it to null");
        }
        let key = join(entry, "env_manager_cls");
        let Some(manager) = env.manager() else {
            let message = format!("the manager `{}` is not built", class(&env.env_manager_cls));
            return self.refuse(&key, &[], message, "use traj, step or step_concat");
        };
        if is_trained_on && !self.config.pairs_with(manager) {
            let estimator = self.config.get("adv_estimator");
            let message = format!("adv_estimator {estimator} cannot train on this manager's rows");
            let hint = "gigpo and step_reinforce need step or step_concat, and the others traj";
            self.refuse(&key, &["adv_estimator"], message, hint);
        }
        let names = manager.placeholders();
        if let Err(flaw) =
            fill_template(env.template(), |name| names.contains(&name).then(String::new))
        {
            let hint = format!("this manager has {}", names.join(", "));
            self.refuse(&join(entry, "agent_template"), &[], flaw, hint);
        }
    }

    fn tools(&mut self, entry: &str, env: &CustomEnv) {
        for (index, tool) in env.tool_wrapper.tool_configs.iter().enumerate() {
            let key = |name| format!("{entry}.tool_wrapper.tool_configs.{index}.{name}");
            if tool.tool_id == PYTHON_TOOL {
                self.broken.extend(keys::check_map::<PythonToolArgs>(self.tree, &key("tool_args")));
            } else {
                let message = format!("the tool `{:.80}` is not built", tool.tool_id);
                self.refuse(&key("tool_id"), &[], message, format!("only `{PYTHON_TOOL}` is"));
            }
        }
    }
}

/// The keys of played entries that their type or manager does not read.
pub(super) fn idle_keys(config: &Config) -> Vec<(String, &'static str)> {
    let mut idle = Vec::new();
    for (tag, env) in config.played_envs() {
        let is = |kinds: &[EnvKind]| env.kind().is_some_and(|kind| kinds.contains(&kind));
        let is_program = env.kind().is_some_and(EnvKind::is_program);
        let is_own = is(&[EnvKind::Python, EnvKind::Command]);
        let is_trajectory = env.manager() == Some(Manager::Trajectory);
        let has_tools = !env.tool_wrapper.tool_configs.is_empty();
        let conditions: [Condition; 5] = [
            (&["env_file"], !is_own, "only `python` and `command` read it"),
            (&["env_class"], !is(&[EnvKind::Python]), "only `python` reads it"),
            (&["env_command", "call_timeout"], !is_program, "the environment is built in"),
            (&["history_length"], is_trajectory, "a trajectory holds all its turns"),
            (&["tool_wrapper.wrapper_args"], !has_tools, "there are no `tool_configs`"),
        ];
        idle.extend(idle_under(&join("custom_envs", tag), &conditions));
    }
    idle
}
