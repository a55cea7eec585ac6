//! Every step's metrics. Steps repeat the same hundred names, so these are stored once: as maps, a
//! long run's metrics would take a gigabyte.

use reroll_protocol::Metrics;
use serde::{Serialize, Serializer};
use std::{collections::VecDeque, sync::Arc};

const RECENT_NAME_LISTS: usize = 16;

/// The metrics of one event.
pub struct Packed {
    names: Arc<[String]>,
    values: Box<[f64]>,
}

#[derive(Default)]
pub struct Curves {
    steps: Vec<Row>,
    recent_names: VecDeque<Arc<[String]>>,
}

struct Row(Vec<Packed>);

impl Row {
    fn iter(&self) -> impl Iterator<Item = (&String, &f64)> {
        self.0.iter().flat_map(|part| part.names.iter().zip(&part.values))
    }
}

impl Curves {
    pub(crate) fn pack(&mut self, metrics: &Metrics) -> Packed {
        let same = |names: &&Arc<[String]>| {
            names.len() == metrics.len() && names.iter().eq(metrics.keys())
        };
        let names = self.recent_names.iter().find(same).cloned().unwrap_or_else(|| {
            self.recent_names.truncate(RECENT_NAME_LISTS - 1);
            self.recent_names.push_front(metrics.keys().cloned().collect());
            self.recent_names[0].clone()
        });
        Packed { names, values: metrics.values().copied().collect() }
    }

    /// Adds one step's metrics. No name may be in more than one part.
    pub(crate) fn push(&mut self, parts: Vec<Packed>) {
        self.steps.push(Row(parts));
    }

    /// The metrics of each trained step, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Metrics> {
        self.steps
            .iter()
            .map(|row| row.iter().map(|(name, value)| (name.clone(), *value)).collect())
    }

    /// One metric in each step, or NaN where a step lacks it.
    pub(crate) fn of(&self, name: &str) -> Vec<f64> {
        let in_part = |part: &Packed| {
            part.names.binary_search_by(|it| it.as_str().cmp(name)).ok().map(|at| part.values[at])
        };
        self.steps.iter().map(|row| row.0.iter().find_map(in_part).unwrap_or(f64::NAN)).collect()
    }

    pub(crate) fn pop(&mut self) -> Option<Metrics> {
        self.last().inspect(|_| drop(self.steps.pop()))
    }

    pub fn last(&self) -> Option<Metrics> {
        self.iter().next_back()
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl Serialize for Curves {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.steps.serialize(serializer)
    }
}
