//! Finds a config's model and data through the crates that will read them.

use crate::models::{find_critic, find_policy, find_reference, find_teachers, settle_actors};
use crate::outside::{self, EnginePlan};
use crate::{estimate::Hosted, graders, judges::find_judges, notice, trust};
use anyhow::Result;
use reroll_config::{Changes, Config, Scope, why_fixed};
use reroll_coordinator::{Preflight, State, pin_graders};
use reroll_protocol::{Failure, FileSource, Inputs, ModelSource, Prompt, RunFolder, Setup};
use reroll_reward::RewardService;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct LocalFiles {
    /// Whether this process will run the graders, which must then be able to start here.
    pub grades: bool,
    /// The same for the environments.
    pub plays: bool,
    /// The model services that run here, whose engines this machine can be asked about.
    pub hosted: Hosted,
    /// Absolute.
    pub config_file: Option<PathBuf>,
    /// Whether the user has said `--trust`.
    pub is_trusting: bool,
    /// The keys of the batch sizes that the launched file leaves to the machine.
    pub open_sizes: Vec<&'static str>,
}

impl LocalFiles {
    /// For a command that starts no grader to try it.
    pub fn trusting(is_trusting: bool) -> Self {
        Self { is_trusting, ..Self::default() }
    }

    /// For a launch of `config` from the file at `path`. What the user launches, they allow.
    pub fn launching(self, path: &Path, config: &Config) -> Result<Self> {
        let engines = self.plan(config).engines();
        let setup =
            Setup { config: config.clone(), inputs: Inputs { engines, ..Inputs::default() } };
        // A run that exists does not need its grader's file.
        pin_graders(setup, &Changes::new()).iter().for_each(trust::allow);
        Ok(Self { config_file: Some(std::path::absolute(path)?), ..self })
    }

    pub fn plan<'a>(&self, config: &'a Config) -> EnginePlan<'a> {
        EnginePlan::new(config, |role| self.hosted.hosts(role))
    }
}

