//! Runs a config's graders and environments outside a run.

use crate::{engine::Engine, preflight::LocalFiles};
use reroll_config::{AGENT_PROGRAM, Changes, Config, Plan};
use reroll_coordinator::{Preflight, pin_graders, store_graders};
use reroll_protocol::{Assignment, Failure, Group, Job, MemoryBlobs, PolicyVersion, Prompt};
use reroll_protocol::{Response, RunFolder, Setup, Step, Task};
use reroll_reward::{Outcome, RewardService, audit::Audit};
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError, atomic::AtomicBool};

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

    pub(crate) fn job(&self) -> Job<'_> {
        static NEVER: AtomicBool = AtomicBool::new(false);
        Job { assignment: &self.assignment, blobs: &self.blobs, cancelled: &NEVER }
    }

    pub fn grade(
        &self,
        service: &mut RewardService,
        domain: &str,
        prompt: Prompt,
        responses: Vec<Response>,
    ) -> Result<Vec<Outcome>, Failure> {
        service.grade(
            &self.job(),
            domain,
            &Group { prompt, policy: PolicyVersion(0), responses, episodes: Vec::new() },
        )
    }
}

/// The audit of each domain's grader on up to `size` of its rows, with the number that it has.
pub fn audit(
    config: Config,
    files: &LocalFiles,
    size: usize,
) -> anyhow::Result<Vec<(String, usize, Audit)>> {
    if !matches!(config.plan(), Plan::Rlvr(_)) || config.rewards.is_empty() {
        return Err(Failure::invalid(
            "--graders audits `rewards`, which this pipeline does not use",
        )
        .into());
    }
    let setup = pin_graders(Setup { inputs: files.resolve(&config)?, config }, &Changes::new())?;
    files.inspect(&setup)?;
    let (graders, mut service) = (Graders::new(setup.clone())?, Engine::reward());
    let mut audits = Vec::new();
    for (domain, sample) in reroll_sampler::sample_domains(&setup.config, &setup.inputs, size)? {
        let grade =
            |row: &Prompt, responses| graders.grade(&mut service, &domain, row.clone(), responses);
        let audit = Audit::of(&setup.config, &setup.config.rewards[&domain], &sample.rows, grade)?;
        audits.push((domain, sample.total, audit));
    }
    Ok(audits)
}

/// Prepares the grader or environment `name` alone. None if its file is gone or edited: a fork may
/// inherit such a file, which has run before and so needs no trial.
fn alone(setup: &Setup, name: &str) -> Option<Graders> {
    let mut alone = setup.clone();
    alone.inputs.graders.retain(|own, _| own == name);
    Graders::new(alone).ok()
}

/// Starts the agent, or each environment that is played, so that one which cannot run here is refused early.
pub fn try_out_environments(setup: &Setup) -> Result<(), Failure> {
    if let Some(own) = setup.config.plan().agent().and_then(|_| alone(setup, AGENT_PROGRAM)) {
        reroll_environment::try_out_agent(&own.job())?;
    }
    for (tag, _) in setup.config.played_envs() {
        alone(setup, tag).map_or(Ok(()), |own| reroll_environment::try_out(&own.job(), tag))?;
    }
    Ok(())
}

/// The graders of the domains that are trained on, started so that one which cannot be called is
/// refused before anything is logged.
pub struct Trial {
    graders: BTreeMap<String, Graders>,
    required_columns: BTreeMap<String, Vec<String>>,
    /// One row of each domain.
    examples: Mutex<BTreeMap<String, Prompt>>,
}

impl Trial {
    pub fn start(setup: &Setup, service: &mut RewardService) -> Result<Self, Failure> {
        let (mut graders, mut required_columns) = (BTreeMap::new(), BTreeMap::new());
        for (domain, _) in setup.config.domain_quotas() {
            if setup.config.rewards.get(&domain).is_none_or(|reward| reward.has_local_judge()) {
                continue;
            }
            let Some(own) = alone(setup, &domain) else { continue };
            required_columns.insert(domain.clone(), service.required_columns(&own.job(), &domain)?);
            graders.insert(domain, own);
        }
        Ok(Self { graders, required_columns, examples: Mutex::default() })
    }

    /// Refuses a row that lacks what its grader's function takes.
    pub fn check_row(&self, row: &Prompt) -> Result<(), String> {
        let Some(required) = self.required_columns.get(&row.domain) else { return Ok(()) };
        if let Some(name) = required.iter().find(|name| !row.columns.contains_key(*name)) {
            let columns = Vec::from_iter(row.columns.keys().map(String::as_str)).join(", ");
            return Err(format!(
                "the grader of `{}` has the parameter `{name}`, which is neither a field such as `response` and `ground_truth` nor a column of this row ({columns:.300})",
                row.domain
            ));
        }
        let mut examples = self.examples.lock().unwrap_or_else(PoisonError::into_inner);
        if examples.get(&row.domain).is_none_or(|example| row.row_id < example.row_id) {
            examples.insert(row.domain.clone(), row.clone());
        }
        Ok(())
    }

    /// Refuses a command or a server that does not answer.
    pub fn finish(self, service: &mut RewardService) -> Result<(), Failure> {
        let examples = self.examples.into_inner().unwrap_or_else(PoisonError::into_inner);
        examples.values().try_for_each(|row| service.try_out(&self.graders[&row.domain].job(), row))
    }
}
