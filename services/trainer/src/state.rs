//! What the trainer holds for one run, and how it relates to a lineage.

use reroll_config::ModelRole;
use reroll_engines::PolicyFolder;
use reroll_model::{AdamW, Role, WeightStore};
use reroll_protocol::{Assignment, Digest, Event, Failure, Job, Lineage, LoggedStep, Metrics};
use reroll_protocol::{OptimizerStep, Policy, PolicyVersion, Setup, Step};

use crate::built_in::Purpose;
use crate::model::Model;
use crate::outside::Ranks;
use crate::policies::HeldPolicy;
use crate::{critic, records};
use crate::{data::StepData, step::Learner};

pub struct State {
    /// The earlier policies that asynchronous rollouts still need, and then the current one.
    pub policies: Vec<HeldPolicy>,
    /// The current policy, with its optimizer.
    pub actor: Model,
    pub optimizer_step: OptimizerStep,
    pub critic: Option<Role>,
}

impl State {
    /// The initial model, as the lineage's first step found it.
    pub fn initial(assignment: &Assignment, lineage: &Lineage) -> Result<Self, Failure> {
        // A fork may have changed the seed since the first step.
        let first = lineage.steps.first().and_then(|step| assignment.setups.get(&step.config));
        let seed = first.map_or(assignment.config(), |setup| &setup.config).seed;
        let (actor, weights) = match assignment.setup().engine(ModelRole::ActorTrain) {
            Some(engine) => (Model::Outside(Ranks::trained(assignment, engine, seed, None)?), None),
            None => {
                let weights = reroll_model::initial_policy(assignment, seed)?;
                let role = Role::trained(weights.clone(), AdamW::new(&weights)?);
                (Model::BuiltIn(role), Some(weights))
            }
        };
        Ok(Self {
            policies: vec![HeldPolicy::new(lineage.initial, weights, None)],
            actor,
            optimizer_step: OptimizerStep(0),
            critic: critic::initial(assignment.inputs())?,
        })
    }

    pub fn policy(&self) -> Policy {
        self.policies[self.policies.len() - 1].policy
    }

    /// The current policy, and the model that holds it.
    pub fn current(&mut self) -> (&mut HeldPolicy, &mut Model) {
        let last = self.policies.len() - 1;
        (&mut self.policies[last], &mut self.actor)
    }

    /// Whether ranks have died, or the policies' folders were deleted when the run ended.
    pub fn is_lost(&mut self) -> bool {
        let mut folders = self.policies.iter().filter_map(|held| held.folder.as_ref());
        folders.any(|folder| !folder.path().exists()) || self.actor.is_lost()
    }

    pub fn publish(&mut self, assignment: &Assignment, store: &WeightStore) -> Result<(), Failure> {
        if assignment.config().plan().reinforcement().is_none() {
            return Ok(());
        }
        let roles = [ModelRole::ActorTrain, ModelRole::ActorInfer];
        if roles.into_iter().any(|role| assignment.setup().engine(role).is_some()) {
            return store.folders().publish(assignment, self.folders(assignment)?);
        }
        let weights =
            self.policies.iter().filter_map(|held| Some((held.policy, held.weights.clone()?)));
        store.publish(assignment, &Vec::from_iter(weights))
    }

    /// The Hugging Face folder of each policy held here, except for the initial model.
    pub fn folders(
        &mut self,
        assignment: &Assignment,
    ) -> Result<Vec<(Policy, PolicyFolder)>, Failure> {
        let mut current = Some(&mut self.actor);
        let trained =
            self.policies.iter_mut().rev().filter(|held| held.policy.version != PolicyVersion(0));
        trained.map(|held| Ok((held.policy, held.folder(assignment, current.take())?))).collect()
    }

    pub fn lies_on(&self, lineage: &Lineage) -> bool {
        logged_policies(lineage).any(|policy| policy == self.policy())
    }

    /// The event to log if a policy held here is not the one that the lineage names.
    pub fn rebased(&self, lineage: &Lineage) -> Option<Event> {
        let policies: Vec<_> = self.policies.iter().map(|held| held.policy).collect();
        let differs = logged_policies(lineage).any(|logged| {
            policies.iter().any(|own| own.version == logged.version && *own != logged)
        });
        differs.then_some(Event::Rebased { policies })
    }

    /// Trains one step. After a failure the state is half updated, and must be dropped.
    pub fn train(
        &mut self,
        job: &Job<'_>,
        setup: &Setup,
        step: Step,
        batch: Digest,
    ) -> Result<Metrics, Failure> {
        let version = self.policy().version;
        if step.policy() != version {
            return Err(Failure::fatal(format!("step {step} cannot start from policy {version}")));
        }
        let (config, next) = (&setup.config, version.next());
        let (assignment, (held, actor)) = (job.assignment, self.current());
        let has_servers = assignment.setup().engine(ModelRole::ActorInfer).is_some();
        let parent_probe = has_servers.then(|| held.probe(assignment, actor)).transpose()?;
        if held.weights.is_none() && config.staleness() > 0 && version != PolicyVersion(0) {
            held.folder(assignment, Some(actor))?;
        }
        // Letting go of these first frees their memory as early as possible.
        self.policies.retain(|HeldPolicy { policy, .. }| {
            policy.version != PolicyVersion(0) && next.0 - policy.version.0 <= config.staleness()
        });
        let metrics = if let Some((_, objective)) = config.plan().records() {
            let mut model = self.actor.engine(config, ModelRole::ActorTrain, Purpose::Training)?;
            self.optimizer_step.0 += 1;
            records::train(job, (setup, objective), &mut *model, (step, batch))?
        } else {
            let data = StepData::fetch(job, config, batch)?;
            let mut metrics = match &mut self.critic {
                Some(role) => critic::train(role, config, &data, step)?,
                None => Metrics::new(),
            };
            let model = self.actor.engine(config, ModelRole::ActorTrain, Purpose::Training)?;
            let mut learner = Learner { config, model };
            metrics.extend(learner.train(&data, step, &mut self.optimizer_step)?);
            metrics
        };
        let (digest, weights) = match &mut self.actor {
            Model::Outside(ranks) => (ranks.digest()?, None),
            Model::BuiltIn(role) => {
                role.weights().map(|weights| (weights.digest(), Some(weights)))?
            }
        };
        let trained = HeldPolicy::new(Policy { version: next, digest }, weights, None);
        self.policies.push_mut(trained).parent_probe = parent_probe;
        Ok(metrics)
    }
}

fn logged_policies(lineage: &Lineage) -> impl Iterator<Item = Policy> {
    [lineage.start()].into_iter().chain(lineage.steps.iter().map(LoggedStep::policy))
}
