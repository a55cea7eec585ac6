//! The environment service: plays a cohort of episodes against the policy, and logs every turn.

mod arena;
mod cohort;
mod environment;
mod episode;
mod games;
mod gate;
mod manager;
mod math;
mod program;
mod python_tool;
#[cfg(test)]
mod tests;
mod tool_calls;
mod tools;

use arena::{Arena, Configured};
use environment::{Call, Fault};
use indexmap::IndexMap;
use reroll_config::ENVIRONMENTS_JUDGE;
use reroll_protocol::Shard;
use reroll_protocol::{Digest, Event, Failure, Group, GroupRef, Job, Prompt, Prompts, Rollouts};
use reroll_protocol::{Service, Split, Task, encode};
use std::collections::BTreeSet;

/// Environments that are kept warm besides those of the task at hand.
const IDLE_ARENAS_MAX: usize = 8;

/// Serves the generate tasks of agentic runs.
pub struct EnvironmentService {
    rollouts: Box<dyn Rollouts>,
    /// By the digest of all that they were opened from; the last one used comes last.
    arenas: IndexMap<Digest, Configured>,
}

impl EnvironmentService {
    pub fn new(rollouts: impl Rollouts + 'static) -> Self {
        Self { rollouts: Box::new(rollouts), arenas: IndexMap::new() }
    }

    fn open_arenas(&mut self, job: &Job<'_>, prompts: &[Prompt]) -> Result<(), Failure> {
        let tags = BTreeSet::from_iter(prompts.iter().map(|prompt| &prompt.tag));
        for tag in &tags {
            let key = arena_key(job, tag);
            let arena =
                self.arenas.shift_remove(&key).map_or_else(|| Configured::open(job, tag), Ok)?;
            self.arenas.insert(key, arena);
        }
        self.arenas.drain(..self.arenas.len().saturating_sub(tags.len() + IDLE_ARENAS_MAX));
        Ok(())
    }
}

fn arena_key(job: &Job<'_>, tag: &str) -> Digest {
    let (config, inputs) = (job.assignment.config(), job.assignment.inputs());
    let variables = program::variables(config).written();
    Digest::of(&encode(&(tag, config.custom_envs.get(tag), inputs.graders.get(tag), variables)))
}

/// Starts one episode of the tag's environment, to show that it can run here.
pub fn try_out(job: &Job<'_>, tag: &str) -> Result<(), Failure> {
    let arena = Configured::open(job, tag)?;
    // No model is loaded for a trial, so it ends well at its first question to a judge.
    let judge = |_| match job.assignment.config().local_judge(ENVIRONMENTS_JUDGE) {
        Some(_) => Err(Fault::Cancelled),
        None => Err(Fault::Broken(cohort::NO_JUDGE.into())),
    };
    let started = arena
        .make(&Prompt::default(), "trial", 0)
        .reset(&Call { is_cancelled: &|| false, judge: &judge }, 0);
    match started {
        Err(Fault::Broken(cause)) => Err(Failure::invalid(format!("custom_envs.{tag}: {cause}"))),
        _ => Ok(()),
    }
}

impl Service for EnvironmentService {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        let (task, config) = (&job.assignment.task, job.assignment.config());
        let &Task::Play(Shard { round, shard, prompts, policy }) = task else {
            return Err(job.misrouted());
        };
        let Prompts(prompts) = job.get(prompts)?;
        self.open_arenas(job, &prompts)?;
        let arena = |prompt: &Prompt| &self.arenas[&arena_key(job, &prompt.tag)] as &dyn Arena;
        let entrants = Vec::from_iter(prompts.iter().map(|prompt| (prompt, arena(prompt))));
        let layout = match round.split {
            Split::Train => config.train_episodes(),
            Split::Validation => config.val_episodes(),
        };
        let played = cohort::play(job, &mut *self.rollouts.open(job)?, layout, &entrants)?;

        let setbacks = Vec::from_iter(played.iter().flatten().flat_map(|it| &it.setbacks));
        let remark = setbacks.first().map(|first| Event::TaskFailed {
            step: round.step,
            task: task.to_string(),
            reason: format!("{} attempts at episodes failed: {first:.1000}", setbacks.len()),
        });
        let (mut groups, mut tokens) = (Vec::new(), 0);
        for (mut prompt, members) in prompts.into_iter().zip(played) {
            let (responses, episodes): (Vec<_>, Vec<_>) =
                members.into_iter().map(|it| (it.response, it.episode)).unzip();
            tokens += responses.iter().map(|response| response.ids.len() as u64).sum::<u64>();
            let first_turn = episodes.iter().find_map(|episode| episode.turns.first());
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
