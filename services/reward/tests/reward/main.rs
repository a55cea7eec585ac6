mod code;
mod ifeval;
mod judge;
mod letter;
mod math;
mod own;
mod service;

use reroll_config::Reward;
use reroll_protocol::*;
use reroll_reward::{Outcome, RewardService};
use serde_json::Value;
use std::sync::atomic::AtomicBool;

/// One domain's reward service, kept warm between groups as a worker keeps it.
struct Bench {
    service: RewardService,
    assignment: Assignment,
    blobs: MemoryBlobs,
}

impl Bench {
    const DOMAIN: &str = "test";

    fn new(settings: Reward) -> Self {
        let mut setup = Setup::default();
        let blobs = MemoryBlobs::default();
        if let Some(path) = &settings.grader_file {
            let digest = blobs.put(&std::fs::read(path).unwrap()).unwrap();
            setup.inputs.graders.insert(
                Self::DOMAIN.into(),
                Program { path: path.into(), digest, modules: Default::default() },
            );
        }
        setup.config.rewards.insert(Self::DOMAIN.into(), settings);
        let task = Task::Evaluate { step: Step(0), groups: Vec::new() };
        let assignment = Assignment::standalone(task, setup, RunFolder("unused".into()));
        Self { service: RewardService::default(), assignment, blobs }
    }

    fn grade(&mut self, prompt: &Prompt, responses: &[Response]) -> Result<Vec<Outcome>, Failure> {
        let cancelled = AtomicBool::new(false);
        let job = Job { assignment: &self.assignment, blobs: &self.blobs, cancelled: &cancelled };
        let group = Group {
            episodes: Vec::new(),
            prompt: prompt.clone(),
            policy: PolicyVersion(0),
            responses: responses.to_vec(),
        };
        self.service.grade(&job, Self::DOMAIN, &group)
    }

    fn one(&mut self, prompt: &Prompt, text: &str) -> Outcome {
        self.grade(prompt, &[response(text)]).unwrap().remove(0)
    }
}

fn prompt(gold: &str) -> Prompt {
    Prompt { ground_truth: gold.to_owned(), ..Prompt::default() }
}

/// A prompt with these columns.
fn row(columns: Value) -> Prompt {
    let text = |name: &str| columns[name].as_str().unwrap_or_default().to_owned();
    Prompt {
        text: text("prompt"),
        tag: text("tag"),
        ground_truth: text("ground_truth"),
        columns: columns.as_object().unwrap().clone(),
        ..Prompt::default()
    }
}

fn response(text: &str) -> Response {
    Response {
        ids: vec![0],
        log_probs: vec![0.0],
        text: text.to_owned(),
        finish: Finish::EndToken,
        routes: Vec::new(),
    }
}

/// A server on a free port of 127.0.0.1, until it is dropped.
struct Server {
    url: String,
    runtime: Option<tokio::runtime::Runtime>,
}

impl Server {
    fn start(routes: axum::Router) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async { axum::serve(listener, routes).await });
        Self { url, runtime: Some(runtime) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}
