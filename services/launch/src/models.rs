//! Finds the model of each role, and leaves to transformers one that the built-in engine cannot run.

use crate::model_folder;
use crate::{engine, outside::Engines};
use reroll_config::{Config, EngineChoice, ModelRole, Strategy};
use reroll_engines::Package;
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
    let check = |folder: &Path| {
        let built_in = engine::check_critic_architecture(folder);
        built_in.or_else(|why| check_transformers(folder, &["ForSequenceClassification"], why))
    };
    let model = find(name, check)?;
    if !engine::is_beyond_built_in(&model.folder) {
        engine::check_reward_model(&model)?;
    }
    Ok(model)
}

/// Whether transformers can take a model that the built-in engine has refused, for this reason.
/// The model's class must have one of these `endings`.
fn check_transformers(folder: &Path, endings: &[&str], why: String) -> Result<(), String> {
    let class = reroll_text::class_name(folder).map_err(|error| error.to_string())?;
    let fits = class.is_none_or(|name| endings.iter().any(|ending| name.ends_with(ending)));
    if !fits || !engine::is_beyond_built_in(folder) {
        return Err(why);
    }
    Package::Transformers.python().map(drop).map_err(|lacking| format!("{why}, and {lacking}"))
}

/// What a language model has to pass, if no outside engine was named for it.
fn check_for(config: &Config) -> Check {
    const CLASSES: [&str; 3] = ["ForCausalLM", "LMHeadModel", "ForConditionalGeneration"];
    match config.engines {
        EngineChoice::BuiltIn => engine::check_architecture,
        _ => |folder| {
            engine::check_architecture(folder)
                .or_else(|why| check_transformers(folder, &CLASSES, why))
        },
    }
}

/// Refuses a policy that neither the built-in engine nor transformers can run. It reads no weights.
pub fn check_policy(config: &Config, folder: &Path) -> Result<(), Failure> {
    check_for(config)(folder).map_err(Failure::invalid)?;
    if engine::is_beyond_built_in(folder) && !config.trust_remote_code {
        Package::Transformers.check_config(folder)?;
    }
    Ok(())
}

/// The roles that compute the policy, and have no outside engine.
fn built_in_actors(config: &Config, engines: &Engines) -> Vec<(&'static str, Strategy)> {
    let sampler = config.plan().reinforcement().map(|_| ("actor_infer", Strategy::HfInfer));
    let roles = [("actor_train", Strategy::HfTrain)].into_iter().chain(sampler);
    roles.filter(|(role, _)| !engines.contains_key(*role)).collect()
}

pub fn find_policy(config: &Config, engines: &mut Engines) -> Result<ModelSource, Failure> {
    let is_outside = built_in_actors(config, engines).is_empty();
    let model =
        find(config.policy_model(), if is_outside { |_| Ok(()) } else { check_for(config) })?;
    settle_actors(config, engines, &model).map(|()| model)
}

/// Gives transformers those of the `policy`'s roles that the built-in engine cannot serve.
pub fn settle_actors(
    config: &Config,
    engines: &mut Engines,
    policy: &ModelSource,
) -> Result<(), Failure> {
    let roles = built_in_actors(config, engines);
    if roles.is_empty() {
        return Ok(());
    }
    check_policy(config, &policy.folder)?;
    if !engine::is_beyond_built_in(&policy.folder) {
        return engine::check_adapter(config, policy);
    }
    engines.extend(roles.into_iter().map(|(role, engine)| (role.to_owned(), engine)));
    Ok(())
}

/// A model that reads the policy's ids. If it is the policy, it is not found and hashed again.
fn find_frozen(
    (role, name): (&str, &str),
    config: &Config,
    engines: &mut Engines,
    policy: &ModelSource,
) -> Result<ModelSource, Failure> {
    let check: Check = if engines.contains_key(role) { |_| Ok(()) } else { check_for(config) };
    let found = if name == policy.name { policy.clone() } else { find(name, check)? };
    check(&found.folder).map_err(Failure::invalid)?;
    if engine::is_beyond_built_in(&found.folder) {
        engines.entry(role.to_owned()).or_insert(Strategy::HfInfer);
    }
    engine::check_tokenizer(role.split('.').next().unwrap_or(role), &found, policy)?;
    Ok(found)
}

pub fn find_reference(
    config: &Config,
    engines: &mut Engines,
    policy: &ModelSource,
) -> Result<Option<ModelSource>, Failure> {
    config
        .reference_model()
        .map(|name| find_frozen(("reference", name), config, engines, policy))
        .transpose()
}

pub fn find_teachers(
    config: &Config,
    engines: &mut Engines,
    policy: &ModelSource,
) -> Result<BTreeMap<String, ModelSource>, Failure> {
    let of = |(at, (name, model)): (usize, (&String, &str))| {
        Ok((
            name.clone(),
            find_frozen(
                (&config.role_key(ModelRole::Teacher(at)), model),
                config,
                engines,
                policy,
            )?,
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
