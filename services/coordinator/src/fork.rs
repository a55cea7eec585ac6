//! A new run that begins with copies of another's first steps, and owes it nothing afterwards.

use crate::command::{changed_config, changed_setup, refuse_fixed};
use crate::copy::{copy_blobs, copy_checkpoint, verify_checkpoint};
use crate::launch::{Opened, canonical, new_run_id, record_now, store_graders_of};
use crate::{Preflight, State, continue_run, load_state, read_log};
use anyhow::{Context, Result};
use reroll_config::{Changes, Scope};
use reroll_journal::{Lease, holds_run};
use reroll_protocol::*;
use std::collections::BTreeMap;

pub struct Fork {
    pub parent: RunFolder,
    /// The number of the parent's steps to keep.
    pub step: Step,
    pub target: RunFolder,
    pub changes: Changes,
}

impl Fork {
    /// Creates the fork, or resumes it if the target holds this very fork.
    pub fn open(self, preflight: &dyn Preflight, notify: &dyn Fn(String)) -> Result<Opened> {
        self.open_with(None, preflight, notify)
    }

    /// `moved` says where the parent's files lie now.
    pub(crate) fn open_with(
        mut self,
        moved: Option<&Inputs>,
        preflight: &dyn Preflight,
        notify: &dyn Fn(String),
    ) -> Result<Opened> {
        self.target = canonical(&self.target)?;
        let (mut history, mut scored_at, mut generated_at) =
            (Vec::new(), BTreeMap::new(), BTreeMap::new());
        let folded = read_log(&self.parent, |_, record| {
            let Some(record) = self.inherit(record) else { return Ok(()) };
            let position = match record.event {
                // A second grading or playing takes the place of the first, since the pause is left out.
                Event::GroupScored { round, group, .. } => {
                    *scored_at.entry((round, group)).or_insert(history.len())
                }
                Event::GroupsGenerated { round, shard, .. } => {
                    *generated_at.entry((round, shard)).or_insert(history.len())
                }
                _ => history.len(),
            };
            match history.get_mut(position) {
                Some(first) => *first = record,
                None => history.push(record),
            }
            Ok(())
        })?;
        let (mut parent, step) = (folded.state, self.step);
        if let Some(moved) = moved {
            parent.apply(&record_now(Event::InputsMoved { inputs: Box::new(moved.clone()) }))?;
        }
        if let Some(damage) = folded.damage {
            notify(format!("{damage:#}; {} steps are intact", parent.steps_done()));
        }
        parent.check_has(step)?;
        let mut launch = parent.launch().with_changes(&self.changes)?;
        launch.output_dir = self.target.0.display().to_string();
        if holds_run(&self.target) {
            let held = load_state(&self.target)?.state;
            if held.parent() != Some(&(parent.run().clone(), step))
                || !held.launch().diff(&launch).is_empty()
            {
                return Err(Failure::invalid(format!(
                    "{} holds another run: choose a new output_dir",
                    self.target.0.display()
                ))
                .into());
            }
            return continue_run(&self.target);
        }

        let mut records = self.opening(&parent, &history[0], preflight)?;
        let base = self.base_checkpoint(&parent, notify);
        let lease = Lease::acquire(&self.target)?;
        for record in &records {
            store_graders_of(&record.event, &self.parent, &self.target)?;
        }
        for record in history.drain(1..) {
            if matches!(&record.event, Event::CheckpointSaved(saved) if Some(saved) != base.as_ref())
            {
                continue;
            }
            let damaged = || {
                format!(
                    "cannot copy step {0}; a fork with --step {0} does not need it",
                    record.event.step().unwrap_or_default()
                )
            };
            copy_blobs(&self.parent, &self.target, &record).with_context(damaged)?;
            records.push(record);
        }
        base.map_or(Ok(()), |base| copy_checkpoint(&self.parent, &self.target, &base))?;
        records.push(record_now(Event::Forked {
            parent: parent.run().clone(),
            step,
            launch: Box::new(launch),
        }));
        Opened::create(lease, &records)
    }

    /// What was computed before the fork's step. Pauses, failures and the like are the parent's own.
    fn inherit(&self, record: &Record) -> Option<Record> {
        let before = record.event.step().is_some_and(|step| step < self.step);
        let keep = match &record.event {
            Event::RunStarted { .. } => true,
            Event::PromptsSampled { round, .. }
            | Event::GroupsGenerated { round, .. }
            | Event::GroupScored { round, .. } => before && round.split == Split::Train,
            Event::LogProbsComputed { .. }
            | Event::AdvantagesComputed { .. }
            | Event::StepTrained { .. }
            | Event::Evaluated { .. } => before,
            Event::CheckpointSaved(checkpoint) => checkpoint.policy.version <= self.step.policy(),
            Event::Rebased { policies } => {
                let policies = Vec::from_iter(
                    policies.iter().copied().filter(|policy| policy.version <= self.step.policy()),
                );
                return (!policies.is_empty())
                    .then(|| Record { event: Event::Rebased { policies }, ..record.clone() });
            }
            _ => false,
        };
        keep.then(|| record.clone())
    }

    /// RunStarted and the fork's whole schedule: the parent's, with the overrides from `step` on.
    fn opening(
        &self,
        parent: &State,
        started: &Record,
        preflight: &dyn Preflight,
    ) -> Result<Vec<Record>> {
        refuse_fixed(&parent.setup_at(self.step).config, &self.changes, Scope::Fork)?;
        let earlier = parent.setups_from(Step(0)).take_while(|(step, _)| *step < self.step);
        let mut spans: Vec<_> = earlier.map(|(step, setup)| (step, setup.clone())).collect();
        for (step, setup) in parent.setups_from(self.step) {
            let config = changed_config(&setup.config, &self.changes, self.step)?;
            let setup = changed_setup(config, &setup.inputs, &self.changes, preflight)?;
            if step == self.step {
                setup.inputs.model.verify(|_| true)?;
                preflight.inspect(&setup)?;
            }
            spans.push((step, setup));
        }
        let Event::RunStarted { threads, .. } = started.event else {
            unreachable!("the state began with it")
        };
        let event =
            Event::RunStarted { run: new_run_id(), setup: Box::new(spans[0].1.clone()), threads };
        let changes = spans.iter().zip(&spans[1..]).filter(|((_, old), (_, new))| old != new).map(
            |((_, old), (first_step, new))| {
                record_now(Event::ConfigChanged {
                    first_step: *first_step,
                    source: ChangeSource::Fork,
                    changes: old.config.diff(&new.config),
                    inputs: (new.inputs != old.inputs).then(|| Box::new(new.inputs.clone())),
                })
            },
        );
        Ok([Record { event, ..started.clone() }].into_iter().chain(changes).collect())
    }

    fn base_checkpoint(&self, parent: &State, notify: &dyn Fn(String)) -> Option<Checkpoint> {
        let intact = |checkpoint: &Checkpoint| {
            verify_checkpoint(&self.parent, checkpoint)
                .inspect_err(|error| notify(format!("passing over a checkpoint: {error:#}")))
                .is_ok()
        };
        let base = parent.lineages(self.step).filter_map(|lineage| lineage.checkpoint).find(intact);
        let saved = base.as_ref().map_or(0, |base| base.policy.version.0);
        let start = base
            .as_ref()
            .map_or("the initial model".to_owned(), |_| format!("the checkpoint at step {saved}"));
        notify(format!(
            "the fork starts from {start}, and rebuilds {} logged steps",
            self.step.0 - saved
        ));
        base
    }
}
