//! Prompts to responses, with the built-in engine.

mod chat;
mod generate;
mod sample;
mod scheduler;
mod stepper;

use reroll_config::ModelRole;
use reroll_model::{Backend, Role, TaskThreads, WeightStore};
use reroll_protocol::{Assignment, Digest, Event, Failure, Group, GroupRef, Job, Policy};
use reroll_protocol::{Prompts, Service, Split, Task};
use reroll_text::Tokenizer;

pub use crate::chat::LocalChat;
use crate::generate::Generation;
use crate::sample::Sampler;

/// Serves generate tasks.
pub struct RolloutService {
    store: WeightStore,
    /// The last policy used, which the next task most likely names too.
    policy: Option<(Policy, Role)>,
    /// The last tokenizer used, by its model's digest.
    tokenizer: Option<(Digest, Tokenizer)>,
}

impl RolloutService {
    pub fn new(store: WeightStore) -> Self {
        reroll_model::tune_allocator();
        Self { store, policy: None, tokenizer: None }
    }

    fn take_policy(&mut self, assignment: &Assignment, policy: Policy) -> Result<Role, Failure> {
        // Other weights are dropped first, so that two policies never take memory at once.
        let held = self.policy.take().filter(|(held, _)| *held == policy);
        match held {
            Some((_, role)) => Ok(role),
            None => self.store.fetch(assignment, policy).map(Role::frozen),
        }
    }

    fn tokenizer(&mut self, assignment: &Assignment) -> Result<&Tokenizer, Failure> {
        let source = &assignment.inputs().model;
        let entry = match self.tokenizer.take().filter(|(digest, _)| *digest == source.digest()) {
            Some(entry) => entry,
            None => (source.digest(), Tokenizer::load_verified(source)?),
        };
        Ok(&self.tokenizer.insert(entry).1)
    }
}

impl Service for RolloutService {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        let (assignment, config) = (job.assignment, job.assignment.config());
        let Task::Generate { round, shard, prompts, policy } = assignment.task else {
            return Err(job.misrouted());
        };
        let _threads = TaskThreads::start(assignment)?;
        let Prompts(prompts) = job.get(prompts)?;
        let settings = match round.split {
            Split::Train => config.sampling(),
            Split::Validation => config.val_sampling(),
        };
        let backend = Backend::choose(config.placement(ModelRole::ActorInfer))?;
        let mut role = self.take_policy(assignment, policy)?;
        let generation = Generation {
            tokenizer: self.tokenizer(assignment)?,
            sampler: Sampler {
                settings: &settings,
                log_prob_temperature: config.log_prob_temperature() as f32,
            },
            prompts: &prompts,
            seed: config.seed,
            round,
        };
        let budget = config.rollout_token_budget;
        let responses = generation.run(&mut role, backend, budget, || job.check_cancelled());
        self.policy = Some((policy, role));
        let responses = responses?;

        let tokens = responses.iter().flatten().map(|response| response.ids.len() as u64).sum();
        let mut groups = Vec::new();
        for (prompt, responses) in prompts.into_iter().zip(responses) {
            let (index, domain) = (prompt.index, prompt.domain.clone());
            groups.push(GroupRef {
                index,
                domain,
                blob: job.put(&Group { prompt, policy: policy.version, responses })?,
            });
        }
        Ok(vec![Event::GroupsGenerated { round, shard, policy: policy.version, groups, tokens }])
    }
}
