//! What the trainer holds for one run, and how it relates to a lineage.

use reroll_config::{Config, ModelRole};
use reroll_model::{AdamW, Role, Weights};
use reroll_protocol::{Assignment, Digest, Event, Failure, Job, Lineage, LoggedStep, Metrics};
use reroll_protocol::{OptimizerStep, Policy, PolicyVersion, Setup, Step};

use crate::critic::CriticState;
use crate::{checkpoint, microbatch, records};
use crate::{data::StepData, step::Learner};

pub struct State {
    /// The current policy last, after the trained ones that asynchronous rollouts still need.
    pub policies: Vec<(Policy, Weights)>,
    /// The current policy, with its optimizer.
    pub actor: Role,
    pub optimizer_step: OptimizerStep,
    pub critic: Option<CriticState>,
}

impl State {
    pub fn new(
        policies: Vec<(Policy, Weights)>,
        optimizer: AdamW,
        optimizer_step: OptimizerStep,
        critic: Option<CriticState>,
    ) -> Self {
        let actor = Role::trained(policies[policies.len() - 1].1.clone(), optimizer);
        Self { policies, actor, optimizer_step, critic }
    }

    /// The lineage's checkpoint, or else the initial model.
    pub fn at_start(assignment: &Assignment, lineage: &Lineage) -> Result<Self, Failure> {
        if let Some(saved) = &lineage.checkpoint {
            return checkpoint::load(assignment, saved);
        }
        // A fork may have changed the seed since the first step.
        let first = lineage.steps.first().and_then(|step| assignment.setups.get(&step.config));
        let seed = first.map_or(assignment.config(), |setup| &setup.config).seed;
        let weights = reroll_model::initial_policy(assignment, seed)?;
        let optimizer = AdamW::new(&weights)?;
        let critic = CriticState::initial(assignment.inputs())?;
        Ok(Self::new(vec![(lineage.initial, weights)], optimizer, OptimizerStep(0), critic))
    }

    pub fn policy(&self) -> Policy {
        self.policies[self.policies.len() - 1].0
    }

    pub fn weights(&self) -> &Weights {
        &self.policies[self.policies.len() - 1].1
    }

    pub fn lies_on(&self, lineage: &Lineage) -> bool {
        logged_policies(lineage).any(|policy| policy == self.policy())
    }

    /// The event to log if a policy held here is not the one that the lineage names.
    pub fn rebased(&self, lineage: &Lineage) -> Option<Event> {
        let policies: Vec<_> = self.policies.iter().map(|(policy, _)| *policy).collect();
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
        // Letting go of these first frees their memory as early as possible.
        self.policies.retain(|(policy, _)| {
            policy.version != PolicyVersion(0) && next.0 - policy.version.0 <= config.staleness()
        });
        let metrics = if config.is_offline() {
            let mut model =
                microbatch::training_turn(&mut self.actor, config, ModelRole::ActorTrain)?;
            self.optimizer_step.0 += 1;
            records::train(job, setup, &mut model, (step, batch))?
        } else {
            self.reinforce(config, step, &StepData::fetch(job, config, batch)?)?
        };
        let weights = self.actor.weights()?;
        self.policies.push((Policy { version: next, digest: weights.digest() }, weights));
        Ok(metrics)
    }

    fn reinforce(
        &mut self,
        config: &Config,
        step: Step,
        data: &StepData,
    ) -> Result<Metrics, Failure> {
        let mut metrics = match &mut self.critic {
            Some(critic) => critic.train(config, data, step)?,
            None => Metrics::new(),
        };
        let model = microbatch::training_turn(&mut self.actor, config, ModelRole::ActorTrain)?;
        metrics.extend(Learner { config, model }.train(data, step, &mut self.optimizer_step)?);
        Ok(metrics)
    }
}

fn logged_policies(lineage: &Lineage) -> impl Iterator<Item = Policy> {
    [lineage.start()].into_iter().chain(lineage.steps.iter().map(LoggedStep::policy))
}
