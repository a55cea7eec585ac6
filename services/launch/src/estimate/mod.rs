//! What a run will need of memory and disk, and the refusal of one that cannot fit.

#[cfg_attr(not(feature = "torch"), path = "no_engine.rs")]
mod engine;
mod machine;
mod remedies;

use crate::{WorkerKind, outside::Engines};
use engine::Models;
use reroll_config::{Config, ENVIRONMENTS_JUDGE, ModelRole, Plan};
use reroll_coordinator::load_state;
use reroll_protocol::{Failure, Inputs, RunFolder, Setup, Step};
use std::{collections::BTreeMap, path::PathBuf};

const GIB: f64 = (1u64 << 30) as f64;
/// A response token's id, log-prob and text, as they are encoded.
const RESPONSE_TOKEN_BYTES: f64 = 13.0;
/// A prompt token's id and text, and its share of the row's columns.
const PROMPT_TOKEN_BYTES: f64 = 12.0;
const ENCODED_F32_BYTES: f64 = 5.0;

/// The services of one process that hold a model.
#[derive(Clone, Copy)]
pub struct Hosted {
    trainer: bool,
    rollout: bool,
}

impl Default for Hosted {
    fn default() -> Self {
        Self::ALL
    }
}

impl Hosted {
    const ALL: Self = Self { trainer: true, rollout: true };

    pub fn new(kinds: &[WorkerKind]) -> Self {
        let hosts = |kind| kinds.contains(&kind);
        Self { trainer: hosts(WorkerKind::Trainer), rollout: hosts(WorkerKind::Rollout) }
    }

    /// For `eval`, which needs a trainer's state only to restore weights that have been trained.
    pub fn evaluating(step: Step) -> Self {
        Self { trainer: step > Step(0), rollout: true }
    }

    pub fn hosts(self, role: ModelRole) -> bool {
        if role == ModelRole::ActorInfer { self.rollout } else { self.trainer }
    }

    /// Without the services that leave their model to an outside engine, which is not estimated.
    pub fn built_in(self, engines: &Engines) -> Self {
        Self {
            trainer: self.trainer && !engines.contains_key("actor_train"),
            rollout: self.rollout && !engines.contains_key("actor_infer"),
        }
    }
}

/// If `name` is a run's folder: the model that the run started from, which has the same shape.
fn model_of_run(name: &str) -> Option<PathBuf> {
    let state = load_state(&RunFolder(name.into())).ok()?.whole().ok()?;
    Some(state.latest().inputs.model.folder.clone())
}

/// The inner error says why there is no estimate. An unknown reference counts as the policy does.
fn find_models(config: &Config, may_download: bool) -> Result<Result<Models, String>, Failure> {
    let find = |name| match model_of_run(name) {
        Some(folder) => Ok(Some(folder)),
        None => reroll_text::peek_model(name, may_download),
    };
    let Some(policy) = find(config.policy_model())? else {
        let name = config.policy_model();
        return Ok(Err(format!("{name} is neither a model folder nor in the hub cache")));
    };
    let reference = config.reference_model().map(find).transpose()?.flatten();
    let mut judges = BTreeMap::new();
    let domains = config.domain_quotas().into_iter().map(|(domain, _)| domain);
    for domain in domains.chain([ENVIRONMENTS_JUDGE.to_owned()]) {
        if let Some((_, judge)) = config.local_judge(&domain) {
            judges.extend(find(judge.name())?.map(|folder| (folder, domain.clone())));
        }
    }
    let teachers = config.teacher_models().map(|(_, name)| find(name));
    let teachers = teachers.filter_map(Result::transpose).collect::<Result<_, _>>()?;
    Ok(Models::read(&policy, reference.as_deref(), judges, teachers))
}

/// Refuses a run that is estimated to outgrow this process's memory. It may download a model's
/// `config.json`, and leaves a model that is missing or unsupported for the launch to name.
pub fn admit(config: &Config, hosted: Hosted) -> Result<(), Failure> {
    if !hosted.trainer && !hosted.rollout {
        return Ok(());
    }
    refuse_misfit(find_models(config, true)?.ok(), config, hosted)
}

/// As [`admit`], for a run whose models have been found.
pub fn admit_found(config: &Config, inputs: &Inputs, hosted: Hosted) -> Result<(), Failure> {
    refuse_misfit(found_models(inputs).ok(), config, hosted.built_in(&inputs.engines))
}

