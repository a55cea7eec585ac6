//! The events that a person would want to be told of.

use crate::Interpreter;
use reroll_protocol::{ChangeSource, Event, Record, Step, WorkerId};
use serde::Serialize;
use serde_json::Value;
use std::collections::HashSet;

#[derive(Clone, Serialize)]
pub struct Note {
    pub kind: Kind,
    step: Step,
    time_ms: u64,
    text: String,
    changes: Vec<Change>,
    /// Whether it happened to the parent, before this run was forked from it.
    is_inherited: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Start,
    Config,
    Fork,
    Restart,
    Pause,
    Resume,
    Failure,
    Recovery,
    Checkpoint,
    End,
}

#[derive(Clone, Serialize)]
struct Change {
    key: String,
    old: Value,
    new: Value,
}

#[derive(Default)]
pub struct Notes {
    pub all: Vec<Note>,
    steps_done: Step,
    trainers: HashSet<WorkerId>,
}

impl Note {
    /// Whether it may explain a bend in the curves.
    pub fn marks_curves(&self) -> bool {
        matches!(self.kind, Kind::Config | Kind::Fork | Kind::Restart | Kind::Pause)
    }

    pub fn is_failure(&self) -> bool {
        self.kind == Kind::Failure
    }
}

impl Notes {
    /// `before` must not have absorbed the record yet.
    pub fn absorb(&mut self, record: &Record, before: &dyn Interpreter) {
        let Some((kind, text)) = self.tell(record) else { return };
        let step = record.event.step().unwrap_or(self.steps_done);
        let changes = match &record.event {
            Event::ConfigChanged { changes, .. } => {
                let config = &before.setup_at(step).config;
                let change = |(key, new): (&String, &Value)| Change {
                    key: key.clone(),
                    old: config.get(key),
                    new: new.clone(),
                };
                changes.iter().map(change).collect()
            }
            _ => Vec::new(),
        };
        if kind == Kind::Fork {
            // The fork's own changes are logged first, and hold from its first step on.
            for note in &mut self.all {
                note.is_inherited = note.kind != Kind::Config || note.step < step;
            }
        }
        let time_ms = record.time_ms;
        self.all.push(Note { kind, step, time_ms, text, changes, is_inherited: false });
    }

    fn tell(&mut self, record: &Record) -> Option<(Kind, String)> {
        Some(match &record.event {
            Event::RunStarted { setup, .. } => {
                (Kind::Start, format!("Started from {}", setup.inputs.model.name))
            }
            Event::ConfigChanged { source, .. } => {
                let cause = match source {
                    ChangeSource::Launch => "a launch",
                    ChangeSource::Set => "reroll set",
                    ChangeSource::Fork => "the fork",
                };
                (Kind::Config, format!("Settings changed by {cause}"))
            }
            Event::Forked { parent, .. } => {
                self.trainers.clear();
                (Kind::Fork, format!("Forked from run {parent}"))
            }
            // Resuming logs nothing, but a process that starts again has another worker id.
            Event::StepTrained { step, .. } => {
                self.steps_done = step.next();
                let trainer = &record.work.as_ref()?.worker;
                if !self.trainers.insert(trainer.clone()) || self.trainers.len() == 1 {
                    return None;
                }
                (Kind::Restart, format!("Restart: trainer {trainer} took over"))
            }
            Event::Paused { reason } => (Kind::Pause, format!("Paused: {reason}")),
            Event::Resumed {} => (Kind::Resume, "Resumed".to_owned()),
            Event::TaskFailed { task, reason, .. } => {
                (Kind::Failure, format!("Failed to {task}: {reason}"))
            }
            Event::CheckpointSaved(_) => (Kind::Checkpoint, "Saved a checkpoint".to_owned()),
            Event::CheckpointsPruned { policies } => {
                (Kind::Checkpoint, format!("Pruned checkpoints: {}", policies.len()))
            }
            Event::CheckpointLost { reason, .. } => {
                (Kind::Recovery, format!("Lost a checkpoint: {reason}"))
            }
            Event::WeightsLost { reason, .. } => {
                (Kind::Recovery, format!("Lost published weights: {reason}"))
            }
            Event::Rebased { .. } => {
                (Kind::Recovery, "Went on from rebuilt weights that differ from the log's".into())
            }
            Event::InputsMoved { .. } => {
                (Kind::Recovery, "Found the model or data at another path".to_owned())
            }
            Event::Stopped {} => (Kind::End, "Stopped".to_owned()),
            Event::RunFinished { steps } => (Kind::End, format!("Finished {steps} steps")),
            _ => return None,
        })
    }
}
