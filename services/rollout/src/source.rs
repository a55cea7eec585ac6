//! What a worker samples from: its own copy of a policy, or the run's servers.

use reroll_text::PolicyText;
use std::collections::{BTreeMap, btree_map::Entry};

use reroll_config::{ModelRole, Strategy};
use reroll_engines::PolicyFolder;
use reroll_model::{Backend, Role, WeightStore};
use reroll_protocol::{Assignment, Digest, Failure, Job, Policy, Response};
use reroll_text::Tokenizer;

use crate::{generate::Generation, request::Request, servers::Servers, stepper::Memory};

pub struct Sources {
    store: WeightStore,
    servers: Servers,
    /// The loaded policies: those that cohorts are playing with, and the last one used, which the
    /// next task most likely needs too.
    policies: BTreeMap<Policy, Role>,
    /// The last tokenizer used, by its model's digest.
    tokenizer: Option<(Digest, Tokenizer)>,
}

/// One policy, ready to be sampled from.
pub struct Source<'a> {
    pub tokenizer: &'a mut Tokenizer,
    pub engine: Engine<'a>,
}

pub enum Engine<'a> {
    BuiltIn(&'a mut Role),
    Servers { servers: &'a Servers, strategy: Strategy, policy: Policy, folder: PolicyFolder },
}

impl Sources {
    pub fn new(store: WeightStore, servers: Servers) -> Self {
        Self { store, servers, policies: BTreeMap::new(), tokenizer: None }
    }

    pub fn retain(&mut self, is_needed: impl Fn(Policy) -> bool) {
        self.policies.retain(|&held, _| is_needed(held));
    }

    pub fn get(&mut self, assignment: &Assignment, policy: Policy) -> Result<Source<'_>, Failure> {
        let strategy = assignment.setup().engine(ModelRole::ActorInfer);
        let engine = match (strategy, self.policies.entry(policy)) {
            (Some(strategy), _) => {
                let folder = self.store.folders().fetch(assignment, policy)?;
                Engine::Servers { servers: &self.servers, strategy, policy, folder }
            }
            (None, Entry::Occupied(held)) => Engine::BuiltIn(held.into_mut()),
            (None, Entry::Vacant(slot)) => {
                Engine::BuiltIn(slot.insert(Role::frozen(self.store.fetch(assignment, policy)?)))
            }
        };
        if let Engine::BuiltIn(role) = &engine {
            role.weights()?.record_up_to(self.store.recording_room(assignment, policy));
        }
        let (config, inputs) = (assignment.config(), assignment.inputs());
        let key = PolicyText::key(config, inputs);
        let entry = match self.tokenizer.take().filter(|(held, _)| *held == key) {
            Some(entry) => entry,
            None => (key, PolicyText::load(config, inputs, assignment.started_ms)?.tokenizer),
        };
        Ok(Source { tokenizer: &mut self.tokenizer.insert(entry).1, engine })
    }
}

impl Source<'_> {
    /// Each prompt's responses. Servers keep their own caches, and leave `memory` as it is.
    pub fn generate(
        &mut self,
        job: &Job<'_>,
        requests: &[Request],
        memory: &mut Memory<'_>,
    ) -> Result<Vec<Vec<Response>>, Failure> {
        let config = job.assignment.config();
        let generation = Generation {
            tokenizer: self.tokenizer,
            log_prob_temperature: config.log_prob_temperature() as f32,
            budget_tokens: config.rollout_token_budget,
        };
        match &mut self.engine {
            Engine::Servers { servers, strategy, policy, folder } => {
                servers.run(job, *strategy, (*policy, folder.clone()), self.tokenizer, requests)
            }
            Engine::BuiltIn(role) => {
                let backend = Backend::choose(config.placement(ModelRole::ActorInfer))?;
                generation.answer(job, (role, backend), requests, memory)
            }
        }
    }
}
