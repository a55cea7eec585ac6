//! The types of keys.

use std::ops::{Bound, RangeBounds};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use crate::Pipeline;

/// What becomes of a key that is valid.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fate {
    #[default]
    Honoured,
    /// It cannot change the result, for this reason.
    Notice(String),
    /// Its value is always taken from this other key.
    Follows(String),
    /// It is honoured by these commands, which read the file, and is never stored in a run.
    Unstored(String),
    /// It needs this, which is not built yet.
    Unbuilt(String),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Key {
    pub shape: Shape,
    /// It covers everything inside the key too, unless it is `Honoured`.
    pub fate: Fate,
    /// If there are any, only these pipelines honour the key, and in others it has that fate.
    pub only_in: Option<(Vec<Pipeline>, Fate)>,
    /// The value that asks for what reroll does anyway, and so escapes the fate.
    pub neutral: Option<Value>,
    /// Whether null is a value of its own. Elsewhere it means the default.
    pub nullable: bool,
    #[cfg_attr(not(test), expect(dead_code, reason = "it goes into the generated docs"))]
    pub description: String,
}

impl Key {
    pub fn fate_in(&self, pipeline: Pipeline) -> &Fate {
        match &self.only_in {
            Some((pipelines, elsewhere)) if !pipelines.contains(&pipeline) => elsewhere,
            _ => &self.fate,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Shape {
    #[default]
    Any,
    Bool,
    BoolOrText,
    Int(Range),
    Float(Range),
    Text {
        may_be_empty: bool,
    },
    /// The values, each with its description.
    Choice(IndexMap<String, String>),
    List(Box<Shape>),
    Record(Record),
}

/// A map: keys with fixed names, keys that the user names, or both.
#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub named: IndexMap<String, Key>,
    pub rest: Option<Box<Key>>,
}

impl Record {
    pub fn key(&self, name: &str) -> Option<&Key> {
        self.named.get(name).or(self.rest.as_deref())
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    pub low: Bound<f64>,
    pub high: Bound<f64>,
}

impl Range {
    pub const ALL: Self = Self { low: Bound::Unbounded, high: Bound::Unbounded };

    pub fn contains(self, number: f64) -> bool {
        number.is_finite() && (self.low, self.high).contains(&number)
    }

    fn describe(self, noun: &str) -> String {
        let limit = |bound, inclusive, exclusive| match bound {
            Bound::Included(limit) => Some(format!("{inclusive} {limit}")),
            Bound::Excluded(limit) => Some(format!("{exclusive} {limit}")),
            Bound::Unbounded => None,
        };
        match (limit(self.low, "at least", "above"), limit(self.high, "at most", "below")) {
            (Some(low), Some(high)) => format!("{noun}, {low} and {high}"),
            (Some(limit), None) | (None, Some(limit)) => format!("{noun}, {limit}"),
            (None, None) => noun.into(),
        }
    }
}

impl Shape {
    /// Completes "it must be ...".
    pub fn describe(&self) -> String {
        match self {
            Self::Any => "anything".into(),
            Self::Bool => "true or false".into(),
            Self::BoolOrText => "true, false or a path".into(),
            Self::Int(range) => range.describe("a whole number"),
            Self::Float(range) => range.describe("a number"),
            Self::Text { .. } => "text".into(),
            Self::Choice(values) => {
                let values: Vec<_> = values.keys().map(String::as_str).collect();
                format!("one of {}", values.join(", "))
            }
            Self::List(_) => "a list".into(),
            Self::Record(_) => "a map".into(),
        }
    }
}
