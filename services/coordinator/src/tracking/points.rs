//! The log's records as points on curves, each of them once.

use crate::{History, State};
use reroll_protocol::{Event, Metrics, Record, Split, Step};
use serde_json::json;
use std::collections::BTreeMap;

/// The metrics of a trained step, or those of the validation after that many steps.
pub struct Point {
    pub split: Split,
    pub step: Step,
    pub time_ms: u64,
    pub metrics: Metrics,
}

impl Point {
    /// Adds `record` to `history`, and returns the point that it completes, if any.
    pub fn of(record: &Record, history: &mut History) -> Option<Self> {
        history.absorb(record);
        // Taking them keeps the history small, and a validation out of its step's metrics.
        let (split, step, metrics) = match &record.event {
            Event::StepTrained { step, .. } => (Split::Train, *step, history.steps.pop()?),
            Event::Evaluated { step, .. } => {
                (Split::Validation, *step, history.validations.pop()?.evaluation.metrics)
            }
            _ => return None,
        };
        Some(Self { split, step, time_ms: record.time_ms, metrics })
    }
}

/// Makes one line of JSON for each step. A validation waits here until its step is trained.
#[derive(Default)]
pub struct Lines(BTreeMap<Step, Metrics>);

impl Lines {
    /// The lines that are complete with `point`, given the state that it leads to.
    pub fn due(&mut self, point: Option<Point>, state: &State) -> Vec<String> {
        let trained = point.as_ref().filter(|point| point.split == Split::Train);
        let done = trained.map_or(state.steps_done(), |point| point.step.next());
        if let Some(point) = point {
            self.0.entry(point.step).or_default().extend(point.metrics);
        }
        let complete =
            self.0.extract_if(.., |&step, _| step < done || step >= state.steps_planned());
        complete
            .map(|(step, metrics)| format!("{}\n", json!({"step": step, "metrics": metrics})))
            .collect()
    }
}
