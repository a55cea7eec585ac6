//! The user's own grader: a Python function, a command or an HTTP endpoint.

mod child;
mod contract;

use crate::grader::retried;
use crate::http::Endpoint;
use crate::{Grader, Grading, Outcome};
use child::{Child, Trouble};
use reroll_config::RewardWorker;
use reroll_protocol::Failure;
use serde_json::Value;
use std::process::Command;
use std::time::Duration;
use std::{env, path::PathBuf};
use tempfile::TempDir;

const PYTHON_HOST: &str = include_str!("host.py");
/// A grader may load a model before it answers.
const PYTHON_START_TIMEOUT: Duration = Duration::from_secs(600);

pub fn open(grading: &Grading<'_>) -> Result<Box<dyn Grader>, Failure> {
    let forwarded = grading.settings.forwarded_config();
    forwarded.map_err(|cause| grading.invalid("reward_manager_config", cause))?;
    Ok(match grading.settings.worker_cls {
        RewardWorker::Remote => Box::new(Server::open(grading)?),
        _ => Box::new(Program::open(grading)?),
    })
}

fn timeout(grading: &Grading<'_>) -> Duration {
    Duration::from_secs_f64(grading.settings.request_timeout)
}

struct Server(Endpoint);

impl Server {
    fn open(grading: &Grading<'_>) -> Result<Self, Failure> {
        let settings = grading.settings;
        let url = settings.grader_url.as_ref();
        let url = url.ok_or_else(|| grading.invalid("grader_url", "is required"))?;
        let read_token = |name: &String| {
            let unset = format!("this worker has no environment variable {name}");
            env::var(name).map_err(|_| grading.invalid("grader_token_env", unset))
        };
        let token = settings.grader_token_env.as_ref().map(read_token).transpose()?;
        Ok(Self(Endpoint::new(url, token, timeout(grading))))
    }
}

impl Grader for Server {
    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure> {
        if group.settings.whole_group {
            let read = |reply| contract::group_outcomes(group, reply);
            let outcomes = self.0.post(group.job, &contract::group_request(group), read);
            group.job.check_cancelled()?;
            return Ok(outcomes.unwrap_or_else(|cause| group.fail_all(cause)));
        }
        group.concurrently(|response| {
            let request = contract::request(group, response);
            self.0.post(group.job, &request, |reply| contract::outcome(group, reply))
        })
    }
}

/// A child process that stays between calls, and is replaced when it misbehaves.
struct Program {
    command: Command,
    is_python: bool,
    whole_group: bool,
    child: Option<Child>,
    /// Holds the logged `grader_file`.
    _folder: TempDir,
}

impl Program {
    fn open(grading: &Grading<'_>) -> Result<Self, Failure> {
        let settings = grading.settings;
        let is_python = settings.worker_cls == RewardWorker::Python;
        let folder = TempDir::new().map_err(unwritable)?;
        let file = grading.job.assignment.inputs().graders.get(grading.domain);
        let file = file.map(|file| file.unpack(grading.job.blobs, folder.path())).transpose()?;

        let mut words = Vec::from_iter(settings.grader_command.iter().map(PathBuf::from));
        if is_python {
            words.extend(words.is_empty().then(|| "python3".into()));
            words.extend(["-B", "-c", PYTHON_HOST, &settings.grader_function].map(PathBuf::from));
        }
        words.extend(file);
        let Some((program, arguments)) = words.split_first() else {
            return Err(grading.invalid("grader_command", "is required"));
        };
        let mut command = Command::new(program);
        command.args(arguments);

        let whole_group = settings.whole_group;
        let mut program = Self { command, is_python, whole_group, child: None, _folder: folder };
        let started = program.start(grading);
        grading.job.check_cancelled()?;
        let key = if is_python { "grader_file" } else { "grader_command" };
        program.child = Some(started.map_err(|trouble| grading.invalid(key, trouble))?);
        Ok(program)
    }

    fn start(&mut self, grading: &Grading<'_>) -> Result<Child, Trouble> {
        let mut child = Child::spawn(&mut self.command)?;
        if self.is_python {
            let hello = child.call(grading.job, Value::Null, PYTHON_START_TIMEOUT)?;
            self.whole_group = contract::result(hello).map_err(Trouble::Broken)? == true;
        }
        Ok(child)
    }

    /// A call that ran out of time is not made again: it would only hold up the step.
    fn ask<T>(
        &mut self,
        group: &Grading<'_>,
        request: &Value,
        read: impl Fn(Value) -> Result<T, String>,
    ) -> Result<T, String> {
        retried(|| match self.call(group, request) {
            Ok(reply) => read(reply).map(Ok),
            Err(Trouble::Broken(cause)) => Err(cause),
            Err(trouble) => Ok(Err(trouble.to_string())),
        })?
    }

    fn call(&mut self, group: &Grading<'_>, request: &Value) -> Result<Value, Trouble> {
        let mut child = self.child.take().map_or_else(|| self.start(group), Ok)?;
        let reply = child.call(group.job, request.clone(), timeout(group))?;
        self.child = Some(child);
        Ok(reply)
    }
}

impl Grader for Program {
    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure> {
        let outcomes = if self.whole_group {
            let read = |reply| contract::group_outcomes(group, reply);
            let outcomes = self.ask(group, &contract::group_request(group), read);
            outcomes.unwrap_or_else(|cause| group.fail_all(cause))
        } else {
            let requests = group.responses.iter().map(|one| contract::request(group, one));
            let read = |reply| contract::outcome(group, reply);
            requests.map(|request| self.ask(group, &request, read)).collect()
        };
        group.job.check_cancelled()?;
        Ok(outcomes)
    }
}

fn unwritable(error: std::io::Error) -> Failure {
    Failure::transient(format!("cannot write in {}: {error}", env::temp_dir().display()))
}