fn found_models(inputs: &Inputs) -> Result<Models, String> {
    let reference = inputs.reference.as_ref().map(|model| model.folder.as_path());
    let judges = inputs.judges.iter().map(|(domain, model)| (model.folder.clone(), domain.clone()));
    let teachers = inputs.teachers.values().map(|model| model.folder.clone()).collect();
    Models::read(&inputs.model.folder, reference, judges.collect(), teachers)
}

fn refuse_misfit(models: Option<Models>, config: &Config, hosted: Hosted) -> Result<(), Failure> {
    let misfit = models.and_then(|models| misfit(&models, config, hosted));
    misfit.map_or(Ok(()), |message| Err(Failure::invalid(message)))
}

fn misfit(models: &Models, config: &Config, hosted: Hosted) -> Option<String> {
    models.device_misfit(config, hosted).or_else(|| host_misfit(models, config, hosted))
}

fn host_misfit(models: &Models, config: &Config, hosted: Hosted) -> Option<String> {
    let (limit, whose) = memory_limit(config)?;
    let peak = models.peak_bytes(config, hosted);
    if peak <= limit {
        return None;
    }
    let advice = match remedies::find(config, |tried| models.peak_bytes(tried, hosted) <= limit) {
        Some(overrides) => format!("these overrides would fit: {}", overrides.join(" ")),
        None => "no setting makes up for that: only a smaller model would fit".to_owned(),
    };
    let quotas = config.domain_quotas();
    let judges = quotas.iter().filter_map(|(domain, _)| config.local_judge(domain));
    let judges =
        String::from_iter(judges.map(|(_, judge)| format!(" and the judge {}", judge.name())));
    Some(format!(
        "the built-in engine needs about {} of memory for {}{judges}, and {whose} {}\n{advice}\n\
         to overrule this estimate, set memory_limit_gib={}",
        size(peak),
        config.policy_model(),
        size(limit),
        (peak / GIB).ceil(),
    ))
}

/// The bytes in which a process with both sampler and trainer keeps a step's activations.
pub fn recording_room(Setup { config, inputs }: &Setup) -> usize {
    let models = found_models(inputs).ok();
    models.map_or(0.0, |it| spare_for_recording(&it, config, Hosted::ALL.built_in(&inputs.engines)))
        as usize
}

/// Recordings only save time, so they never make a run too large, and leave room for other programs.
fn spare_for_recording(models: &Models, config: &Config, hosted: Hosted) -> f64 {
    let limit = memory_limit(config).map_or(0.0, |(limit, _)| limit);
    let spare = (limit - models.peak_bytes(config, hosted)).max(0.0);
    let wanted = models.recording_bytes(config, hosted);
    wanted.min(config.rollout_activations_gib * GIB).min(spare / 2.0)
}

/// The limit in bytes, and a phrase that says whose it is, such as "this machine has".
fn memory_limit(config: &Config) -> Option<(f64, &'static str)> {
    let stated = config.memory_limit_gib.map(|gib| (gib * GIB, "memory_limit_gib allows"));
    stated.or_else(|| machine::memory().map(|(bytes, whose)| (bytes as f64, whose)))
}

