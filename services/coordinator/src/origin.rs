//! `resume_from_checkpoint`: a launch that goes on from a run in another folder, as a fork of it.

use crate::folders::{canonical, entries};
use crate::{Opened, Parent, Preflight, State};
use crate::{clock::record_now, load_state, relaunch::locates_model};
use anyhow::Result;
use reroll_config::{Config, ResumeFrom};
use reroll_journal::holds_run;
use reroll_protocol::{Event, Failure, Inputs, RunFolder, Step};

pub struct Origin {
    folder: RunFolder,
    state: State,
    step: Step,
}

impl Origin {
    pub fn find(config: &Config) -> Result<Option<Self>> {
        match (&config.resume_from_checkpoint, &config.checkpoint_config.output_dir) {
            (ResumeFrom::Path(path), _) => Self::at(path).map(Some),
            (ResumeFrom::Latest(is_asked), Some(root)) if *is_asked || config.auto_resume => {
                Ok(Self::latest_copy(root, config))
            }
            _ => Ok(None),
        }
    }

    /// `path` is a run's folder, or a checkpoint in one.
    fn at(path: &str) -> Result<Self> {
        let unknown = || {
            Failure::invalid(format!(
                "resume_from_checkpoint: {path} is neither a reroll run nor one of its checkpoints"
            ))
        };
        let path = canonical(&RunFolder(path.into()))?.0;
        let mut folders = path.ancestors().take(3).map(|path| RunFolder(path.to_owned()));
        let folder = folders.find(holds_run).ok_or_else(unknown)?;
        let state = load_state(&folder)?.state;
        let checkpoint =
            state.checkpoints().iter().find(|kept| folder.checkpoint(kept.policy) == path);
        let step = match checkpoint {
            Some(checkpoint) => checkpoint.policy.version.step(),
            None if folder.0 == path => state.steps_done(),
            None => return Err(unknown().into()),
        };
        Ok(Self { folder, state, step })
    }

    /// Forks share their parent's name, so the copy of the run that was in this `output_dir` comes
    /// first, then the one launched most like this launch, and only then the newest.
    fn latest_copy(root: &str, config: &Config) -> Option<Self> {
        let copies = entries(root.as_ref()).map(RunFolder).filter_map(|folder| {
            let state = load_state(&folder).ok()?.state;
            let step = state.steps_done();
            (state.launch().exp_name == config.exp_name).then_some(Self { folder, state, step })
        });
        copies.max_by_key(|Self { state, .. }| {
            let differences =
                state.launch().diff(config).into_keys().filter(|key| key != "max_steps").count();
            (
                state.launch().output_dir == config.output_dir,
                std::cmp::Reverse(differences),
                state.last_trained_ms(),
            )
        })
    }

    pub fn resume_in(
        self,
        target: &RunFolder,
        config: &Config,
        preflight: &dyn Preflight,
        notify: &dyn Fn(String),
    ) -> Result<Opened> {
        let Self { folder, state, step } = self;
        notify(format!("going on from step {step} of the run in {}", folder.0.display()));
        // As in a restart, the launch's settings hold, except where `set` has overruled them.
        let overruled = state.launch().diff(&state.latest().config);
        let logged = state.setup_at(step);
        let mut changes = logged.config.diff(config);
        changes.retain(|key, _| !overruled.contains_key(key));
        changes.extend(state.launch().diff(config));
        changes.retain(|key, _| !preflight.is_open_size(key));

        let found = preflight.resolve(config)?;
        let models = |inputs: &Inputs| Vec::from_iter(inputs.models().map(|model| model.digest()));
        if models(&found).iter().all(|digest| models(&logged.inputs).contains(digest)) {
            changes.retain(|key, _| !locates_model(key, &logged.inputs));
        }
        preflight.authorize(&folder, &state)?;
        let mut parent = Parent::read(folder.clone(), step)?;
        parent.state.relocate(&folder, preflight)?;
        let moved = Event::InputsMoved { inputs: Box::new(found), output_dir: None };
        parent.state.apply(&record_now(moved))?;
        parent.fork(target, &changes, preflight, notify)
    }
}

/// When `output_dir` holds a run already, that run goes on. Refuses one that has nothing to do with
/// the path in `resume_from_checkpoint`, if that path is still there to tell.
pub fn check_origin(held: &State, config: &Config, notify: &dyn Fn(String)) -> Result<(), Failure> {
    let ResumeFrom::Path(path) = &config.resume_from_checkpoint else { return Ok(()) };
    match Origin::at(path) {
        Err(_) => {
            notify(format!("there is no checkpoint at {path}; the run in output_dir goes on"))
        }
        Ok(origin) if origin.state.run() == held.run() => {
            if origin.step < held.steps_done() {
                notify(format!(
                    "the log goes further than {path}, so the run goes on from its end; `reroll fork` goes back"
                ));
            }
        }
        Ok(origin) if held.parent().is_some_and(|(parent, _)| parent == origin.state.run()) => {}
        Ok(_) => {
            return Err(Failure::invalid(format!(
                "{} holds another run than {path}: choose a new output_dir",
                config.output_dir
            )));
        }
    }
    Ok(())
}
