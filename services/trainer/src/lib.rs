//! Batches to new weights, with the built-in engine or an outside one; also the outputs of the
//! reference, the teachers and the critic.

mod built_in;
mod checkpoint;
mod critic;
mod data;
mod engine;
mod frozen;
mod microbatch;
mod outside;
mod policies;
mod records;
mod state;
mod step;

use reroll_config::{ModelRole, StrategyArgs};
use reroll_engines::{PolicyFolder, Turn};
use reroll_model::{PolicyShape, TaskThreads, WeightStore, Weights};
use reroll_protocol::{ConfigVersion, Digest, Event, Failure, Group, Job, Lineage};
use reroll_protocol::{Policy, PolicyVersion, Role, RunId, Service, Step, Task};

pub use crate::microbatch::DEFAULT_TOKENS as DEFAULT_MICROBATCH_TOKENS;
pub use crate::microbatch::KEPT_ACTIVATION_BYTES_MAX;
use crate::{frozen::FrozenModels, state::State};

/// Each one holds several copies of a model.
const CACHED_RUNS_MAX: usize = 2;

/// Serves every task that needs a forward pass, and those that publish and save.
pub struct TrainerService {
    store: WeightStore,
    /// The most recently served comes last.
    runs: Vec<(RunId, RunCache)>,
}

#[derive(Default)]
struct RunCache {
    state: Option<State>,
    /// The train task that led to `state`, and its answer.
    answered: Option<(TrainKey, Vec<Event>)>,
    frozen: FrozenModels,
    guides: records::KnownGuides,
    /// What its outside engines were started with.
    launches: Vec<(StrategyArgs, Vec<u32>)>,
}

/// What decides a train task's result, whichever checkpoint its lineage starts from.
#[derive(PartialEq)]
struct TrainKey {
    parent: Policy,
    batch: Digest,
    config: ConfigVersion,
}

impl TrainerService {
    pub fn new(store: WeightStore) -> Self {
        reroll_model::tune_allocator();
        Self { store, runs: Vec::new() }
    }
}

impl Service for TrainerService {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        let _threads = TaskThreads::start(job.assignment)?;
        let run = &job.assignment.run;
        // Taken out while it is in use, so that a panic cannot leave half an update behind.
        let position = self.runs.iter().position(|(id, _)| id == run);
        let mut cache = position.map(|index| self.runs.remove(index).1).unwrap_or_default();
        // Outside engines take whole GPUs, which leaves no room for another run's.
        let kept = if job.assignment.inputs().engines.is_empty() { CACHED_RUNS_MAX - 1 } else { 0 };
        self.runs.drain(..self.runs.len().saturating_sub(kept));
        let (setup, config) = (job.assignment.setup(), job.assignment.config());
        let has_ranks =
            |&role: &ModelRole| role != ModelRole::ActorInfer && setup.engine(role).is_some();
        let launch = |role| (config.strategy(role), config.placement(role).gpus.to_vec());
        let launches =
            Vec::from_iter(config.model_roles().into_iter().filter(has_ranks).map(launch));
        if cache.launches != launches {
            cache = RunCache { launches, ..RunCache::default() };
        }
        if cache.state.as_mut().is_some_and(State::is_lost) {
            (cache.state, cache.answered) = (None, None);
        }
        let answer = Turn::on_devices(job).and_then(|turn| {
            let answer = cache.serve(job, &self.store);
            turn.iter().for_each(|_| cache.park());
            answer
        });
        self.runs.push((run.clone(), cache));
        answer
    }
}

impl RunCache {
    fn park(&mut self) {
        self.state.iter_mut().for_each(|state| state.actor.park());
        self.frozen.park();
    }

