//! Prompts to responses, with the built-in engine.

mod chat;
mod cohort;
mod generate;
mod sample;
mod scheduler;
mod stepper;

use std::collections::{BTreeMap, btree_map::Entry};

use reroll_config::{ENVIRONMENTS_JUDGE, ModelRole, Sampling};
use reroll_model::{Backend, Role, Site, TaskThreads, WeightStore};
use reroll_protocol::{Assignment, Chat, Digest, Event, Failure, Group, GroupRef, Job, Policy};
use reroll_protocol::{PolicyReply, PolicyRequest, Prompts, Service, Split, Task};
use reroll_text::Tokenizer;

pub use crate::chat::LocalChat;
use crate::cohort::Cohort;
use crate::generate::{Generation, Request};
use crate::sample::Sampler;

/// Serves generate tasks, and the turns of episodes.
pub struct RolloutService {
    models: Models,
    cohorts: BTreeMap<u64, Cohort>,
    judge: LocalChat,
}

struct Models {
    store: WeightStore,
    /// The last one used, which the next task most likely names too, and those of the cohorts.
    policies: BTreeMap<Policy, Role>,
    /// The last tokenizer used, by its model's digest.
    tokenizer: Option<(Digest, Tokenizer)>,
}

impl RolloutService {
    pub fn new(store: WeightStore) -> Self {
        reroll_model::tune_allocator();
        let models = Models { store, policies: BTreeMap::new(), tokenizer: None };
        Self { models, cohorts: BTreeMap::new(), judge: LocalChat::default() }
    }

    /// Comes before other weights are fetched, so that those never take memory beside idle ones.
    fn drop_policies_but(&mut self, wanted: Policy) {
        let is_in_use = |held| self.cohorts.values().any(|cohort| cohort.policy == held);
        self.models.policies.retain(|&held, _| held == wanted || is_in_use(held));
    }
}

impl Models {
    fn get(
        &mut self,
        assignment: &Assignment,
        policy: Policy,
    ) -> Result<(&mut Role, &mut Tokenizer), Failure> {
        let role = match self.policies.entry(policy) {
            Entry::Occupied(held) => held.into_mut(),
            vacant => vacant.or_insert(Role::frozen(self.store.fetch(assignment, policy)?)),
        };
        let source = &assignment.inputs().model;
        let entry = match self.tokenizer.take().filter(|(digest, _)| *digest == source.digest()) {
            Some(entry) => entry,
            None => (source.digest(), Tokenizer::load_verified(source)?),
        };
        Ok((role, &mut self.tokenizer.insert(entry).1))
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
        let (assignment, config) = (job.assignment, job.assignment.config());
        let Task::Generate { round, shard, prompts, policy } = assignment.task else {
            return Err(job.misrouted());
        };
        let _threads = TaskThreads::start(assignment)?;
        let (Prompts(prompts), settings) = (job.get(prompts)?, sampling(assignment));
        let backend = Backend::choose(config.placement(ModelRole::ActorInfer))?;
        self.drop_policies_but(policy);
        let (role, tokenizer) = self.models.get(assignment, policy)?;
        let generation = Generation {
            tokenizer,
            sampler: Sampler {
                settings: &settings,
                log_prob_temperature: config.log_prob_temperature() as f32,
            },
            prompts: &Request::all(&prompts, settings.max_new_tokens),
            seed: config.seed,
            round,
        };
        let budget = config.rollout_token_budget;
        let responses = generation.run(role, backend, budget, || job.check_cancelled())?;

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
        let Task::Generate { policy, .. } = assignment.task else { return Err(job.misrouted()) };
        match request {
            PolicyRequest::Begin => {
                let _threads = TaskThreads::start(assignment)?;
                self.cohorts.remove(&cohort);
                self.drop_policies_but(policy);
                self.models.get(assignment, policy)?;
                self.cohorts.insert(cohort, Cohort::new(policy));
                let site = Site::choose(config.placement(ModelRole::ActorInfer))?;
                let is_exact = config.exact != Some(false) && !matches!(site, Site::Gpu(_));
                Ok(PolicyReply::Begun { is_exact })
            }
            PolicyRequest::Turn { cues, ended } => {
                let _threads = TaskThreads::start(assignment)?;
                let lost = || Failure::transient("the rollout worker has lost the cohort's cache");
                let cohort = self.cohorts.get_mut(&cohort).ok_or_else(lost)?;
                ended.into_iter().for_each(|episode| cohort.forget(episode));
                let model = self.models.get(assignment, policy)?;
                cohort.turn(job, model, &cues).map(PolicyReply::Moves)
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
