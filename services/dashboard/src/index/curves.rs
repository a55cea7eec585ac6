//! Each metric's values over the steps.

use reroll_protocol::{Metrics, Step};
use serde::Serialize;
use std::collections::HashMap;

#[derive(Clone, Default, Serialize)]
pub struct Series {
    steps: Vec<Step>,
    values: Vec<f32>,
}

#[derive(Default)]
pub struct Curves {
    by_name: HashMap<String, Series>,
    /// Grows whenever a curve does.
    pub version: u64,
}

impl Curves {
    /// A step's metrics repeat those of its validation, which count once.
    pub fn add(&mut self, step: Step, metrics: &Metrics) {
        self.version += 1;
        for (name, value) in metrics {
            let series = match self.by_name.get_mut(name) {
                Some(series) => series,
                None => self.by_name.entry(name.clone()).or_default(),
            };
            if series.steps.last() < Some(&step) {
                series.steps.push(step);
                series.values.push(value.clamp(f32::MIN.into(), f32::MAX.into()) as f32);
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<&Series> {
        self.by_name.get(name)
    }

    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.by_name.keys().cloned());
        names.sort_unstable();
        names
    }
}
