//! What a user may ask of a run, and the event that each request comes to.

use crate::state::Pipeline;
use crate::{State, Waiting, pin_graders};
use anyhow::{Result, bail};
use reroll_config::{Changes, Config, Scope, sets_length, why_fixed};
use reroll_protocol::{
    ChangeSource, Event, Failure, Inputs, ModelSource, Policy, RunFolder, Setup, Step,
};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// Finds and checks a config's model and data, so that bad ones are refused before they are logged.
pub trait Preflight {
    /// Finds all of the config's models and data files, as for a new run.
    fn resolve(&self, config: &Config) -> Result<Inputs>;
    /// Keeps the files of `known`, except those whose keys `changes` names.
    fn update(&self, config: &Config, known: &Inputs, changes: &Changes) -> Result<Inputs>;
    /// Loads the data, and refuses what cannot run.
    fn inspect(&self, setup: &Setup) -> Result<()>;
    /// Whether the key is a batch size that the launched file leaves to the machine. A run that
    /// exists keeps its own value.
    fn is_open_size(&self, key: &str) -> bool;
    /// The values for those keys that suit this machine's GPUs.
    fn batch_sizes(&self, setup: &Setup) -> Changes;
    /// Finds a model by its folder or its name on the hub, if it is on this machine.
    fn find_model(&self, name: &str) -> Option<ModelSource>;
    /// The file that the config being launched was read from.
    fn config_file(&self) -> Option<&Path>;
    /// Refuses a stored run that would run a program which the user has not allowed.
    fn authorize(&self, folder: &RunFolder, state: &State) -> Result<()>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Set { source: ChangeSource, changes: Changes, inputs: Option<Box<Inputs>> },
    Prune(Vec<Policy>),
    Pause,
    Resume,
    Stop,
}

/// The command for these changes, once they have been checked against the model and the data.
pub fn change_settings(
    state: &State,
    source: ChangeSource,
    changes: Changes,
    preflight: &dyn Preflight,
) -> Result<Command> {
    let known = state.latest();
    refuse_fixed(&known.config, &changes, Scope::Live)?;
    let config = changed_config(&known.config, &changes, state.next_step())?;
    let setup = changed_setup(config, &known.inputs, &changes, preflight)?;
    let data_use = |config: &Config| {
        (
            config.domain_quotas(),
            Vec::from_iter(config.rewards.values().map(|reward| reward.worker_cls)),
            config.agent.clone(),
            config.exclude_rows.clone(),
            config.sequence_length(),
            config.val_sequence_length,
            Vec::from_iter(config.played_envs().map(|(tag, env)| (tag.clone(), env.clone()))),
        )
    };
    if data_use(&setup.config) != data_use(&known.config) {
        preflight.inspect(&setup)?;
    }
    let inputs = (setup.inputs != known.inputs).then(|| Box::new(setup.inputs));
    Ok(Command::Set { source, changes, inputs })
}

/// The setup for `config`, which already includes `changes`. Files that they name are found anew.
pub(crate) fn changed_setup(
    config: Config,
    known: &Inputs,
    changes: &Changes,
    preflight: &dyn Preflight,
) -> Result<Setup> {
    Ok(pin_graders(Setup { inputs: preflight.update(&config, known, changes)?, config }, changes)?)
}

pub(crate) fn refuse_fixed(
    config: &Config,
    changes: &Changes,
    scope: Scope,
) -> Result<(), Failure> {
    let refusals: Vec<_> = changes
        .iter()
        .filter_map(|(key, new)| {
            Some(format!(
                "{key} cannot change from {} to {new}: {}",
                config.get(key),
                why_fixed(key, scope)?
            ))
        })
        .collect();
    if refusals.is_empty() { Ok(()) } else { Err(Failure::invalid(refusals.join("\n"))) }
}

pub(crate) fn changed_config(
    config: &Config,
    changes: &Changes,
    first_step: Step,
) -> Result<Config, Failure> {
    let (had_critic, pipeline) = (config.has_critic(), Pipeline::of(config));
    let config = config.with_changes(changes).map_err(Failure::invalid)?;
    config.validate().map_err(Failure::invalid)?;
    if config.has_critic() != had_critic {
        return Err(Failure::invalid(
            "adv_estimator cannot change to or from gae: a critic is trained from the first step on; start a new run",
        ));
    }
    if !std::ptr::eq(Pipeline::of(&config), pipeline) {
        return Err(Failure::invalid(
            "a run cannot gain or lose its agent, or the `rewards` that grade one; start a new run",
        ));
    }
    if changes.contains_key("max_steps") && config.max_steps < first_step.0 {
        return Err(Failure::invalid(format!(
            "max_steps cannot be {}: {first_step} steps have begun",
            config.max_steps
        )));
    }
    Ok(config)
}

impl Command {
    /// The event to log, if any, and what to tell the user once it is durable.
    pub(crate) fn decide(self, state: &State) -> (Option<Event>, Answer) {
        let done = |event, message: &str| (event, Answer::Done(message.to_owned()));
        match self {
            Self::Set { source, changes, inputs } => {
                let first_step = state.first_step_for(&changes);
                let mut setups = state.setups_from(first_step);
                if let Some(failure) = setups.find_map(|(_, setup)| {
                    changed_config(&setup.config, &changes, first_step).err()
                }) {
                    return (None, Answer::Refused(failure.message));
                }
                let mut message = format!("the change holds from step {first_step}");
                if first_step < state.next_step() {
                    message += ", which `resume` grades again";
                }
                if first_step >= state.steps_planned()
                    && !changes.keys().any(|key| sets_length(key))
                {
                    message +=
                        ", which lies past max_steps: it has no effect until the run is extended";
                }
                done(Some(Event::ConfigChanged { first_step, source, changes, inputs }), &message)
            }
            Self::Prune(mut policies) => {
                // A live run may have lost its latest checkpoint since the command was made.
                policies.retain(|policy| state.prunable_checkpoints().any(|it| it == *policy));
                done((!policies.is_empty()).then_some(Event::CheckpointsPruned { policies }), "")
            }
            _ if state.is_finished() => done(None, "the run has finished"),
            Self::Pause if state.is_halted() => done(None, "the run is already paused"),
            Self::Pause => done(
                Some(Event::Paused { reason: "asked by the user".to_owned() }),
                "paused: running tasks finish, and no new one starts",
            ),
            Self::Resume
                if state.paused().is_none() && !state.is_stopping() && !state.is_stopped() =>
            {
                done(None, "the run is not paused")
            }
            Self::Resume => done(Some(Event::Resumed {}), "resumed"),
            Self::Stop if state.is_stopping() || state.is_stopped() => done(None, "stopping"),
            Self::Stop => done(Some(Event::StopRequested {}), "stopping"),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Waiting(Vec<Waiting>),
    Done(String),
    Refused(String),
}

impl Answer {
    pub(crate) fn into_message(self) -> Result<String> {
        match self {
            Self::Done(message) => Ok(message),
            Self::Refused(reason) => Err(Failure::invalid(reason).into()),
            Self::Waiting(_) => bail!("the coordinator mistook the command for a question"),
        }
    }
}
