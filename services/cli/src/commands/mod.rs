//! One function for each command.

mod api;
mod audit;
mod chat;
mod check;
mod compare;
mod eval;
mod export;
mod init;
mod log;
mod prune;
mod replay;
mod run;
mod runs;
mod score;
mod serve;
mod status;
mod steer;
mod sweep;
mod view;

use crate::args::Dtype;
use crate::args::{Args, Command};
use crate::named_step::step_of;
use crate::terminal::{notice, print, print_json};
use anyhow::Result;
use clap::CommandFactory;
use reroll_config::{Changes, Config, FOLDER_KEYS, Loaded};
use reroll_coordinator::{Command as Order, State, for_each_rollout, load_state};
use reroll_launch::model_folder::{Contents, Precision};
use reroll_launch::{preflight::LocalFiles, system_envs};
use reroll_protocol::{Failure, Step};
use std::io::{self, BufWriter, Write};
use std::path::Path;

pub fn dispatch(Args { command, trust }: Args) -> Result<()> {
    let files = LocalFiles::trusting(trust);
    match command {
        Command::Run { config, overrides, multirun: true, halve, .. } => {
            sweep::sweep(&config, &overrides.settings, halve)
        }
        Command::Run { config, overrides, hosting, .. } => {
            run::run(&config, &overrides.settings, hosting, files)
        }
        Command::Serve { service, nats, domain, config, workers, metrics } => {
            if let Some(path) = config {
                let Loaded { config, secrets, .. } = reroll_config::load(path, &[])?;
                // SAFETY: the first threads are those that `serve` starts.
                unsafe { system_envs::export((&config, secrets), &[service], domain.as_deref())? };
            }
            serve::serve(service, nats, domain, workers.into(), metrics)
        }
        Command::Health { address } => reroll_telemetry::probe(address).map_err(anyhow::Error::msg),
        Command::Check { config, overrides, graders: true, rows, .. } => {
            audit::audit(&config, &overrides.settings, rows.into(), files)
        }
        Command::Check { config, overrides, json, gpus, .. } => {
            check::check(&config, &overrides.settings, json, gpus, files)
        }
        Command::Init { folder } => init::init(&folder),
        Command::Completions { shell } => {
            // The generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "reroll", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Install { engine, python } => {
            let folder = engine.install(&python)?;
            Ok(print(&format!("installed {engine} into {}", folder.display()))?)
        }
        Command::Status { run, json } => status::status(&run.folder(), json),
        Command::Runs { dir, json } => runs::runs(&dir, json),
        Command::Compare { a, b, json } => compare::compare([&a, &b], json),
        Command::Config { run, step } => {
            let folder = run.folder();
            let (state, at) = load_state(&folder)?.up_to(step_of(&folder, step)?)?;
            let setup = if step.is_some() { state.setup_at(at) } else { state.latest() };
            Ok(print(&setup.config.to_yaml())?)
        }
        Command::Prune { run, inexact, json } => prune::prune(&run.folder(), inexact, json, &files),
        Command::Log { run, json, step, follow } => {
            let folder = run.folder();
            log::log(&folder, json, step_of(&folder, step)?, follow)
        }
        Command::Replay { run, overrides, weights, regrade, steps } => {
            replay::replay(run.folder(), &overrides.settings, weights, regrade, steps.range, &files)
        }
        Command::Fork { run, step, overrides, hosting } => {
            let folder = run.folder();
            let step = step.of(&folder)?;
            run::fork(folder, step, &overrides.settings, hosting, files)
        }
        Command::Set { run, overrides } => steer::set(&run.folder(), &overrides, &files),
        Command::Pause(run) => steer::order(&run.folder(), &Order::Pause),
        Command::Resume(run) => steer::order(&run.folder(), &Order::Resume),
        Command::Stop(run) => steer::stop(&run.folder()),
        Command::Rollouts { run, steps } => {
            let mut out = BufWriter::new(io::stdout().lock());
            let printed = for_each_rollout(&run.folder(), steps.range, |rollout| {
                Ok(print_json(&mut out, &rollout)?)
            });
            out.flush()?;
            printed
        }
        Command::Eval { source, step, overrides, json, responses } => {
            eval::eval(source, step, &overrides.settings, (json, responses), files)
        }
        Command::Score { worker, file, settings } => score::score(&worker, &file, &settings),
        Command::Export { run, step, adapter, dtype, force, dir } => {
            let contents = match dtype {
                None if adapter => Contents::Adapter,
                None => Contents::Model,
                Some(Dtype::Float32) => Contents::ModelIn(Precision::Float32),
                Some(Dtype::Bfloat16) => Contents::ModelIn(Precision::Bfloat16),
                Some(Dtype::Float16) => Contents::ModelIn(Precision::Float16),
            };
            let target = export::Target { dir: &dir, contents, force };
            let folder = run.folder();
            export::export(&folder, step_of(&folder, step)?, &target, &files)
        }
        Command::View(args) => view::view(args),
        Command::Chat(args) => chat::chat(args, &files),
        Command::Api { model, listen } => api::api(&model, listen, &files),
    }
}

/// Refuses a file that needs something which is not built yet.
fn load_runnable(path: &Path, overrides: &[String]) -> Result<Loaded> {
    runnable(reroll_config::load(path, overrides)?)
}

fn runnable(mut loaded: Loaded) -> Result<Loaded> {
    if !loaded.unbuilt.is_empty() {
        return Err(Failure::invalid(loaded.unbuilt.join("\n")).into());
    }
    loaded.config = with_anchored_folders(&loaded.config)?;
    Ok(loaded)
}

fn with_anchored_folders(config: &Config) -> Result<Config> {
    let folders = FOLDER_KEYS.map(|key| (key.to_owned(), config.get(key)));
    Ok(config.with_changes(&anchored(folders.into())?)?)
}

/// Makes output folders absolute, so that a run writes to the same ones wherever it is resumed from.
fn anchored(mut changes: Changes) -> Result<Changes> {
    for key in FOLDER_KEYS {
        if let Some(serde_json::Value::String(path)) = changes.get_mut(key) {
            *path = std::path::absolute(&*path)?.display().to_string();
        }
    }
    Ok(changes)
}

/// Overrides for a run that has no YAML file any more, read against its settings at `step`.
fn parse_overrides(state: &State, step: Step, overrides: &[String]) -> Result<Changes> {
    let (changes, notices) = state.setup_at(step).config.parse_overrides(overrides)?;
    notices.into_iter().for_each(notice);
    anchored(changes)
}
