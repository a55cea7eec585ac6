//! Runs a config's graders outside a run.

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
        service.grade(&job, domain, &Group { prompt, policy: PolicyVersion(0), responses })
    }
}

/// Starts the grader of each domain that is trained on, so that one which cannot run here is
/// refused before anything is logged.
pub fn try_out(setup: &Setup) -> Result<(), Failure> {
    for (domain, _) in setup.config.domain_quotas() {
        if setup.config.rewards[&domain].has_local_judge() {
            continue;
        }
        let mut alone = setup.clone();
        alone.inputs.graders.retain(|name, _| *name == domain);
        // A fork may inherit a grader whose file is gone or edited. That one has run before.
        let Ok(graders) = Graders::new(alone) else { continue };
        graders.grade(&mut RewardService::default(), &domain, Prompt::default(), Vec::new())?;
    }
    Ok(())
}
