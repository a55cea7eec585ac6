//! Starts the user's environments and agents.

use crate::environment::Fault;
use reroll_config::Variables;
use reroll_protocol::Failure;
use reroll_sandbox::{Process, Unanswered};
use serde_json::{Value, json};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tempfile::TempDir;

const ADAPTER: &str = include_str!("adapter.py");
/// Long, because importing the user's file may load a model.
const IMPORT_TIMEOUT: Duration = Duration::from_secs(600);

/// A process that many episodes use, and that is started again once it has ended.
#[derive(Default)]
pub struct SharedProcess(Mutex<Option<Arc<Process>>>);

impl SharedProcess {
    pub fn get(
        &self,
        start: impl FnOnce() -> Result<Arc<Process>, Fault>,
    ) -> Result<Arc<Process>, Fault> {
        let mut shared = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let running = shared.take().filter(|process| !process.has_ended());
        Ok(shared.insert(running.map_or_else(start, Ok)?).clone())
    }
}

/// For the logged files.
pub fn temporary_folder() -> Result<TempDir, Failure> {
    reroll_sandbox::temporary_folder()
        .map_err(|error| Failure::transient(format!("cannot make a temporary folder: {error}")))
}

/// The words that make `adapter.py` serve `name`. The user's file may follow them.
pub fn adapter(interpreter: &[String], name: &str) -> Vec<String> {
    let usual = interpreter.is_empty().then_some("python3");
    let words =
        interpreter.iter().map(String::as_str).chain(usual).chain(["-B", "-c", ADAPTER, name]);
    words.map(String::from).collect()
}

pub fn command(variables: &Variables<'_>, words: &[String]) -> Result<Command, Fault> {
    let mut command = variables.command(words).map_err(broken)?;
    // Sets of strings would otherwise iterate differently in every process.
    command.env("PYTHONHASHSEED", "0");
    Ok(command)
}

/// Of the adapter, it also waits for the imports.
pub fn start(
    command: Command,
    is_adapter: bool,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<Arc<Process>, Fault> {
    let process = Process::spawn(command).map_err(|why| broken(why.to_string()))?;
    if is_adapter {
        let hello = process.call(json!({"call": "hello"}), IMPORT_TIMEOUT, is_cancelled);
        answer(hello, "importing it takes too long")?;
    }
    Ok(Arc::new(process))
}

pub fn broken(cause: impl Into<String>) -> Fault {
    Fault::Broken(cause.into())
}

/// The reply, unless there is none or it reports an error.
pub fn answer(reply: Result<Value, Unanswered>, if_late: &str) -> Result<Value, Fault> {
    let reply = reply.map_err(|why| match why {
        Unanswered::Ended(cause) => broken(cause),
        Unanswered::TimedOut(_) => broken(if_late),
        Unanswered::Cancelled => Fault::Cancelled,
    })?;
    match &reply["error"] {
        Value::Null => Ok(reply),
        Value::String(error) => Err(broken(error)),
        other => Err(broken(other.to_string())),
    }
}
