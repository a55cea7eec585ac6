//! The user's own grader: a Python function, a command or an HTTP endpoint.

mod contract;

use crate::grader::retried;
use crate::http::Endpoint;
use crate::{Grader, Grading, Outcome};
use reroll_config::RewardWorker;
use reroll_protocol::{Failure, Finish, Response};
use reroll_sandbox::{Process, Unanswered};
use serde::Deserialize;
use serde_json::Value;
use std::env;
use std::time::Duration;
use tempfile::TempDir;

const PYTHON_HOST: &str = include_str!("host.py");
/// A grader may load a model before it answers.
const PYTHON_START_TIMEOUT: Duration = Duration::from_secs(600);

pub fn open(grading: &Grading<'_>) -> Result<Box<dyn Grader>, Failure> {
    contract::config(grading).map_err(|cause| grading.invalid("reward_manager_config", cause))?;
    Ok(match grading.settings.worker_cls {
        RewardWorker::Remote => Box::new(Server::open(grading)?),
        _ => Box::new(Program::open(grading)?),
    })
}

fn timeout(grading: &Grading<'_>) -> Duration {
    Duration::from_secs_f64(grading.settings.request_timeout)
}

fn is_cancelled(grading: &Grading<'_>) -> bool {
    grading.job.check_cancelled().is_err()
}

struct Server(Endpoint);

impl Server {
    fn open(grading: &Grading<'_>) -> Result<Self, Failure> {
        let settings = grading.settings;
        let url = settings.grader_url.as_ref();
        let url = url.ok_or_else(|| grading.invalid("grader_url", "is required"))?;
        let read_token = |name: &String| {
            grading
                .variables()
                .get(name)
                .map_err(|cause| grading.invalid("grader_token_env", cause))
        };
        let token = settings.grader_token_env.as_ref().map(read_token).transpose()?;
        Ok(Self(Endpoint::new(url, token, timeout(grading))))
    }
}

impl Grader for Server {
    fn try_out(&mut self, example: &Grading<'_>) -> Result<(), Failure> {
        self.0.check_reachable().map_err(|cause| example.invalid("grader_url", cause))
    }

    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure> {
        if group.settings.whole_group {
            let read = |reply| contract::group_outcomes(group, reply, false);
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

/// How a program is called. A Python function tells that when it has been loaded.
#[derive(Default, Deserialize)]
struct Signature {
    whole_group: bool,
    /// It was written for TRL, where None means that a function does not apply to a response.
    is_trls: bool,
    /// The parameters without a default.
    required: Vec<String>,
}

/// A child process that stays between calls, and is replaced when it misbehaves.
struct Program {
    words: Vec<String>,
    is_python: bool,
    signature: Signature,
    child: Option<Process>,
    /// Holds the logged `grader_file`.
    _folder: TempDir,
}

impl Program {
    fn open(grading: &Grading<'_>) -> Result<Self, Failure> {
        let settings = grading.settings;
        let is_python = settings.worker_cls == RewardWorker::Python;
        let folder = reroll_sandbox::temporary_folder().map_err(unwritable)?;
        let file = grading.job.assignment.inputs().graders.get(grading.domain);
        let file = file.map(|file| file.unpack(grading.job.blobs, folder.path())).transpose()?;

        let mut words = settings.grader_command.clone();
        if is_python {
            words.extend(words.is_empty().then(|| "python3".into()));
            let functions = settings.grader_function.join(",");
            words.extend(["-B", "-c", PYTHON_HOST, &functions].map(String::from));
        }
        words.extend(file);
        grading
            .variables()
            .command(&words)
            .map_err(|cause| grading.invalid("grader_command", cause))?;

        let signature = Signature { whole_group: settings.whole_group, ..Signature::default() };
        let mut program = Self { words, is_python, signature, child: None, _folder: folder };
        let started = program.start(grading);
        grading.job.check_cancelled()?;
        let key = if is_python { "grader_file" } else { "grader_command" };
        program.child = Some(started.map_err(|trouble| grading.invalid(key, trouble))?);
        // What is left of the parameters has to come from the row.
        let fields = program.request(grading, &example_response(grading));
        program.signature.required.retain(|name| fields.get(name).is_none());
        Ok(program)
    }

    fn start(&mut self, grading: &Grading<'_>) -> Result<Process, Unanswered> {
        let command = grading.variables().command(&self.words).map_err(Unanswered::Ended)?;
        let child = Process::spawn(command)?;
        if self.is_python {
            let hello = child.call(
                serde_json::json!({"config": contract::config(grading).ok()}),
                PYTHON_START_TIMEOUT,
                &|| is_cancelled(grading),
            )?;
            let signature = contract::result(hello).map_err(Unanswered::Ended)?;
            self.signature = serde_json::from_value(signature).unwrap_or_default();
        }
        Ok(child)
    }

    fn request(&self, group: &Grading<'_>, response: &Response) -> Value {
        match self.signature.whole_group {
            true => contract::group_request(group),
            false => contract::request(group, response),
        }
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
            Err(Unanswered::Ended(cause)) => Err(cause),
            Err(trouble) => Ok(Err(trouble.to_string())),
        })?
    }

    fn call(&mut self, group: &Grading<'_>, request: &Value) -> Result<Value, Unanswered> {
        if is_cancelled(group) {
            return Err(Unanswered::Cancelled);
        }
        // A child that fails a call is dropped, and the next call starts another.
        let child = self.child.take().map_or_else(|| self.start(group), Ok)?;
        let reply = child.call(request.clone(), timeout(group), &|| is_cancelled(group))?;
        self.child = Some(child);
        Ok(reply)
    }
}

impl Grader for Program {
    fn required_columns(&self) -> Vec<String> {
        self.signature.required.clone()
    }

    /// A Python function has answered when it was loaded.
    fn try_out(&mut self, example: &Grading<'_>) -> Result<(), Failure> {
        if self.is_python {
            return Ok(());
        }
        let responses = [example_response(example)];
        let request = self.request(&Grading { responses: &responses, ..*example }, &responses[0]);
        let reply = self.call(example, &request);
        reply.map(drop).map_err(|trouble| example.invalid("grader_command", trouble))
    }

    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure> {
        let outcomes = if self.signature.whole_group {
            let is_trls = self.signature.is_trls;
            let read = |reply| contract::group_outcomes(group, reply, is_trls);
            let request =
                if is_trls { contract::trl_request(group) } else { contract::group_request(group) };
            let outcomes = self.ask(group, &request, read);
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

fn example_response(grading: &Grading<'_>) -> Response {
    let text = grading.prompt.ground_truth.clone();
    Response {
        ids: vec![0],
        log_probs: vec![0.0],
        text,
        finish: Finish::EndToken,
        routes: Vec::new(),
    }
}

fn unwritable(error: std::io::Error) -> Failure {
    Failure::transient(format!("cannot write in {}: {error}", env::temp_dir().display()))
}
