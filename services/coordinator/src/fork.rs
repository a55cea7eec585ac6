//! A new run that begins with copies of another's first steps, and is independent of it afterwards.

use crate::command::{changed_config, changed_setup, refuse_fixed};
use crate::copy::{copy_blobs, copy_checkpoint, verify_checkpoint};
use crate::opened::{Opened, new_run_id, store_graders_of};
use crate::{Folded, Preflight, State, load_state, read_log};
use crate::{clock::record_now, folders::canonical};
use anyhow::{Context, Result, bail};
use reroll_config::{Changes, FOLDER_KEYS, Scope};
use reroll_journal::{Lease, holds_run};
use reroll_protocol::*;
use std::collections::BTreeMap;

/// The run to fork from, with all that a fork needs of its log.
pub struct Parent {
    folder: RunFolder,
    /// The number of its steps to keep.
    step: Step,
    /// The state at the end of its log, or of the part that is intact.
    pub state: State,
    damage: Option<anyhow::Error>,
    /// RunStarted, and then what was computed before `step`.
    inherited: Vec<Record>,
}

impl Parent {
    pub fn read(folder: RunFolder, step: Step) -> Result<Self> {
        let (mut inherited, mut scored_at, mut generated_at) =
            (Vec::new(), BTreeMap::new(), BTreeMap::new());
        let Folded { state, damage, .. } = read_log(&folder, |_, record| {
            let Some(record) = inherit(record, step) else { return Ok(()) };
            let position = match record.event {
                // A fork omits pauses, so work that was redone after one replaces its first result.
                Event::GroupScored { round, group, .. } => {
                    *scored_at.entry((round, group)).or_insert(inherited.len())
                }
                Event::GroupsGenerated { round, shard, .. } => {
                    *generated_at.entry((round, shard)).or_insert(inherited.len())
                }
                _ => inherited.len(),
            };
            match inherited.get_mut(position) {
                Some(first) => *first = record,
                None => inherited.push(record),
            }
            Ok(())
        })?;
        Ok(Self { folder, step, state, damage, inherited })
    }

    /// Creates the fork, or resumes it if `target` holds this very fork.
    pub fn fork(
        self,
        target: &RunFolder,
        changes: &Changes,
        preflight: &dyn Preflight,
        notify: &dyn Fn(String),
    ) -> Result<Opened> {
        let (target, parent, step) = (canonical(target)?, &self.state, self.step);
        if let Some(damage) = &self.damage {
            notify(format!("{damage:#}; {} steps are intact", parent.steps_done()));
        }
        parent.check_has(step)?;
        let mut launch = parent.launch().with_changes(changes)?;
        launch.output_dir = target.0.display().to_string();
        if holds_run(&target) {
            let mut held = load_state(&target)?.state;
            held.relocate(&target, preflight)?;
            if held.parent() != Some(&(parent.run().clone(), step))
                || !held.launch().diff(&launch).is_empty()
            {
                bail!(Failure::invalid(format!(
                    "{} holds another run: choose a new output_dir",
                    target.0.display()
                )));
            }
            preflight.authorize(&target, &held)?;
            return Opened::existing(&target)?.go_on(preflight, |_| Ok(()));
        }

        let mut records = self.opening(changes, preflight)?;
        let base = self.base_checkpoint(notify);
        let parent = parent.run().clone();
        let lease = Lease::acquire(&target)?;
        for record in &records {
            store_graders_of(&record.event, &self.folder, &target)?;
        }
        for record in self.inherited.into_iter().skip(1) {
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
            copy_blobs(&self.folder, &target, &record).with_context(damaged)?;
            records.push(record);
        }
        base.map_or(Ok(()), |base| copy_checkpoint(&self.folder, &target, &base))?;
        records.push(record_now(Event::Forked { parent, step, launch: Box::new(launch) }));
        Opened::create(lease, &records)
    }

    /// RunStarted and the fork's whole schedule: the parent's, with the overrides from `step` on.
    fn opening(&self, changes: &Changes, preflight: &dyn Preflight) -> Result<Vec<Record>> {
        let (parent, started) = (&self.state, &self.inherited[0]);
        refuse_fixed(&parent.setup_at(self.step).config, changes, Scope::Fork)?;
        let earlier = parent.setups_from(Step(0)).take_while(|(step, _)| *step < self.step);
        let mut spans: Vec<_> = earlier.map(|(step, setup)| (step, setup.clone())).collect();
        for (step, setup) in parent.setups_from(self.step) {
            // A moved parent logs its new output folders only for future steps, so take the latest.
            let folders = FOLDER_KEYS.map(|key| (key.to_owned(), parent.latest().config.get(key)));
            let config =
                changed_config(&setup.config.with_changes(&folders.into())?, changes, self.step)?;
            let setup = changed_setup(config, &setup.inputs, changes, preflight)?;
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
        let mut records = vec![Record { event, ..started.clone() }];
        for [(_, old), (first_step, new)] in spans.array_windows().filter(|[a, b]| a.1 != b.1) {
            records.push(record_now(Event::ConfigChanged {
                first_step: *first_step,
                source: ChangeSource::Fork,
                changes: old.config.diff(&new.config),
                inputs: (new.inputs != old.inputs).then(|| Box::new(new.inputs.clone())),
            }));
        }
        Ok(records)
    }

    fn base_checkpoint(&self, notify: &dyn Fn(String)) -> Option<Checkpoint> {
        let intact = |checkpoint: &Checkpoint| {
            verify_checkpoint(&self.folder, checkpoint)
                .inspect_err(|error| notify(format!("passing over a checkpoint: {error:#}")))
                .is_ok()
        };
        let base =
            self.state.lineages(self.step).filter_map(|lineage| lineage.checkpoint).find(intact);
        let (saved, start) = match base.as_ref().map(|base| base.policy.version.0) {
            Some(saved) => (saved, format!("the checkpoint at step {saved}")),
            None => (0, "the initial model".to_owned()),
        };
        let rebuilt = self.step.0 - saved;
        notify(format!("the fork starts from {start}, and rebuilds {rebuilt} logged steps"));
        base
    }
}

/// The record, if a fork of `kept` steps inherits it: results, but not pauses or failures.
fn inherit(record: &Record, kept: Step) -> Option<Record> {
    let before = record.event.step().is_some_and(|step| step < kept);
    let keep = match &record.event {
        Event::RunStarted { .. } => true,
        Event::PromptsSampled { round, .. }
        | Event::GroupsGenerated { round, .. }
        | Event::GroupScored { round, .. } => before && round.split == Split::Train,
        Event::LogProbsComputed { .. }
        | Event::AdvantagesComputed { .. }
        | Event::StepTrained { .. }
        | Event::Evaluated { .. } => before,
        Event::CheckpointSaved(checkpoint) => checkpoint.policy.version <= kept.policy(),
        Event::Rebased { policies } => {
            let policies = Vec::from_iter(
                policies.iter().copied().filter(|policy| policy.version <= kept.policy()),
            );
            return (!policies.is_empty())
                .then(|| Record { event: Event::Rebased { policies }, ..record.clone() });
        }
        _ => false,
    };
    keep.then(|| record.clone())
}
