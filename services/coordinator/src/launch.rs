//! Opens a run for its coordinator: creates it, or compares this launch with the previous one.

use crate::command::{change_settings, refuse_fixed};
use crate::{Command, Fork, Preflight, State, copy::latest_mirror, load_state, store::now_ms};
use anyhow::{Context, Result};
use reroll_config::{Changes, Config, ResumeFrom, Scope};
use reroll_journal::{JournalError, Lease, Writer, holds_run};
use reroll_protocol::*;
use std::path::{Path, PathBuf};

/// A run whose lease is held, and whose state is that of its log.
pub struct Opened {
    pub writer: Writer,
    pub state: State,
}

/// Workers in other folders must find the run, so its path is absolute.
pub(crate) fn canonical(folder: &RunFolder) -> Result<RunFolder> {
    let path = folder.0.canonicalize().or_else(|_| std::path::absolute(&folder.0));
    Ok(RunFolder(path.with_context(|| format!("cannot find {}", folder.0.display()))?))
}

pub(crate) fn new_run_id() -> RunId {
    RunId(format!("{:016x}", rand::random::<u64>()))
}

pub(crate) fn record_now(event: Event) -> Record {
    Record { time_ms: now_ms(), event, work: None }
}

impl Opened {
    pub(crate) fn existing(folder: &RunFolder) -> Result<Self> {
        let folder = canonical(folder)?;
        if !holds_run(&folder) {
            return Err(JournalError::NoRun(folder.0).into());
        }
        let lease = Lease::acquire(&folder)?;
        let folded = load_state(&folder)?;
        if let Some(damage) = folded.damage {
            let (run, steps) = (folder.0.display(), folded.state.steps_done());
            anyhow::bail!(
                "{damage:#}\n{steps} steps are intact: go on from them with `reroll fork {run} --step {steps} output_dir=...`"
            );
        }
        Ok(Self { writer: Writer::resume(lease, folded.head)?, state: folded.state })
    }

    /// The records must make a consistent run, or nothing is written.
    pub(crate) fn create(lease: Lease, records: &[Record]) -> Result<Self> {
        let mut state = State::start(&records[0])?;
        records[1..].iter().try_for_each(|record| state.apply(record))?;
        Ok(Self { writer: Writer::create(lease, records)?, state })
    }

    fn log(&mut self, event: Event) -> Result<()> {
        let record = record_now(event);
        self.state.apply(&record)?;
        Ok(self.writer.append(&[record])?)
    }

    pub(crate) fn command(&mut self, command: Command) -> Result<String> {
        let (event, answer) = command.decide(&self.state);
        event.map_or(Ok(()), |event| self.log(event))?;
        answer.into_message()
    }

    /// Launching a stopped run means that it should go on. A pause has to be ended by name.
    fn lift_stop(mut self) -> Result<Self> {
        if self.state.is_stopping() || self.state.is_stopped() {
            self.log(Event::Resumed {})?;
        }
        Ok(self)
    }
}

/// Starts the config's run, or resumes the one in its `output_dir`.
pub fn launch(
    config: Config,
    preflight: &dyn Preflight,
    notify: &dyn Fn(String),
) -> Result<Opened> {
    let folder = canonical(&RunFolder(PathBuf::from(&config.output_dir)))?;
    let origin = resume_origin(&config)?;
    if holds_run(&folder) {
        let run = Opened::existing(&folder)?;
        if let (ResumeFrom::Path(path), Some((origin, step))) =
            (&config.resume_from_checkpoint, origin)
        {
            let own = load_state(&origin)?.state.run() == run.state.run();
            let behind = own && step < run.state.steps_done();
            if behind {
                notify(format!(
                    "the log goes further than {path}, so the run goes on from its end; `reroll fork` goes back"
                ));
            } else if !own && run.state.parent().is_none() {
                return Err(Failure::invalid(format!(
                    "{} holds another run than {path}: choose a new output_dir",
                    folder.0.display()
                ))
                .into());
            }
        }
        return relaunch(run, &config, preflight, notify);
    }
    if let Some((origin, step)) = origin {
        let changes = load_state(&origin)?.state.launch().diff(&config);
        return Fork { parent: origin, step, target: folder, changes }.open(preflight, notify);
    }
    let started = started(config, preflight)?;
    Opened::create(Lease::acquire(&folder)?, &[started])
}

/// The first record of a new run.
pub(crate) fn started(config: Config, preflight: &dyn Preflight) -> Result<Record> {
    let setup = Box::new(Setup { inputs: preflight.resolve(&config)?, config });
    preflight.inspect(&setup)?;
    let threads = std::thread::available_parallelism()?.get();
    Ok(record_now(Event::RunStarted { run: new_run_id(), setup, threads }))
}

