//! Cohorts against a scripted policy.

mod cohorts;
mod maps;
mod parity;

use crate::environment::{Call, Environment};
use crate::episode::Finished;
use crate::factory::EnvFactory;
use crate::semaphore::Semaphore;
use reroll_config::{Config, CustomEnv, Pipeline};
use reroll_protocol::*;
use std::sync::atomic::AtomicBool;

const CALL: Call<'static> = Call { is_cancelled: &|| false, judge: &|_| Ok(String::new()) };

/// Makes an environment from a member's number and its attempt.
struct Scripted<F>(CustomEnv, Semaphore, F);

fn factory<F: Fn(u32, u32) -> Box<dyn Environment> + Sync>(
    settings: CustomEnv,
    make: F,
) -> Scripted<F> {
    Scripted(settings, Semaphore::new(usize::MAX), make)
}

impl<F: Fn(u32, u32) -> Box<dyn Environment> + Sync> EnvFactory for Scripted<F> {
    fn settings(&self) -> &CustomEnv {
        &self.0
    }

    fn semaphore(&self) -> &Semaphore {
        &self.1
    }

    fn make(&self, _: &Prompt, episode: &str, attempt: u32) -> Box<dyn Environment + '_> {
        self.2(episode.rsplit('-').next().unwrap().parse().unwrap(), attempt)
    }
}

/// Answers each request's cues.
struct Policy<F> {
    is_exact: bool,
    answer: F,
}

impl<F: FnMut(&[Cue]) -> Vec<Option<Move>>> Conversation for Policy<F> {
    fn ask(&mut self, _: &Job<'_>, request: PolicyRequest) -> Result<PolicyReply, Failure> {
        Ok(match request {
            PolicyRequest::Turn { cues, .. } => PolicyReply::Moves((self.answer)(&cues)),
            _ => PolicyReply::Begun { is_exact: self.is_exact },
        })
    }
}

fn says(prompt_ids: Vec<u32>, ids: Vec<u32>, text: &str) -> Move {
    let log_probs = vec![-1.0; ids.len()];
    let response = Response {
        ids,
        log_probs,
        text: text.into(),
        finish: Finish::EndToken,
        routes: Vec::new(),
    };
    Move { prompt_ids, response, spoken: text.into() }
}

/// One group at step 0.
fn play(
    config: Config,
    factory: &dyn EnvFactory,
    policy: &mut dyn Conversation,
) -> Result<Vec<Finished>, Failure> {
    let setup = Setup {
        config: Config { pipeline: Pipeline::Agentic, ..config },
        inputs: Inputs::default(),
    };
    let task = Task::sample(Round::train(Step(0)));
    let assignment = &Assignment::standalone(task, setup, RunFolder(".".into()));
    let job =
        Job { assignment, blobs: &MemoryBlobs::default(), cancelled: &AtomicBool::new(false) };
    let prompts = [(&Prompt::default(), factory)];
    Ok(crate::cohort::play(&job, policy, assignment.config().train_episodes(), &prompts)?.remove(0))
}

fn group_of(finished: Vec<Finished>) -> Group {
    let (responses, episodes) = finished.into_iter().map(|it| (it.response, it.episode)).unzip();
    Group { prompt: Prompt::default(), policy: PolicyVersion(0), responses, episodes }
}
