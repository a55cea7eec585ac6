//! Finds the model of each role, and refuses one that its engine cannot run.

use crate::{engine, outside::Engines};
use reroll_config::{Config, ModelRole};
use reroll_protocol::{Failure, ModelSource};
use std::collections::BTreeMap;

pub fn find_model(name: &str) -> Result<ModelSource, Failure> {
    reroll_text::resolve_model_with(name, engine::check_architecture)?;
    Ok(reroll_text::model_source(name)?)
}

/// Only the built-in engine limits the architecture.
pub fn find_policy(config: &Config, engines: &Engines) -> Result<ModelSource, Failure> {
    let samples_itself =
        config.plan().reinforcement().is_some() && !engines.contains_key("actor_infer");
    if samples_itself || !engines.contains_key("actor_train") {
        let model = find_model(config.policy_model())?;
        engine::check_adapter(config, &model)?;
        return Ok(model);
    }
    Ok(reroll_text::model_source(config.policy_model())?)
}

/// A model that reads the policy's ids. If it is the policy, it is not found and hashed again.
fn find_frozen(
    role: &str,
    name: &str,
    engines: &Engines,
    policy: &ModelSource,
) -> Result<ModelSource, Failure> {
    let is_built_in = !engines.contains_key(role);
    let found = match name == policy.name {
        true => policy.clone(),
        false if is_built_in => find_model(name)?,
        false => reroll_text::model_source(name)?,
    };
    if is_built_in {
        engine::check_architecture(&found.folder).map_err(Failure::invalid)?;
    }
    engine::check_tokenizer(role.split('.').next().unwrap_or(role), &found, policy)?;
    Ok(found)
}

pub fn find_reference(
    config: &Config,
    engines: &Engines,
    policy: &ModelSource,
) -> Result<Option<ModelSource>, Failure> {
    config.reference_model().map(|name| find_frozen("reference", name, engines, policy)).transpose()
}

pub fn find_teachers(
    config: &Config,
    engines: &Engines,
    policy: &ModelSource,
) -> Result<BTreeMap<String, ModelSource>, Failure> {
    let find = |(at, (name, model)): (usize, (&String, _))| {
        Ok((
            name.clone(),
            find_frozen(&config.role_key(ModelRole::Teacher(at)), model, engines, policy)?,
        ))
    };
    config.teacher_models().enumerate().map(find).collect()
}

pub fn find_critic(config: &Config, policy: &ModelSource) -> Result<Option<ModelSource>, Failure> {
    let Some(name) = config.critic_model() else { return Ok(None) };
    let found = if name == policy.name {
        policy.clone()
    } else {
        reroll_text::resolve_model_with(name, engine::check_critic_architecture)?;
        reroll_text::model_source(name)?
    };
    engine::check_critic(&found, policy)?;
    Ok(Some(found))
}
