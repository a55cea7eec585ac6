//! An environment in a child process: the user's program, or our adapter around a Python class or
//! a GEM id. `docs/guides/own-environment.md` describes the protocol.

pub mod child;

use crate::environment::{Call, Environment, Fault, Info, Outcome};
use child::{SharedProcess, broken};
use reroll_config::{Config, CustomEnv, EnvKind, Variables};
use reroll_openai::tool_calls;
use reroll_protocol::{Failure, Job};
use reroll_sandbox::{Process, Unanswered};
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;
use tempfile::TempDir;

/// Short, because the adapter answers a ping without running the user's code.
const PING_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Program {
    words: Vec<String>,
    config: Box<Config>,
    /// Whether `adapter.py` runs it. That forks for each episode, so a crash or hang stays in one.
    is_adapter: bool,
    settings: CustomEnv,
    shared: SharedProcess,
    /// Holds the logged `env_file`.
    _folder: TempDir,
}

pub struct Remote<'a> {
    program: &'a Program,
    episode: String,
    attempt: u32,
    process: Option<Arc<Process>>,
    tools: Vec<Value>,
}

#[derive(Deserialize)]
struct Reply {
    observation: Option<String>,
    reward: Option<f64>,
    terminated: Option<bool>,
    truncated: Option<bool>,
    info: Option<Info>,
}

impl Program {
    pub fn open(job: &Job<'_>, tag: &str, settings: &CustomEnv) -> Result<Self, Failure> {
        let folder = child::temporary_folder()?;
        let served = match settings.kind() {
            Some(EnvKind::Gem) => Some(&settings.env_type),
            Some(EnvKind::Python) => Some(&settings.env_class),
            _ => None,
        };
        let command = &settings.env_command;
        let mut words =
            served.map_or_else(|| command.clone(), |name| child::adapter(command, name));
        if let Some(file) = job.assignment.inputs().graders.get(tag) {
            words.push(file.unpack(job.blobs, folder.path())?);
        }
        let (is_adapter, settings) = (served.is_some(), settings.clone());
        let config = Box::new(job.assignment.config().clone());
        Ok(Self {
            words,
            config,
            is_adapter,
            settings,
            shared: SharedProcess::default(),
            _folder: folder,
        })
    }

    pub fn episode(&self, episode: &str, attempt: u32) -> Remote<'_> {
        Remote { program: self, episode: episode.into(), attempt, process: None, tools: Vec::new() }
    }

    /// A retry gets a program of its own, so that an episode which brings the shared one down costs
    /// each of the others only one attempt.
    fn process(&self, attempt: u32, call: &Call<'_>) -> Result<Arc<Process>, Fault> {
        if attempt > 0 && !self.is_adapter {
            return self.start(call);
        }
        self.shared.get(|| self.start(call))
    }

    fn start(&self, call: &Call<'_>) -> Result<Arc<Process>, Fault> {
        let command = child::command(&variables(&self.config), &self.words)?;
        child::start(command, self.is_adapter, call.is_cancelled)
    }
}

/// Training and validation share their programs.
pub fn variables(config: &Config) -> Variables<'_> {
    config.variables(|role| role.ends_with("_env_manager"))
}

impl Remote<'_> {
    fn request(&self, name: &str, mut fields: Value) -> Value {
        fields["call"] = name.into();
        fields["episode"] = self.episode.as_str().into();
        fields["attempt"] = self.attempt.into();
        fields["timeout_s"] = self.program.settings.call_timeout.into();
        fields
    }

    /// The environment may ask the judge any number of times before it answers.
    fn ask(&self, call: &Call<'_>, name: &str, fields: Value) -> Result<Reply, Fault> {
        const JUDGEMENTS_MAX: usize = 1000;
        let process = self.process.as_ref().ok_or_else(|| broken("it was never reset"))?;
        let seconds = self.program.settings.call_timeout;
        let mut request = self.request(name, fields);
        for _ in 0..JUDGEMENTS_MAX {
            let reply = process.call(request, Duration::from_secs_f64(seconds), call.is_cancelled);
            let is_late = |reply: &Result<_, _>| matches!(reply, Err(Unanswered::TimedOut(_)));
            let ping = || process.call(json!({"call": "hello"}), PING_TIMEOUT, call.is_cancelled);
            if is_late(&reply) && (!self.program.is_adapter || is_late(&ping())) {
                process.end("the program was ended, since another episode's call had no answer");
            }
            let late = format!("its `{name}` gave no answer in {seconds} s");
            let reply = child::answer(reply, &late)?;
            let Some(question) = reply["judge"].as_str() else {
                // Only an explicit null means that there is no more data.
                if name == "reset" && reply.get("observation").is_none() {
                    return Err(broken("its reply to `reset` has no `observation`"));
                }
                let malformed =
                    |error| broken(format!("its reply to `{name}` is malformed: {error:.300}"));
                return serde_json::from_value(reply).map_err(|error| malformed(error.to_string()));
            };
            request = self.request("judged", json!({"reply": (call.judge)(question.into())?}));
        }
        Err(broken(format!("it asked the judge {JUDGEMENTS_MAX} times in one call")))
    }
}

impl Environment for Remote<'_> {
    fn reset(&mut self, call: &Call<'_>, seed: u64) -> Result<Option<Outcome>, Fault> {
        let written = Value::from_iter(self.program.settings.env_config.clone());
        let mut config = variables(&self.program.config).expand(written).map_err(broken)?;
        if let Some(stated) = config.get_mut("seed") {
            *stated = seed.into();
        }
        self.process = Some(self.program.process(self.attempt, call)?);
        let Reply { observation, info, .. } =
            self.ask(call, "reset", json!({"seed": seed, "config": config}))?;
        let info = info.unwrap_or_default();
        self.tools.clone_from(&info.tools);
        Ok(observation.map(|observation| Outcome { info, ..Outcome::showing(observation) }))
    }

    fn step(&mut self, call: &Call<'_>, response: &str) -> Result<Outcome, Fault> {
        let calls = if self.tools.is_empty() {
            Vec::new()
        } else {
            tool_calls::read(response, &self.tools)
        };
        let reply = self.ask(call, "step", json!({"action": response, "tool_calls": calls}))?;
        Ok(Outcome {
            observation: reply.observation.unwrap_or_default(),
            reward: reply.reward.ok_or_else(|| broken("its `step` gave no finite reward"))?,
            terminated: reply.terminated.unwrap_or_default(),
            truncated: reply.truncated.unwrap_or_default(),
            info: reply.info.unwrap_or_default(),
        })
    }
}

impl Drop for Remote<'_> {
    fn drop(&mut self) {
        const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
        let Some(process) = &self.process else { return };
        let close = self.request("close", json!({}));
        if Arc::strong_count(process) > 1 {
            return process.tell(close);
        }
        // The program is this attempt's own, and is killed next.
        let _ = process.call(close, CLOSE_TIMEOUT, &|| false);
    }
}