/// Resumes a run under the settings and files that its log names.
pub fn continue_run(folder: &RunFolder) -> Result<Opened> {
    let run = Opened::existing(folder)?;
    let Inputs { model, reference, critic, train, validation, templates } =
        &run.state.setup_at(run.state.next_step()).inputs;
    [model]
        .into_iter()
        .chain(reference)
        .chain(critic)
        .try_for_each(|model| model.verify(|_| true))?;
    train.iter().chain(validation).chain(templates.values()).try_for_each(FileSource::verify)?;
    run.lift_stop()
}

/// The run and step that `resume_from_checkpoint` names: a run's folder, or a checkpoint in one.
fn resume_origin(config: &Config) -> Result<Option<(RunFolder, Step)>> {
    let path = match (&config.resume_from_checkpoint, &config.checkpoint_config.output_dir) {
        (ResumeFrom::Path(path), _) => canonical(&RunFolder(path.into()))?.0,
        (ResumeFrom::Latest(true), Some(root)) => match latest_mirror(root, &config.exp_name) {
            Some(copy) => canonical(&copy)?.0,
            None => return Ok(None),
        },
        _ => return Ok(None),
    };
    let unknown = || {
        Failure::invalid(format!(
            "resume_from_checkpoint: {} is neither a reroll run nor one of its checkpoints",
            path.display()
        ))
    };
    let run = path
        .ancestors()
        .take(3)
        .map(|path| RunFolder(path.to_owned()))
        .find(holds_run)
        .ok_or_else(unknown)?;
    let state = load_state(&run)?.state;
    if run.0 == path {
        return Ok(Some((run, state.steps_done())));
    }
    let checkpoint = state
        .checkpoints()
        .iter()
        .find(|kept| run.checkpoint(kept.policy) == path)
        .ok_or_else(unknown)?;
    Ok(Some((run, checkpoint.policy.version.step())))
}

/// Comparing with the previous launch, not with the current settings, lets `set` survive a restart.
fn relaunch(
    mut run: Opened,
    config: &Config,
    preflight: &dyn Preflight,
    notify: &dyn Fn(String),
) -> Result<Opened> {
    let previous = run.state.launch();
    let is_path = |key: &str| {
        ["pretrain", "model_name_or_path", "file_name"].iter().any(|name| key.ends_with(name))
    };
    let (paths, changes): (Changes, Changes) =
        previous.diff(config).into_iter().partition(|(key, _)| is_path(key));
    let folder = run.writer.folder().0.clone();
    let refuse = |failure: Failure| {
        let advice = "choose a new output_dir, or change these in a `reroll fork`";
        Failure::invalid(format!(
            "{} holds a run that differs from this launch; {advice}:\n{failure}",
            folder.display()
        ))
    };
    refuse_fixed(previous, &changes, Scope::Live).map_err(refuse)?;

    let logged = run.state.setup_at(run.state.next_step());
    let mut found = preflight.resolve(&logged.config.with_changes(&paths)?)?;
    found.reference = found.reference.or_else(|| logged.inputs.reference.clone());
    compare_inputs(&logged.inputs, &found).map_err(refuse)?;
    if found != logged.inputs {
        run.log(Event::InputsMoved { inputs: Box::new(found) })?;
    }
    if !changes.is_empty() {
        let keys = changes.keys().cloned().collect::<Vec<_>>().join(", ");
        let command = change_settings(&run.state, ChangeSource::Launch, changes, preflight)?;
        notify(format!("this launch changes {keys}: {}", run.command(command)?));
    }
    run.lift_stop()
}

/// Files may move, but not change.
fn compare_inputs(logged: &Inputs, found: &Inputs) -> Result<(), Failure> {
    fn lists(inputs: &Inputs) -> [Vec<(PathBuf, Digest)>; 6] {
        let model = |model: &ModelSource| {
            Vec::from_iter(
                model.files.iter().map(|(name, digest)| (model.folder.join(name), *digest)),
            )
        };
        let file = |file: &FileSource| (file.path.clone(), file.digest);
        [
            model(&inputs.model),
            inputs.reference.iter().flat_map(model).collect(),
            inputs.critic.iter().flat_map(model).collect(),
            inputs.train.iter().map(file).collect(),
            inputs.validation.iter().map(file).collect(),
            inputs.templates.values().map(file).collect(),
        ]
    }
    let refuse = |path: &Path, what: &str| {
        Err(Failure::invalid(format!("{} {what} since the run started", path.display())))
    };
    for (logged, found) in lists(logged).iter().zip(&lists(found)) {
        let absent = |from: &[(PathBuf, Digest)], digest: &Digest| {
            from.iter().all(|(_, other)| other != digest)
        };
        if let Some((path, _)) = found.iter().find(|(_, digest)| absent(logged, digest)) {
            return refuse(path, "has changed or been added");
        }
        if let Some((path, _)) = logged.iter().find(|(_, digest)| absent(found, digest)) {
            return refuse(path, "has been removed");
        }
        if !logged.iter().map(|file| file.1).eq(found.iter().map(|file| file.1)) {
            return refuse(&found[0].0, "and the files listed with it have changed their order");
        }
    }
    Ok(())
}
