//! What a trainer keeps of one run between tasks, and how it serves each task from that.

use reroll_config::{ModelRole, StrategyArgs};
use reroll_engines::EngineLock;
use reroll_model::WeightStore;
use reroll_protocol::{ConfigVersion, Digest, Event, Failure, Job, Lineage};
use reroll_protocol::{Policy, Role, Setup, Step, Task};

use crate::data::fetch_groups;
use crate::frozen::{self, FrozenModels};
use crate::state::State;
use crate::{checkpoint, critic, records};

#[derive(Default)]
pub struct RunCache {
    state: Option<State>,
    /// The train task that led to `state`, and its answer.
    answered: Option<(TrainKey, Vec<Event>)>,
    frozen: FrozenModels,
    validation: records::ValidationCache,
    /// The settings and GPUs that each outside engine was started with.
    launches: Vec<(StrategyArgs, Vec<u32>)>,
    /// Held while its models are on GPUs that rollout servers use too. It is dropped after them.
    pub turn: Option<EngineLock>,
    /// How often the turn has been looked at since the last task.
    pub idle_polls: u32,
}

/// What decides a train task's result, whichever checkpoint its lineage starts from.
#[derive(PartialEq)]
struct TrainKey {
    parent: Policy,
    batch: Digest,
    config: ConfigVersion,
}

impl RunCache {
    /// Forgets ranks that have died, or that `setup` would start in another way.
    pub fn drop_unusable(&mut self, setup: &Setup) {
        let config = &setup.config;
        let has_ranks =
            |&role: &ModelRole| role != ModelRole::ActorInfer && setup.engine(role).is_some();
        let launch = |role| (config.strategy(role), config.placement(role).gpus.to_vec());
        let launches =
            Vec::from_iter(config.model_roles().into_iter().filter(has_ranks).map(launch));
        if self.launches != launches {
            *self = Self { launches, turn: self.turn.take(), ..Self::default() };
        }
        if self.state.as_mut().is_some_and(State::is_lost) {
            (self.state, self.answered) = (None, None);
        }
    }

    /// Frees the GPUs that outside engines hold, and lets others have them.
    pub fn end_turn(&mut self) {
        self.state.iter_mut().for_each(|state| state.actor.park());
        self.frozen.park();
        self.turn = None;
    }

    pub fn serve(&mut self, job: &Job<'_>, store: &WeightStore) -> Result<Vec<Event>, Failure> {
        let assignment = job.assignment;
        match &assignment.task {
            Task::LogProbs { step, shard, groups } => {
                let log_probs = self.frozen.reference(job, &fetch_groups(job, groups)?)?;
                Ok(vec![computed(job, *step, *shard, Role::Reference, &log_probs)?])
            }
            Task::Teach { step, shard, groups } => {
                let lessons = self.frozen.lessons(job, &fetch_groups(job, groups)?)?;
                Ok(vec![computed(job, *step, *shard, Role::Teacher, &lessons)?])
            }
            Task::Validate { step, groups, lineage } => {
                let state = self.reach_head(job, lineage)?;
                let state = self.state.insert(state);
                let frozen = (&mut self.frozen, &mut self.validation);
                let evaluation =
                    Box::new(records::validate(job, &mut state.actor, frozen, groups)?);
                let evaluated = Event::Evaluated { step: *step, evaluation };
                Ok(state.rebased(lineage).into_iter().chain([evaluated]).collect())
            }
            Task::Values { step, shard, groups, lineage } => {
                let state = self.reach_head(job, lineage)?;
                let state = self.state.insert(state);
                let critic = state.critic.as_mut();
                let critic = critic.ok_or_else(|| Failure::fatal("the run has no critic"))?;
                let values =
                    frozen::by_response(&Vec::from_iter(&fetch_groups(job, groups)?), |rows| {
                        critic::values(critic, assignment.config(), rows, || job.check_cancelled())
                    })?;
                let computed = computed(job, *step, *shard, Role::Critic, &values)?;
                Ok(state.rebased(lineage).into_iter().chain([computed]).collect())
            }
            Task::Train { step, lineage, batch } => {
                let events = self.train(job, *step, lineage, *batch)?;
                self.state.iter_mut().try_for_each(|state| state.publish(assignment, store))?;
                Ok(events)
            }
            Task::Publish { lineage, .. } | Task::Checkpoint { lineage } => {
                let state = self.reach_head(job, lineage)?;
                let state = self.state.insert(state);
                state.publish(assignment, store)?;
                let done = if let Task::Checkpoint { .. } = assignment.task {
                    Event::CheckpointSaved(checkpoint::save(state, assignment)?)
                } else {
                    Event::WeightsPublished { policy: state.policy().version }
                };
                Ok(state.rebased(lineage).into_iter().chain([done]).collect())
            }
            _ => Err(job.misrouted()),
        }
    }

    /// Takes the state out of the cache, brought to the lineage's head. A cancelled catch-up leaves
    /// its progress there; a failed step leaves nothing.
    pub fn reach_head(&mut self, job: &Job<'_>, lineage: &Lineage) -> Result<State, Failure> {
        let held = self.state.take().filter(|state| state.lies_on(lineage));
        if held.as_ref().is_none_or(|state| state.policy() != lineage.head()) {
            self.answered = None;
        }
        let mut state = match (held, &lineage.checkpoint) {
            (Some(held), _) => held,
            (None, Some(saved)) => checkpoint::load(job.assignment, saved)?,
            (None, None) => State::initial(job.assignment, lineage)?,
        };
        let reached = state.policy().version.step();
        for logged in lineage.steps.iter().filter(|logged| logged.step >= reached) {
            if let Err(cancelled) = job.check_cancelled() {
                self.state = Some(state);
                return Err(cancelled);
            }
            let setup = job.assignment.setups.get(&logged.config).ok_or_else(|| {
                Failure::fatal(format!("the task lacks the config of step {}", logged.step))
            })?;
            state.train(job, setup, logged.step, logged.batch)?;
        }
        Ok(state)
    }

    fn train(
        &mut self,
        job: &Job<'_>,
        step: Step,
        lineage: &Lineage,
        batch: Digest,
    ) -> Result<Vec<Event>, Failure> {
        let key = TrainKey { parent: lineage.head(), batch, config: job.assignment.config_version };
        if let Some((_, events)) = self.answered.as_ref().filter(|(done, _)| *done == key) {
            return Ok(events.clone());
        }
        self.answered = None;
        let mut state = self.reach_head(job, lineage)?;
        if let Err(cancelled) = job.check_cancelled() {
            self.state = Some(state);
            return Err(cancelled);
        }
        let mut events = Vec::from_iter(state.rebased(lineage));
        let metrics = state.train(job, job.assignment.setup(), step, batch)?;
        let (weights, optimizer_step) = (state.policy().digest, state.optimizer_step);
        events.push(Event::StepTrained { step, weights, optimizer_step, metrics });
        self.state = Some(state);
        self.answered = Some((key, events.clone()));
        Ok(events)
    }
}

/// Stores each group's `outputs` as a blob, and returns the event that names them.
fn computed(
    job: &Job<'_>,
    step: Step,
    shard: u32,
    role: Role,
    outputs: &[impl serde::Serialize],
) -> Result<Event, Failure> {
    let blobs = outputs.iter().map(|output| job.put(output)).collect::<Result<_, _>>()?;
    Ok(Event::LogProbsComputed { step, shard, role, blobs })
}
