//! What a worker samples from: its own copy of a policy, or the run's servers.

use std::collections::{BTreeMap, btree_map::Entry};

use reroll_config::{ModelRole, Strategy};
use reroll_model::{Backend, Role, WeightStore};
use reroll_protocol::{Assignment, Digest, Failure, Job, Policy, Response};
use reroll_text::Tokenizer;

use crate::{generate::Generation, servers::Servers, stepper::Memory};

pub struct Sources {
    store: WeightStore,
    servers: Servers,
    /// The last one used, which the next task most likely names too, and those of the cohorts.
    policies: BTreeMap<Policy, Role>,
    /// The last tokenizer used, by its model's digest.
    tokenizer: Option<(Digest, Tokenizer)>,
}

pub enum Source<'a> {
    BuiltIn(&'a mut Role),
    Servers { servers: &'a Servers, strategy: Strategy, store: &'a WeightStore, policy: Policy },
}

impl Sources {
    pub fn new(store: WeightStore, servers: Servers) -> Self {
        Self { store, servers, policies: BTreeMap::new(), tokenizer: None }
    }

    pub fn retain(&mut self, is_needed: impl Fn(Policy) -> bool) {
        self.policies.retain(|&held, _| is_needed(held));
    }

    pub fn get(
        &mut self,
        assignment: &Assignment,
        policy: Policy,
    ) -> Result<(Source<'_>, &mut Tokenizer), Failure> {
        let (store, servers) = (&self.store, &self.servers);
        let source =
            match (assignment.setup().engine(ModelRole::ActorInfer), self.policies.entry(policy)) {
                (Some(strategy), _) => {
                    // A cohort's first request must already tell that its policy is missing.
                    store.folders().fetch(assignment, policy)?;
                    Source::Servers { servers, strategy, store, policy }
                }
                (None, Entry::Occupied(held)) => Source::BuiltIn(held.into_mut()),
                (None, vacant) => Source::BuiltIn(
                    vacant.or_insert(Role::frozen(store.fetch(assignment, policy)?)),
                ),
            };
        let model = &assignment.inputs().model;
        let entry = match self.tokenizer.take().filter(|(digest, _)| *digest == model.digest()) {
            Some(entry) => entry,
            None => (model.digest(), Tokenizer::load_verified(model)?),
        };
        Ok((source, &mut self.tokenizer.insert(entry).1))
    }
}

impl Source<'_> {
    /// Each prompt's responses. Servers keep their own caches, and leave `memory` as it is.
    pub fn generate(
        self,
        job: &Job<'_>,
        generation: &Generation<'_>,
        memory: &mut Memory<'_>,
    ) -> Result<Vec<Vec<Response>>, Failure> {
        let config = job.assignment.config();
        match self {
            Self::Servers { servers, strategy, store, policy } => {
                servers.run(job, (strategy, store.folders()), policy, generation)
            }
            Self::BuiltIn(role) => {
                let backend = Backend::choose(config.placement(ModelRole::ActorInfer))?;
                generation.run(memory, role, backend, config.rollout_token_budget, || {
                    job.check_cancelled()
                })
            }
        }
    }
}
