//! Runs a config's graders and environments outside a run.

use reroll_coordinator::store_graders;
use reroll_protocol::{Assignment, Failure, Group, Job, MemoryBlobs, PolicyVersion, Prompt};
use reroll_protocol::{Response, RunFolder, Setup, Step, Task};
use reroll_reward::{Outcome, RewardService};
use std::sync::atomic::AtomicBool;

pub struct Graders {
    assignment: Assignment,
    blobs: MemoryBlobs,
}

impl Graders {
    pub fn new(setup: Setup) -> Result<Self, Failure> {
        let blobs = MemoryBlobs::default();
        store_graders(&setup.inputs, &blobs, &blobs)?;
        let task = Task::Evaluate { step: Step(0), groups: Vec::new() };
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let standalone = Assignment::standalone(task, setup, RunFolder(".".into()));
        Ok(Self { assignment: Assignment { threads, ..standalone }, blobs })
    }

    pub fn grade(
        &self,
        service: &mut RewardService,
        domain: &str,
        prompt: Prompt,
        responses: Vec<Response>,
    ) -> Result<Vec<Outcome>, Failure> {
        let cancelled = AtomicBool::new(false);
        let job = Job { assignment: &self.assignment, blobs: &self.blobs, cancelled: &cancelled };
        service.grade(
            &job,
            domain,
            &Group { prompt, policy: PolicyVersion(0), responses, episodes: Vec::new() },
        )
    }
}

/// The graders and environments of `setup`, with only this one's file. None if that is gone or
/// edited, as one that a fork inherits may be: it has run before.
fn alone(setup: &Setup, name: &str) -> Option<Graders> {
    let mut alone = setup.clone();
    alone.inputs.graders.retain(|own, _| own == name);
    Graders::new(alone).ok()
}

/// As [`try_out`], for each environment that is played.
pub fn try_out_environments(setup: &Setup) -> Result<(), Failure> {
    for (tag, _) in setup.config.played_envs() {
        let Some(Graders { assignment, blobs }) = &alone(setup, tag) else { continue };
        reroll_environment::try_out(
            &Job { assignment, blobs, cancelled: &AtomicBool::new(false) },
            tag,
        )?;
    }
    Ok(())
}

/// Starts the grader of each domain that is trained on, so that one which cannot run here is
/// refused before anything is logged.
pub fn try_out(setup: &Setup) -> Result<(), Failure> {
    for (domain, _) in setup.config.domain_quotas() {
        if setup.config.rewards.get(&domain).is_none_or(|reward| reward.has_local_judge()) {
            continue;
        }
        let Some(graders) = alone(setup, &domain) else { continue };
        graders.grade(&mut RewardService::default(), &domain, Prompt::default(), Vec::new())?;
    }
    Ok(())
}
