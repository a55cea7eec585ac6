//! Prompts to responses, with the built-in engine, transformers, vLLM or SGLang.

mod chat;
mod classifier;
mod cohort;
mod generate;
mod orders;
mod prompt;
mod request;
mod sample;
mod scheduler;
mod servers;
mod source;
mod stepper;

use reroll_protocol::LocalModel;
use reroll_protocol::{Assignment, EpisodeId, Event, Failure, Group, GroupRef, Job, Policy, Shard};
use std::collections::BTreeMap;

use reroll_config::{ENVIRONMENTS_JUDGE, ModelRole, Sampling};
use reroll_model::{Site, TaskThreads, WeightStore};
use reroll_protocol::{PolicyReply, PolicyRequest, Prompts, Service, Split, Task};

pub use crate::chat::LocalChat;
use crate::cohort::Cohort;
pub use crate::orders::serve_orders;
use crate::request::Request;
pub use crate::servers::Servers;
use crate::source::{Source, Sources};
use crate::stepper::Memory;

/// Serves generate tasks, and the turns of episodes.
pub struct RolloutService {
    sources: Sources,
    cohorts: BTreeMap<u64, (Policy, Cohort)>,
    judge: LocalChat,
}

impl RolloutService {
    pub fn new(store: WeightStore) -> Self {
        Self::sharing(store, Servers::default())
    }

    /// For several workers in one process, which must use the same `servers`.
    pub fn sharing(store: WeightStore, servers: Servers) -> Self {
        reroll_model::tune_allocator();
        Self {
            sources: Sources::new(store, servers),
            cohorts: BTreeMap::new(),
            judge: LocalChat::default(),
        }
    }

    /// A cohort that has begun, without the episodes that have `ended`, and its policy.
    fn cohort(
        &mut self,
        assignment: &Assignment,
        number: u64,
        ended: Vec<EpisodeId>,
    ) -> Result<(&mut Cohort, Source<'_>), Failure> {
        let lost = || Failure::transient("the rollout worker has lost the cohort's cache");
        let (policy, cohort) = self.cohorts.get_mut(&number).ok_or_else(lost)?;
        ended.into_iter().for_each(|episode| cohort.forget(episode));
        Ok((cohort, self.sources.get(assignment, *policy)?))
    }

    /// Call this before fetching new weights, so that unused ones are freed first.
    fn drop_policies_but(&mut self, wanted: Policy) {
        let is_in_use = |held| self.cohorts.values().any(|(policy, _)| *policy == held);
        self.sources.retain(|held| held == wanted || is_in_use(held));
    }
}

fn sampling(assignment: &Assignment) -> Sampling {
    match assignment.task.round().split {
        Split::Train => assignment.config().sampling(),
        Split::Validation => assignment.config().val_sampling(),
    }
}

impl Service for RolloutService {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        let assignment = job.assignment;
        let Task::Generate(Shard { round, shard, prompts, policy }) = assignment.task else {
            return Err(job.misrouted());
        };
        let _threads = TaskThreads::start(assignment)?;
        let (Prompts(prompts), settings) = (job.get(prompts)?, sampling(assignment));
        self.drop_policies_but(policy);
        let mut source = self.sources.get(assignment, policy)?;
        let requests =
            Vec::from_iter(prompts.iter().map(|it| Request::of_prompt(assignment, it, &settings)));
        let responses = source.generate(job, &requests, &mut Memory::default())?;

        let tokens = responses.iter().flatten().map(|response| response.ids.len() as u64).sum();
        let mut groups = Vec::new();
        for (prompt, responses) in prompts.into_iter().zip(responses) {
            let (index, domain) = (prompt.index, prompt.domain.clone());
            let group = Group { prompt, policy: policy.version, responses, episodes: Vec::new() };
            groups.push(GroupRef { index, domain, blob: job.put(&group)? });
        }
        Ok(vec![Event::GroupsGenerated { round, shard, policy: policy.version, groups, tokens }])
    }

    fn converse(
        &mut self,
        job: &Job<'_>,
        cohort: u64,
        request: PolicyRequest,
    ) -> Result<PolicyReply, Failure> {
        let (assignment, config) = (job.assignment, job.assignment.config());
        let Task::Play(Shard { policy, .. }) = assignment.task else { return Err(job.misrouted()) };
        match request {
            PolicyRequest::Begin => {
                let _threads = TaskThreads::start(assignment)?;
                self.cohorts.remove(&cohort);
                self.drop_policies_but(policy);
                self.sources.get(assignment, policy)?;
                self.cohorts.insert(cohort, (policy, Cohort::default()));
                let site = Site::choose(config.placement(ModelRole::ActorInfer))?;
                let is_built_in = assignment.setup().engine(ModelRole::ActorInfer).is_none();
                let is_exact =
                    config.exact != Some(false) && is_built_in && !matches!(site, Site::Gpu(_));
                Ok(PolicyReply::Begun { is_exact })
            }
            PolicyRequest::Turn { cues, ended } => {
                let _threads = TaskThreads::start(assignment)?;
                let (cohort, source) = self.cohort(assignment, cohort, ended)?;
                cohort.turn(job, source, &cues).map(PolicyReply::Moves)
            }
            PolicyRequest::Calls { calls, ended } => {
                let _threads = TaskThreads::start(assignment)?;
                let (cohort, source) = self.cohort(assignment, cohort, ended)?;
                cohort.answer(job, source, &calls).map(PolicyReply::Answers)
            }
            PolicyRequest::Judge(request) => {
                let mut replies = self.judge.replies(job, ENVIRONMENTS_JUDGE, &[request], &[])?;
                Ok(PolicyReply::Judgement(replies.pop().flatten().map(|reply| reply.text)))
            }
            PolicyRequest::End => {
                self.cohorts.remove(&cohort);
                Ok(PolicyReply::Ended)
            }
        }
    }
}
