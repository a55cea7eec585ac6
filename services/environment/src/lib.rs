//! The environment service: plays a cohort of episodes against the policy, and logs every turn.

mod agent;
mod cohort;
mod environment;
mod episode;
mod factory;
mod games;
mod manager;
mod math;
mod program;
mod python_tool;
mod semaphore;
#[cfg(test)]
mod tests;
mod tools;

pub use agent::try_out as try_out_agent;
use environment::{Call, Fault};
use episode::Finished;
use factory::{EnvFactory, Factory};
use indexmap::IndexMap;
use reroll_config::ENVIRONMENTS_JUDGE;
use reroll_protocol::Shard;
use reroll_protocol::{Digest, Event, Failure, Group, GroupRef, Job, Prompt, Prompts, Rollouts};
use reroll_protocol::{Service, Split, Task, encode};
use std::collections::BTreeSet;

/// Environments that are kept warm besides those of the task at hand.
const IDLE_FACTORIES_MAX: usize = 8;

/// Plays the episodes of environments and of agents.
pub struct EnvironmentService {
    rollouts: Box<dyn Rollouts>,
    /// Keyed by [`factory_key`], with the most recently used last.
    factories: IndexMap<Digest, Factory>,
    agents: agent::Agents,
}

impl EnvironmentService {
    pub fn new(rollouts: impl Rollouts + 'static) -> Self {
        Self {
            rollouts: Box::new(rollouts),
            factories: IndexMap::new(),
            agents: Default::default(),
        }
    }

    fn play(
        &mut self,
        job: &Job<'_>,
        split: Split,
        prompts: &[Prompt],
    ) -> Result<Vec<Vec<Finished>>, Failure> {
        let config = job.assignment.config();
        if config.plan().agent().is_some() {
            let sampling =
                if split == Split::Train { config.sampling() } else { config.val_sampling() };
            return self.agents.play(
                job,
                &mut *self.rollouts.open(job)?,
                sampling.num_return_sequences,
                prompts,
            );
        }
        self.open_factories(job, prompts)?;
        let factory =
            |prompt: &Prompt| &self.factories[&factory_key(job, &prompt.tag)] as &dyn EnvFactory;
        let to_play = Vec::from_iter(prompts.iter().map(|prompt| (prompt, factory(prompt))));
        let layout =
            if split == Split::Train { config.train_episodes() } else { config.val_episodes() };
        cohort::play(job, &mut *self.rollouts.open(job)?, layout, &to_play)
    }

    fn open_factories(&mut self, job: &Job<'_>, prompts: &[Prompt]) -> Result<(), Failure> {
        let tags = BTreeSet::from_iter(prompts.iter().map(|prompt| &prompt.tag));
        for tag in &tags {
            let key = factory_key(job, tag);
            let factory =
                self.factories.shift_remove(&key).map_or_else(|| Factory::open(job, tag), Ok)?;
            self.factories.insert(key, factory);
        }
        self.factories
            .drain(..self.factories.len().saturating_sub(tags.len() + IDLE_FACTORIES_MAX));
        Ok(())
    }
}

fn factory_key(job: &Job<'_>, tag: &str) -> Digest {
    let (config, inputs) = (job.assignment.config(), job.assignment.inputs());
    let variables = program::variables(config).written();
    Digest::of(&encode(&(tag, config.custom_envs.get(tag), inputs.graders.get(tag), variables)))
}

/// Starts one episode of the tag's environment, to show that it can run here.
pub fn try_out(job: &Job<'_>, tag: &str) -> Result<(), Failure> {
    let factory = Factory::open(job, tag)?;
    // A trial loads no model, so it stops, as a success, when the environment asks the judge.
    let judge = |_| match job.assignment.config().local_judge(ENVIRONMENTS_JUDGE) {
        Some(_) => Err(Fault::Cancelled),
        None => Err(Fault::Broken(cohort::NO_JUDGE.into())),
    };
    let started = factory
        .make(&Prompt::default(), "trial", 0)
        .reset(&Call { is_cancelled: &|| false, judge: &judge }, 0);
    match started {
        Err(Fault::Broken(cause)) => Err(Failure::invalid(format!("custom_envs.{tag}: {cause}"))),
        _ => Ok(()),
    }
}

impl Service for EnvironmentService {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        let task = &job.assignment.task;
        let &Task::Play(Shard { round, shard, prompts, policy }) = task else {
            return Err(job.misrouted());
        };
        let Prompts(prompts) = job.get(prompts)?;
        let played = self.play(job, round.split, &prompts)?;

        let failures = Vec::from_iter(played.iter().flatten().flat_map(|it| &it.failures));
        let remark = failures.first().map(|first| Event::TaskFailed {
            step: round.step,
            task: task.to_string(),
            reason: format!("{} attempts at episodes failed: {first:.1000}", failures.len()),
        });
        let (mut groups, mut tokens) = (Vec::new(), 0);
        for (mut prompt, members) in prompts.into_iter().zip(played) {
            let (responses, episodes): (Vec<_>, Vec<_>) =
                members.into_iter().map(|it| (it.response, it.episode)).unzip();
            tokens += responses.iter().map(|response| response.ids.len() as u64).sum::<u64>();
            let mut turns = episodes.iter().flat_map(|episode| &episode.turns);
            let first_turn = turns.find(|turn| turn.call.is_none_or(|call| call.number == 0));
            prompt.text = first_turn.map(|turn| turn.observation.clone()).unwrap_or_default();
            let (index, domain) = (prompt.index, prompt.domain.clone());
            let blob = job.put(&Group { prompt, policy: policy.version, responses, episodes })?;
            groups.push(GroupRef { index, domain, blob });
        }
        let policy = policy.version;
        let generated = Event::GroupsGenerated { round, shard, policy, groups, tokens };
        Ok(remark.into_iter().chain([generated]).collect())
    }
}