    fn serve(&mut self, job: &Job<'_>, store: &WeightStore) -> Result<Vec<Event>, Failure> {
        let assignment = job.assignment;
        match &assignment.task {
            Task::LogProbs { step, shard, groups } => {
                let blobs = put_each(job, &self.frozen.reference(job, &fetch(job, groups)?)?)?;
                let (step, shard, role) = (*step, *shard, Role::Reference);
                Ok(vec![Event::LogProbsComputed { step, shard, role, blobs }])
            }
            Task::Teach { step, shard, groups } => {
                let blobs = put_each(job, &self.frozen.lessons(job, &fetch(job, groups)?)?)?;
                let (step, shard, role) = (*step, *shard, Role::Teacher);
                Ok(vec![Event::LogProbsComputed { step, shard, role, blobs }])
            }
            Task::Validate { step, groups, lineage } => {
                let state = self.reach_head(job, lineage)?;
                let state = self.state.insert(state);
                let frozen = (&mut self.frozen, &mut self.guides);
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
                let values = frozen::by_response(&Vec::from_iter(&fetch(job, groups)?), |rows| {
                    critic.values(assignment.config(), rows, || job.check_cancelled())
                })?;
                let blobs = put_each(job, &values)?;
                let (step, shard, role) = (*step, *shard, Role::Critic);
                let computed = Event::LogProbsComputed { step, shard, role, blobs };
                Ok(state.rebased(lineage).into_iter().chain([computed]).collect())
            }
            Task::Train { step, lineage, batch } => {
                let events = self.train(job, *step, lineage, *batch)?;
                self.state.iter_mut().try_for_each(|state| state.publish(assignment, store))?;
                Ok(events)
            }
            Task::Publish { lineage, .. } => {
                let (state, rebased) = self.publish_head(job, lineage, store)?;
                let published = Event::WeightsPublished { policy: state.policy().version };
                Ok(rebased.into_iter().chain([published]).collect())
            }
            Task::Checkpoint { lineage } => {
                let (state, rebased) = self.publish_head(job, lineage, store)?;
                let saved = Event::CheckpointSaved(checkpoint::save(state, assignment)?);
                Ok(rebased.into_iter().chain([saved]).collect())
            }
            _ => Err(job.misrouted()),
        }
    }

    /// Takes the state out of the cache, brought to the lineage's head. A cancelled catch-up leaves
    /// its progress there; a failed step leaves nothing.
    fn reach_head(&mut self, job: &Job<'_>, lineage: &Lineage) -> Result<State, Failure> {
        let held = self.state.take().filter(|state| state.lies_on(lineage));
        if held.as_ref().is_none_or(|state| state.policy() != lineage.head()) {
            self.answered = None;
        }
        let mut state = held.map_or_else(|| State::at_start(job.assignment, lineage), Ok)?;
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

    fn publish_head(
        &mut self,
        job: &Job<'_>,
        lineage: &Lineage,
        store: &WeightStore,
    ) -> Result<(&mut State, Option<Event>), Failure> {
        let state = self.reach_head(job, lineage)?;
        let state = self.state.insert(state);
        state.publish(job.assignment, store)?;
        let rebased = state.rebased(lineage);
        Ok((state, rebased))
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

fn fetch(job: &Job<'_>, groups: &[Digest]) -> Result<Vec<Group>, Failure> {
    groups.iter().map(|&blob| job.get(blob)).collect()
}

fn put_each<T: serde::Serialize>(job: &Job<'_>, values: &[T]) -> Result<Vec<Digest>, Failure> {
    values.iter().map(|value| job.put(value)).collect()
}

/// The weights at the head of the job's lineage, without writing to the run. They come from a
/// published file or a checkpoint if one has the head's digest, and are rebuilt otherwise. A rebuild
/// on another kind of CPU may end on another digest, which the caller can see from the result.
pub fn head_weights(job: &Job<'_>) -> Result<Weights, Failure> {
    let assignment = job.assignment;
    let lineage = assignment.task.lineage().ok_or_else(|| job.misrouted())?;
    let head = lineage.head();
    let _threads = TaskThreads::start(assignment)?;
    if head.version == PolicyVersion(0) {
        return reroll_model::initial_policy(assignment, assignment.config().seed);
    }
    let shape = PolicyShape::of(assignment)?;
    let files =
        [assignment.folder.published(head), checkpoint::weights_path(&assignment.folder, head)];
    match files.iter().find_map(|path| shape.load(path, head.digest).ok()) {
        Some(weights) => Ok(weights),
        None => {
            let rebuilt = RunCache::default().reach_head(job, lineage)?.current().0.weights.take();
            rebuilt.ok_or_else(|| Failure::fatal("an outside engine has trained this run"))
        }
    }
}

/// As [`head_weights`] where an outside engine trains, with the digest; None where it does not.
pub fn head_folder(job: &Job<'_>) -> Result<Option<(PolicyFolder, Digest)>, Failure> {
    let assignment = job.assignment;
    let lineage = assignment.task.lineage().ok_or_else(|| job.misrouted())?;
    let head = lineage.head();
    if assignment.setup().engine(ModelRole::ActorTrain).is_none() {
        return Ok(None);
    }
    let saved = checkpoint::policy_folder(&assignment.folder, head);
    if let Some(checkpoint) =
        lineage.checkpoint.as_ref().filter(|it| it.policy == head && saved.exists())
    {
        checkpoint::verify(&assignment.folder.checkpoint(head), &checkpoint.files)?;
        return Ok(Some((PolicyFolder::at(saved), head.digest)));
    }
    let _threads = TaskThreads::start(assignment)?;
    let mut state = RunCache::default().reach_head(job, lineage)?;
    let (held, actor) = state.current();
    Ok(Some((held.folder(assignment, Some(actor))?, held.policy.digest)))
}