/// What `check` shows.
pub struct Report {
    /// Pairs of a label and its text.
    pub rows: Vec<(&'static str, String)>,
    /// Why `run` would refuse the config on this machine.
    pub misfit: Option<String>,
}

/// Estimates a run whose services all share one process. It downloads nothing.
pub fn report(config: &Config, engines: &Engines) -> Report {
    let hosted = Hosted::ALL.built_in(engines);
    // With records, the number of steps may follow from the data, which is not read here.
    let blobs = match config.plan().records() {
        Some(_) => ("blobs", format!("up to {} a step", size(step_bytes(config)))),
        None => ("blobs", format!("up to {}", size(step_bytes(config) * config.max_steps as f64))),
    };
    let models = find_models(config, false).unwrap_or_else(|failure| Err(failure.message));
    let models = match if hosted.trainer { models } else { Err("an outside engine trains".into()) }
    {
        Ok(models) => models,
        Err(why) => {
            let memory = ("memory", format!("not estimated, nor are checkpoints: {why}"));
            return Report { rows: vec![memory, blobs], misfit: None };
        }
    };
    let recorded = spare_for_recording(&models, config, hosted);
    let peak = models.peak_bytes(config, hosted) + recorded;
    let mut memory = format!("about {} at the peak", size(peak));
    if recorded > 0.0 {
        memory += &format!(", of which rollout_activations_gib=0 would save {}", size(recorded));
    }
    memory.extend(memory_limit(config).map(|(limit, whose)| format!("; {whose} {}", size(limit))));
    let saved = config.max_steps.div_ceil(config.save_steps);
    let kept = match config.max_ckpt_to_keep {
        0 => saved,
        most => saved.min(most as u64),
    };
    let kept = kept + u64::from(config.keep_best_checkpoint && config.has_validation());
    let each = models.checkpoint_bytes(config);
    let mut rows = vec![("memory", memory)];
    if !config.has_max_steps() {
        rows.extend([("checkpoints", format!("{} each", size(each))), blobs]);
    } else {
        let checkpoints = format!("{}: {kept} kept, of {}", size(each * kept as f64), size(each));
        rows.extend([("checkpoints", checkpoints), blobs, ("disk", disk(config, each, kept))]);
    }
    Report { rows, misfit: misfit(&models, config, hosted) }
}

/// The most that the run's folder takes, and what is free there.
fn disk(config: &Config, checkpoint_bytes: f64, kept: u64) -> String {
    let blobs = step_bytes(config) * config.max_steps as f64;
    // A checkpoint is written before the one that it replaces is deleted, and that one may have
    // been saved by the clock.
    let peak = checkpoint_bytes * (kept + 1) as f64 + blobs;
    let mut text = format!("up to {}, while a checkpoint replaces another", size(peak));
    if config.checkpoint_config.output_dir.is_some() {
        text += ", and as much again for the copy";
    }
    let folder = std::path::absolute(&config.output_dir).unwrap_or_default();
    if let Some(disk) = folder.ancestors().find_map(|path| rustix::fs::statvfs(path).ok()) {
        let free = disk.f_bavail as f64 * disk.f_frsize as f64;
        text += &format!("; {}{} is free", if free < peak { "only " } else { "" }, size(free));
    }
    text
}

/// How many of a teacher's logits one step logs, at most.
fn lesson_entries(config: &Config, vocabulary: usize) -> f64 {
    let width = config.plan().teacher_logits(vocabulary).unwrap_or(0);
    config.rows_per_step() as f64 * config.sequence_length() as f64 * width as f64
}

/// The blobs of one training step, if every prompt and response is as long as it may be.
fn step_bytes(config: &Config) -> f64 {
    const LARGE_VOCABULARY: usize = 152_000;
    let keys = &config.advantages;
    let advantages_vary = config.has_critic() || keys.add_token_level_kl || keys.gamma != 1.0;
    let columns = [config.reference_model().is_some(), advantages_vary, config.has_critic()];
    let columns = columns.into_iter().filter(|&stored| stored).count() as f64;
    let token_bytes = RESPONSE_TOKEN_BYTES + columns * ENCODED_F32_BYTES;
    let (rows, length) = (config.rows_per_step() as f64, config.sequence_length() as f64);
    match config.plan() {
        Plan::Rlvr(_) => {
            // A prompt is stored when it is sampled, and again with its responses.
            let prompts = 2.0 * config.rollout_batch_size as f64 * config.prompt_length as f64;
            rows * config.max_new_tokens() as f64 * token_bytes + prompts * PROMPT_TOKEN_BYTES
        }
        Plan::Agentic(..) => {
            let turns = config.played_envs().map(|(_, env)| env.max_steps).max();
            let turns = turns.filter(|_| config.trains_on_turns()).unwrap_or(1);
            (turns * config.rollout_batch_size) as f64 * length * token_bytes
        }
        records => {
            let tokens = records.rows_together() as f64 * rows * length;
            let lessons = lesson_entries(config, LARGE_VOCABULARY) * ENCODED_F32_BYTES;
            2.0 * (tokens * PROMPT_TOKEN_BYTES + lessons)
        }
    }
}

/// A number of bytes, for people.
pub fn size(bytes: f64) -> String {
    let units = [("TiB", GIB * 1024.0), ("GiB", GIB), ("MiB", GIB / 1024.0)];
    let (name, unit) =
        units.into_iter().find(|&(_, unit)| bytes >= unit).unwrap_or(("KiB", 1024.0));
    format!("{:.1} {name}", bytes / unit)
}
