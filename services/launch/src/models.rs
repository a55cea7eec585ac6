//! Finds the model of each role, and refuses one that its engine cannot run.

use crate::model_folder;
use crate::{engine, outside::Engines};
use reroll_config::{Config, ModelRole};
use reroll_protocol::{Digest, encode};
use reroll_protocol::{Failure, ModelSource};
use reroll_text::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, Adapter, source_in};
use std::collections::BTreeMap;
use std::path::Path;

/// Looks at a model's folder, in which only `config.json` is sure to exist.
type Check = fn(&Path) -> Result<(), String>;

/// A model by its folder or hub name. `check` may refuse it before its weights are downloaded. An
/// adapter stands for its base with the adapter merged in, as it does for transformers.
pub fn find(name: &str, check: Check) -> Result<ModelSource, Failure> {
    let Some(Adapter { folder, base, merged_root }) = reroll_text::find_adapter(name)? else {
        return Ok(source_in(reroll_text::resolve_model_with(name, check)?, name)?);
    };
    let of_base =
        |it: Failure| Failure::new(it.kind, format!("the base of the adapter `{name}`: {it}"));
    let base = reroll_text::resolve_model_with(&base, check)
        .and_then(|it| source_in(it, &base))
        .map_err(|it| of_base(it.into()))?;
    let unreadable = |error| {
        Failure::invalid(format!("cannot read the adapter in {}: {error}", folder.display()))
    };
    let mut digests = BTreeMap::from([(
        ADAPTER_WEIGHTS.to_owned(),
        Digest::of_file(&folder.join(ADAPTER_WEIGHTS)).map_err(unreadable)?,
    )]);
    for entry in folder.read_dir().map_err(unreadable)?.flatten() {
        let file = entry.file_name().to_string_lossy().into_owned();
        if file == ADAPTER_CONFIG || reroll_text::is_companion_file(&file) {
            digests.insert(file, Digest::of_file(&entry.path()).map_err(unreadable)?);
        }
    }
    let merged = merged_root.join(Digest::of(&encode(&(base.digest(), digests))).to_string());
    if !merged.join(model_folder::CONFIG_FILE).exists() {
        crate::notice(format!(
            "merging the adapter `{name}` into {}, in {}",
            base.name,
            merged.display()
        ));
        let written = model_folder::write(&merged, |draft| {
            engine::merge_adapter(&folder, &base.folder, draft)
        });
        written.map_err(|error| Failure::invalid(format!("{error:#}")))?;
    }
    Ok(source_in(merged, name)?)
}

pub fn find_model(name: &str) -> Result<ModelSource, Failure> {
    find(name, engine::check_architecture)
}

pub fn find_reward_model(name: &str) -> Result<ModelSource, Failure> {
    let model = find(name, engine::check_critic_architecture)?;
    engine::check_reward_model(&model).map(|()| model)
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
    find(config.policy_model(), |_| Ok(()))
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
        false => find(name, |_| Ok(()))?,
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
    let of = |(at, (name, model)): (usize, (&String, _))| {
        Ok((
            name.clone(),
            find_frozen(&config.role_key(ModelRole::Teacher(at)), model, engines, policy)?,
        ))
    };
    config.teacher_models().enumerate().map(of).collect()
}

pub fn find_critic(config: &Config, policy: &ModelSource) -> Result<Option<ModelSource>, Failure> {
    let Some(name) = config.critic_model() else { return Ok(None) };
    let found = if name == policy.name {
        policy.clone()
    } else {
        find(name, engine::check_critic_architecture)?
    };
    engine::check_critic(&found, policy)?;
    Ok(Some(found))
}
