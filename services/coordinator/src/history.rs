//! A run's curves and status, derived from its log, so that a resume leaves no gap or repeat.

use crate::collapse::{Collapse, collapses};
use crate::curves::{Curves, Packed};
use crate::state::{Phase, Pipeline};
use crate::{Folded, State, Waiting, read_log};
use reroll_protocol::*;
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

#[derive(Default)]
pub struct History {
    pub steps: Curves,
    pub validations: Vec<Validation>,
    open: BTreeMap<Step, OpenStep>,
    /// When the work behind the first record began. A resumed run's terminal has seen none before.
    first_ms: Option<u64>,
    trained_ms: u64,
    timings: &'static [(&'static str, Phase)],
}

/// What is known of a step that has begun.
#[derive(Default)]
struct OpenStep {
    /// None if the step began before the first record that this history saw.
    begun_ms: Option<u64>,
    generate_s: f64,
    forward_s: Option<f64>,
    /// The time of the validation, which only SFT, DPO and distillation runs record.
    validate_s: Option<f64>,
    tokens: f64,
    parts: Vec<Packed>,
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

    pub fn best(&self, state: &State) -> Option<&Validation> {
        self.validations.iter().find(|it| Some(it.step) == state.best_step())
    }

    pub fn absorb(&mut self, record: &Record) {
        let seconds = record.work.as_ref().map_or(0.0, |work| work.seconds);
        let begun_ms = record.time_ms.saturating_sub((seconds * 1000.0) as u64);
        self.first_ms.get_or_insert(begun_ms);
        match &record.event {
            Event::RunStarted { setup, .. } => self.timings = Pipeline::of(&setup.config).timings,
            Event::PromptsSampled { round, .. } if round.split == Split::Train => {
                let begun_ms = Some(begun_ms);
                self.open.entry(round.step).or_insert(OpenStep { begun_ms, ..OpenStep::default() });
            }
            Event::GroupsGenerated { round, .. } if round.split == Split::Train => {
                self.open.entry(round.step).or_default().generate_s += seconds;
            }
            // A step's generation queues behind its validation's, which is not the step's time.
            Event::GroupsGenerated { round, .. } => {
                let open = self.open.get_mut(&round.step).filter(|open| open.generate_s == 0.0);
                open.into_iter().for_each(|open| open.begun_ms = Some(record.time_ms));
            }
            Event::LogProbsComputed { step, .. } => {
                *self.open.entry(*step).or_default().forward_s.get_or_insert(0.0) += seconds;
            }
            Event::AdvantagesComputed { step, metrics, .. } => {
                let open = self.open.entry(*step).or_default();
                open.tokens = metrics.get("token/response_tokens").copied().unwrap_or_default();
                open.parts.push(self.steps.pack(metrics));
            }
            Event::StepTrained { step, metrics, .. } => {
                self.close(*step, metrics, seconds, record.time_ms)
            }
            Event::Evaluated { step, evaluation } => {
                if evaluation.loss.is_some() {
                    self.open.entry(*step).or_default().validate_s = Some(seconds);
                }
                self.validations
                    .push(Validation { step: *step, evaluation: (**evaluation).clone() })
            }
            _ => {}
        }
    }

    fn close(&mut self, step: Step, trained: &Metrics, train_s: f64, time_ms: u64) {
        let mut open = self.open.remove(&step).unwrap_or_default();
        // Steps overlap in an asynchronous run; each is charged the time since the one before.
        let begun_ms = open.begun_ms.or(self.first_ms).unwrap_or(time_ms);
        let since_s = time_ms.saturating_sub(begun_ms.max(self.trained_ms)) as f64 / 1000.0;
        let total_s = (since_s - open.validate_s.unwrap_or(0.0)).max(0.001);
        self.trained_ms = time_ms;
        let own = [
            ("system/step", step.0 as f64),
            ("system/tps/tps", open.tokens / total_s),
            ("time/step_generate", open.generate_s),
            ("time/step_total", total_s),
            ("time/step_train", train_s),
        ];
        let forward = open.forward_s.map(|seconds| ("time/ref_log_probs_values", seconds));
        let seconds = |phase| match phase {
            Phase::Forward => open.forward_s,
            Phase::Train => Some(train_s),
            Phase::Validate => open.validate_s,
            Phase::Total => Some(total_s),
        };
        let of_pipeline = self.timings.iter().filter_map(|&(name, it)| Some((name, seconds(it)?)));
        let own = own
            .into_iter()
            .chain(forward)
            .chain(of_pipeline)
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        let validation = self.validations.last().filter(|last| last.step == step);
        let validated = validation.map(|last| &last.evaluation.metrics);
        for metrics in [trained, &own].into_iter().chain(validated) {
            open.parts.push(self.steps.pack(metrics));
        }
        self.steps.push(open.parts);
    }
}

#[derive(Serialize)]
pub struct Status {
    pub run: RunId,
    /// Steps done.
    pub step: Step,
    pub max_steps: Step,
    /// For a fork: how many steps it has inherited.
    pub forked_at: Option<Step>,
    pub finished: bool,
    /// Whether it finished because validation no longer improved.
    pub stopped_early: bool,
    pub stopped: bool,
    /// The reason, while the run is paused.
    pub paused: Option<String>,
    /// Whether a coordinator has answered.
    pub live: bool,
    pub weights_digest: Digest,
    pub waiting_for: Vec<Waiting>,
    /// The steps at which a checkpoint is kept.
    pub checkpoints: Vec<PolicyVersion>,
    pub best_step: Option<Step>,
    pub warnings: Vec<Collapse>,
    pub validations: Vec<Validation>,
    pub metrics: Curves,
}

#[derive(Serialize)]
pub struct Validation {
    pub step: Step,
    #[serde(flatten)]
    pub evaluation: Evaluation,
}

impl Status {
    /// Writes one line of JSON. It may hold millions of numbers, and `cli` is barely optimised.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        serde_json::to_writer(&mut out, self)?;
        out.write_all(b"\n")?;
        out.flush()
    }

    /// `waiting` is the coordinator's answer, if there is one.
    pub fn new(state: &State, history: History, waiting: Option<Vec<Waiting>>) -> Self {
        let unattended = || {
            let pending = state.pending();
            let first = pending
                .first()
                .map(|first| Waiting { more: pending.len() - 1, ..Waiting::unclaimed(first) });
            Vec::from_iter(first)
        };
        let best = history.best(state);
        Self {
            best_step: state.best_step(),
            stopped_early: state.has_stopped_early(),
            forked_at: state.parent().map(|(_, step)| *step),
            warnings: collapses(&history.steps, best.zip(history.validations.last())),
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
            validations: history.validations,
            metrics: history.steps,
        }
    }
}
