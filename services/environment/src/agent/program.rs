//! The logged agent: a command that is started for each episode, or a Python file that is forked.

use super::gate::{Address, Gate};
use crate::environment::Fault;
use crate::program::child::{self, SharedProcess, broken};
use reroll_config::{AGENT_PROGRAM, Config, Variables};
use reroll_protocol::{Failure, Job};
use reroll_sandbox::Process;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io, sync::Arc, time::Duration};
use tempfile::TempDir;

pub struct Program {
    words: Vec<String>,
    config: Box<Config>,
    /// Present with `agent.file`.
    adapter: Option<SharedProcess>,
    /// Holds the logged files.
    _folder: TempDir,
}

pub fn variables(config: &Config) -> Variables<'_> {
    config.variables(|role| role == "agent")
}

impl Program {
    pub fn open(job: &Job<'_>) -> Result<Self, Failure> {
        let (config, folder) = (job.assignment.config(), child::temporary_folder()?);
        let agent = &config.agent;
        let mut words = agent.command.clone();
        if let Some(((_, named), stored)) =
            agent.stored_file().zip(job.assignment.inputs().graders.get(AGENT_PROGRAM))
        {
            let logged = stored.unpack(job.blobs, folder.path())?;
            // A worker on another machine has only the logged files.
            let _ = link_neighbours(stored.path.parent().unwrap_or(&stored.path), folder.path());
            match words.iter_mut().find(|word| *word == named).filter(|_| agent.file.is_none()) {
                Some(word) => *word = logged,
                None => words = [child::adapter(&agent.command, "run"), vec![logged]].concat(),
            }
        }
        let adapter = agent.file.as_ref().map(|_| SharedProcess::default());
        Ok(Self { words, config: Box::new(config.clone()), adapter, _folder: folder })
    }

    /// Imports the file, or looks for the command's program.
    pub fn prepare(&self, gate: &Gate, is_cancelled: &dyn Fn() -> bool) -> Result<(), Fault> {
        if let Some(shared) = &self.adapter {
            return self.imported(shared, gate, is_cancelled).map(drop);
        }
        let command = self.command(&gate.closed_address())?;
        let program = Path::new(command.get_program());
        let folders = variable(&command, "PATH");
        let is_found = match program.components().count() {
            1 => env::split_paths(&folders).any(|folder| folder.join(program).is_file()),
            _ => program.is_file(),
        };
        is_found
            .then_some(())
            .ok_or_else(|| broken(format!("there is no program `{}`", program.display())))
    }

    /// Runs one episode to its end, and returns its result.
    pub fn run(
        &self,
        (gate, address): (&Gate, &Address),
        row: &Value,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Value, Fault> {
        let Some(shared) = &self.adapter else {
            let line =
                super::command::run(self.command(address)?, format!("{row}\n"), is_cancelled)?;
            return Ok(serde_json::from_str(&line).unwrap_or_else(|_| as_python_prints(line)));
        };
        let process = self.imported(shared, gate, is_cancelled)?;
        let request = |call: &str| json!({"call": call, "episode": address.api_key, "attempt": 0, "timeout_s": 1});
        let mut run = request("run");
        (run["row"], run["variables"]) = (row.clone(), json!(BTreeMap::from(address.variables())));
        // The cohort keeps the time, since it knows how long the episode waits for the model.
        let reply = process.call(run, Duration::MAX, is_cancelled);
        process.tell(request("kill"));
        Ok(child::answer(reply, "")?["result"].take())
    }

    fn imported(
        &self,
        shared: &SharedProcess,
        gate: &Gate,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Arc<Process>, Fault> {
        shared.get(|| child::start(self.command(&gate.closed_address())?, true, is_cancelled))
    }

    fn command(&self, address: &Address) -> Result<Command, Fault> {
        let mut command = child::command(&variables(&self.config), &self.words)?;
        command.envs(address.variables());
        // The Agents SDK would otherwise send every episode to OpenAI's servers.
        command.env("OPENAI_AGENTS_DISABLE_TRACING", "1");
        let direct = ["no_proxy", "NO_PROXY"].map(|name| variable(&command, name));
        let mut direct =
            Vec::from_iter(direct.iter().map(String::as_str).filter(|it| !it.is_empty()));
        if !direct.contains(&"*") {
            direct.push("127.0.0.1");
            command.env("no_proxy", direct.join(",")).env("NO_PROXY", direct.join(","));
        }
        Ok(command)
    }
}

/// What the `command` will find in a variable.
fn variable(command: &Command, name: &str) -> String {
    match command.get_envs().find(|(own, _)| *own == name) {
        Some((_, value)) => value.unwrap_or_default().to_string_lossy().into_owned(),
        None => env::var(name).unwrap_or_default(),
    }
}

/// A last line that is not JSON. `print(answer == gold)` is the likeliest way to write one.
fn as_python_prints(line: String) -> Value {
    match line.as_str() {
        "True" => true.into(),
        "False" => false.into(),
        _ => line.into(),
    }
}

/// Lets the logged copy find what lies beside the original, such as a prompt or `node_modules`.
fn link_neighbours(original: &Path, copy: &Path) -> io::Result<()> {
    for entry in fs::read_dir(original)?.flatten().filter(|it| it.file_name() != "__pycache__") {
        let place = copy.join(entry.file_name());
        if place.is_dir() {
            link_neighbours(&entry.path(), &place)?;
        } else if !place.exists() {
            std::os::unix::fs::symlink(entry.path(), place)?;
        }
    }
    Ok(())
}