impl Preflight for LocalFiles {
    fn resolve(&self, config: &Config) -> Result<Inputs> {
        // Data first: a mistyped path should not cost a download.
        let (train, validation) =
            (reroll_sampler::train_files(config)?, reroll_sampler::validation_files(config)?);
        let templates = reroll_sampler::template_files(config)?;
        let datasets = reroll_sampler::problem_files(config, Default::default())?;
        let mut engines = self.plan(config).settled()?;
        let model = find_policy(config, &mut engines)?;
        let inputs = Inputs {
            reference: find_reference(config, &mut engines, &model)?,
            teachers: find_teachers(config, &mut engines, &model)?,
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
            config_file: self.config_file.clone(),
            sums_components: false,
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
        let chooses_anew = changes.contains_key("engines");
        if chooses_anew {
            settle_actors(config, &mut inputs.engines, &known.model)?;
        }
        inputs.shard_layout = outside::shard_layout(config, &inputs.engines);
        if let Some(saved) = known.shard_layout.as_ref().filter(|_| !chooses_anew)
            && inputs.shard_layout.as_ref() != Some(saved)
        {
            return Err(Failure::invalid(format!(
                "actor_train's checkpoints fit only {saved}; a fork with engines=named rebuilds the run on other ranks"
            )).into());
        }
        let names_other_data = |role: &str| {
            ["file_name", "split", "subset"]
                .iter()
                .any(|it| changes.contains_key(&format!("{role}.data_args.{it}")))
        };
        if names_other_data("actor_train") {
            inputs.train = reroll_sampler::train_files(config)?;
            keep_row_ids(&mut inputs.train, &known.train, config, changes)?;
        }
        if names_other_data("validation") {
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
        if renamed || chooses_anew || known.reference.is_none() {
            inputs.reference = find_reference(config, &mut inputs.engines, &policy)?;
        }
        // What is fixed in a live run is what decides the rows and the models.
        let fixed =
            Vec::from_iter(changes.keys().filter(|key| why_fixed(key, Scope::Live).is_some()));
        if chooses_anew
            || fixed.iter().any(|key| key.starts_with("teacher") || key.ends_with("_opd"))
        {
            inputs.teachers = find_teachers(config, &mut inputs.engines, &policy)?;
        }
        if !fixed.is_empty() || changes.contains_key("sequence_length") {
            inputs.records = reroll_sampler::count_records(config, &inputs)?;
        }
        inputs.judges = find_judges(config, &inputs, changes)?;
        Ok(inputs)
    }

    fn inspect(&self, setup: &Setup) -> Result<()> {
        let (Setup { config, inputs }, mut graders) = (setup, RewardService::default());
        let trial = self.grades.then(|| graders::Trial::start(setup, &mut graders)).transpose()?;
        if self.plays {
            graders::try_out_environments(setup)?;
        }
        let check = |prompt: &Prompt| {
            trial.iter().try_for_each(|trial| trial.check_row(prompt))?;
            config
                .rewards
                .get(&prompt.domain)
                .map_or(Ok(None), |it| reroll_reward::check_row(it, prompt))
        };
        reroll_sampler::inspect(config, inputs, &check)?.into_iter().for_each(notice);
        trial.map_or(Ok(()), |trial| trial.finish(&mut graders))?;
        let has_own = config.rewards.values().any(|reward| reward.worker_cls.is_own());
        if has_own && !inputs.sums_components {
            let text = "whatever a grader returns beside a `score` is only watched, unless component_weights gives it a weight";
            notice(text.to_owned());
        }
        if config.plan().agent().is_some_and(|agent| agent.stored_file().is_none()) {
            notice(
                "agent.command names no script, so the log holds no version of the agent"
                    .to_owned(),
            );
        }
        Ok(())
    }

    fn is_open_size(&self, key: &str) -> bool {
        self.open_sizes.contains(&key)
    }

    fn batch_sizes(&self, setup: &Setup) -> Changes {
        let is_hosted = |role| self.hosted.hosts(role) && !self.open_sizes.is_empty();
        let mut sizes = crate::engine::batch_sizes(setup, is_hosted);
        sizes.retain(|key, _| self.is_open_size(key));
        if !sizes.is_empty() {
            let settings = Vec::from_iter(sizes.iter().map(|(key, size)| format!("{key}={size}")));
            notice(format!("sized for the device's memory: {}", settings.join(" ")));
        }
        sizes
    }

    fn find_model(&self, name: &str) -> Option<ModelSource> {
        reroll_text::is_at_hand(name).then(|| crate::models::find(name, |_| Ok(())).ok())?
    }

    fn config_file(&self) -> Option<&Path> {
        self.config_file.as_deref()
    }

    fn authorize(&self, folder: &RunFolder, state: &State) -> Result<()> {
        Ok(trust::require(folder, state, self.is_trusting)?)
    }
}

/// A file that the run knows keeps its rows' ids under any name. An id in `exclude_rows` must not
/// pass to a row of another file that has the same name.
fn keep_row_ids(
    files: &mut [FileSource],
    known: &[FileSource],
    config: &Config,
    changes: &Changes,
) -> Result<(), Failure> {
    for file in files {
        if let Some(same) = known.iter().find(|known| known.digest == file.digest) {
            *file = FileSource::named(file.path.clone(), file.digest, same.name());
            continue;
        }
        let is_in_file =
            |id: &&String| id.rsplit_once(':').is_some_and(|(name, _)| name == file.name());
        let inherited =
            config.exclude_rows.iter().filter(|_| !changes.contains_key("exclude_rows"));
        if let Some(id) = inherited.into_iter().find(is_in_file) {
            return Err(Failure::invalid(format!(
                "exclude_rows has `{id}`, which would now be a row of another file, {}; set exclude_rows too",
                file.path.display()
            )));
        }
    }
    Ok(())
}
