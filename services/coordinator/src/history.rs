//! A run's curves and status, derived from its log, so that a resume leaves no gap or repeat.

use crate::{Folded, State, Waiting, read_log};
use reroll_protocol::*;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct History {
    /// One for each trained step.
    pub steps: Vec<Metrics>,
    pub validations: Vec<(Step, Evaluation)>,
    /// Steps that have begun: when, and what is known of them.
    open: BTreeMap<Step, (u64, Metrics)>,
    trained_ms: u64,
}

impl History {
    pub fn read(folder: &RunFolder) -> anyhow::Result<(Folded, Self)> {
        let mut history = Self::default();
        let folded = read_log(folder, |_, record| {
            history.absorb(record);
            Ok(())
        })?;
        Ok((folded, history))
    }

    pub fn absorb(&mut self, record: &Record) {
        let seconds = record.work.as_ref().map_or(0.0, |work| work.seconds);
        match &record.event {
            Event::PromptsSampled { round, .. } if round.split == Split::Train => {
                let begun_ms = record.time_ms.saturating_sub((seconds * 1000.0) as u64);
                self.open.entry(round.step).or_insert((begun_ms, Metrics::new()));
            }
            Event::GroupsGenerated { round, .. } if round.split == Split::Train => {
                self.add(round.step, "time/step_generate", seconds)
            }
            // A step's generation queues behind its validation's, which is not the step's time.
            Event::GroupsGenerated { round, .. } => {
                let open = self.open.get_mut(&round.step).filter(|(_, metrics)| metrics.is_empty());
                open.into_iter().for_each(|(begun_ms, _)| *begun_ms = record.time_ms);
            }
            Event::LogProbsComputed { step, .. } => {
                self.add(*step, "time/ref_log_probs_values", seconds)
            }
            Event::AdvantagesComputed { step, metrics, .. } => {
                self.open.entry(*step).or_default().1.append(&mut metrics.clone());
            }
            Event::StepTrained { step, metrics, .. } => {
                self.add(*step, "time/step_train", seconds);
                self.close(*step, metrics, record.time_ms);
            }
            Event::Evaluated { step, evaluation } => {
                self.validations.push((*step, (**evaluation).clone()))
            }
            _ => {}
        }
    }

    fn add(&mut self, step: Step, name: &str, value: f64) {
        *self.open.entry(step).or_default().1.entry(name.to_owned()).or_default() += value;
    }

    fn close(&mut self, step: Step, trained: &Metrics, time_ms: u64) {
        let (begun_ms, mut metrics) = self.open.remove(&step).unwrap_or_default();
        metrics.append(&mut trained.clone());
        if let Some((_, evaluation)) = self.validations.last().filter(|(at, _)| *at == step) {
            metrics.append(&mut evaluation.metrics.clone());
        }
        // Steps overlap in an asynchronous run; each is charged the time since the one before.
        let seconds = time_ms.saturating_sub(begun_ms.max(self.trained_ms)).max(1) as f64 / 1000.0;
        let tokens = metrics.get("token/response_tokens").copied().unwrap_or_default();
        let own = [
            ("system/step", step.0 as f64),
            ("time/step_total", seconds),
            ("system/tps/tps", tokens / seconds),
        ];
        metrics.extend(own.map(|(name, value)| (name.to_owned(), value)));
        self.trained_ms = time_ms;
        self.steps.push(metrics);
    }
}

#[derive(Serialize)]
pub struct Status {
    pub run: RunId,
    /// Steps done.
    pub step: Step,
    pub max_steps: Step,
    pub finished: bool,
    pub stopped: bool,
    /// The reason, while the run is paused.
    pub paused: Option<String>,
    /// Whether a coordinator has answered.
    pub live: bool,
    pub weights_digest: Digest,
    pub waiting_for: Vec<Waiting>,
    /// The steps at which a checkpoint is kept.
    pub checkpoints: Vec<PolicyVersion>,
    pub validations: Vec<Validation>,
    pub metrics: Vec<Metrics>,
}

#[derive(Serialize)]
pub struct Validation {
    pub step: Step,
    #[serde(flatten)]
    pub evaluation: Evaluation,
}

impl Status {
    /// `waiting` is the coordinator's answer, if there is one.
    pub fn new(state: &State, history: History, waiting: Option<Vec<Waiting>>) -> Self {
        let unattended = || {
            let pending = state.pending();
            let first = pending.first().map(|first| Waiting {
                more: pending.len() - 1,
                ..Waiting::unclaimed(&first.task)
            });
            Vec::from_iter(first)
        };
        Self {
            run: state.run().clone(),
            step: state.steps_done(),
            max_steps: state.steps_planned(),
            finished: state.is_finished(),
            stopped: state.is_stopped(),
            paused: state.paused().map(str::to_owned),
            live: waiting.is_some(),
            weights_digest: state.head().digest,
            waiting_for: waiting.unwrap_or_else(unattended),
            checkpoints: state.checkpoints().iter().map(|kept| kept.policy.version).collect(),
            validations: history
                .validations
                .into_iter()
                .map(|(step, evaluation)| Validation { step, evaluation })
                .collect(),
            metrics: history.steps,
        }
    }
}
