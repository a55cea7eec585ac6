//! Finds a config's model and data through the crates that will read them.

use crate::outside::{self, Engines, Plan};
use crate::{engine, estimate::Hosted, graders, judges::find_judges, terminal::notice};
use anyhow::Result;
use reroll_config::{Changes, Config, ModelRole, Scope, why_fixed};
use reroll_coordinator::Preflight;
use reroll_protocol::{Failure, Inputs, ModelSource, Prompt, Setup};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct LocalFiles {
    /// Whether this process will run the graders, which must then be able to start here.
    pub grades: bool,
    /// The same for the environments.
    pub plays: bool,
    /// The model services that run here, whose engines this machine can be asked about.
    pub hosted: Hosted,
}

pub fn find_model(name: &str) -> Result<ModelSource, Failure> {
    reroll_text::resolve_model_with(name, engine::check_architecture)?;
    Ok(reroll_text::model_source(name)?)
}

/// Only the built-in engine limits the architecture.
fn find_policy(config: &Config, engines: &Engines) -> Result<ModelSource, Failure> {
    let samples_itself = !config.is_offline() && !engines.contains_key("actor_infer");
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

fn find_reference(
    config: &Config,
    engines: &Engines,
    policy: &ModelSource,
) -> Result<Option<ModelSource>, Failure> {
    config.reference_model().map(|name| find_frozen("reference", name, engines, policy)).transpose()
}

fn find_teachers(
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

fn find_critic(config: &Config, policy: &ModelSource) -> Result<Option<ModelSource>, Failure> {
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

impl LocalFiles {
    pub fn plan<'a>(&self, config: &'a Config) -> Plan<'a> {
        Plan::new(config, |role| self.hosted.hosts(role))
    }
}

impl Preflight for LocalFiles {
    fn resolve(&self, config: &Config) -> Result<Inputs> {
        // Data first: a mistyped path should not cost a download.
        let (train, validation) =
            (reroll_sampler::train_files(config)?, reroll_sampler::validation_files(config)?);
        let templates = reroll_sampler::template_files(config)?;
        let datasets = reroll_sampler::problem_files(config, Default::default())?;
        let engines = self.plan(config).settled()?;
        let model = find_policy(config, &engines)?;
        let inputs = Inputs {
            reference: find_reference(config, &engines, &model)?,
            teachers: find_teachers(config, &engines, &model)?,
            shard_layout: outside::shard_layout(config, &engines),
            engines,
            records: None,
            critic: find_critic(config, &model)?,
            model,
            train,
            validation,
            templates,
            datasets,
            judges: Default::default(),
            graders: Default::default(),
        };
        let records = reroll_sampler::count_records(config, &inputs)?;
        Ok(Inputs { judges: find_judges(config, &inputs, &Changes::new())?, records, ..inputs })
    }

    fn update(&self, config: &Config, known: &Inputs, changes: &Changes) -> Result<Inputs> {
        if changes.keys().any(|key| key.starts_with("track") || key.ends_with("_dir")) {
            reroll_coordinator::check_tracking_folders(config)?;
        }
        let mut inputs = known.clone();
        inputs.engines = outside::after(&self.plan(config), &known.engines, changes)?;
        inputs.shard_layout = outside::shard_layout(config, &inputs.engines);
        if let Some(saved) =
            known.shard_layout.as_ref().filter(|_| !changes.contains_key("engines"))
            && inputs.shard_layout.as_ref() != Some(saved)
        {
            return Err(Failure::invalid(format!(
                "actor_train's checkpoints fit only {saved}; a fork with engines=named rebuilds the run on other ranks"
            )).into());
        }
        if changes.contains_key("actor_train.data_args.file_name") {
            inputs.train = reroll_sampler::train_files(config)?;
        }
        if changes.contains_key("validation.data_args.file_name") {
            inputs.validation = reroll_sampler::validation_files(config)?;
        }
        inputs.datasets.retain(|tag, _| {
            let keys = ["custom_envs".to_owned(), format!("custom_envs.{tag}.env_config")];
            !keys.iter().any(|key| changes.contains_key(key))
        });
        inputs.datasets = reroll_sampler::problem_files(config, inputs.datasets)?;
        if changes.keys().any(|key| key.contains("template") && !key.starts_with("custom_envs")) {
            inputs.templates = reroll_sampler::template_files(config)?;
        }
        // A run that has moved knows its model under another name than its config does.
        let policy = ModelSource { name: config.policy_model().to_owned(), ..known.model.clone() };
        let renamed = changes.contains_key("reference.model_args.model_name_or_path");
        if renamed || known.reference.is_none() {
            inputs.reference = find_reference(config, &inputs.engines, &policy)?;
        }
        // What is fixed in a live run is what decides the rows and the models.
        let fixed =
            Vec::from_iter(changes.keys().filter(|key| why_fixed(key, Scope::Live).is_some()));
        if fixed.iter().any(|key| key.starts_with("teacher") || key.ends_with("_opd")) {
            inputs.teachers = find_teachers(config, &inputs.engines, &policy)?;
        }
        if !fixed.is_empty() || changes.contains_key("sequence_length") {
            inputs.records = reroll_sampler::count_records(config, &inputs)?;
        }
        inputs.judges = find_judges(config, &inputs, changes)?;
        Ok(inputs)
    }

    fn inspect(&self, setup: &Setup) -> Result<()> {
        if self.grades {
            graders::try_out(setup)?;
        }
        if self.plays {
            graders::try_out_environments(setup)?;
        }
        let Setup { config, inputs } = setup;
        let check =
            |prompt: &Prompt| reroll_reward::check_row(&config.rewards[&prompt.domain], prompt);
        reroll_sampler::inspect(config, inputs, &check)?.into_iter().for_each(notice);
        Ok(())
    }
}
