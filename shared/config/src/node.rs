//! An untyped config whose every value remembers where it was written.

use indexmap::IndexMap;
use serde_json::Value;

use crate::error::Place;

/// How deep maps and lists may nest. It keeps every recursion over a tree within the stack.
pub(crate) const MAX_DEPTH: usize = 64;
/// Bounds [`Node::weight`], which aliases and interpolations can otherwise grow exponentially.
pub(crate) const MAX_WEIGHT: usize = 200_000;
/// Bytes of text that weigh as much as one value.
pub(crate) const BYTES_PER_WEIGHT: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Data {
    #[default]
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    /// Text with a `${` that has not been resolved yet.
    Template(String),
    List(Vec<Node>),
    Map(IndexMap<String, Node>),
}

impl Data {
    /// Text as a user wrote it, which may hold interpolations.
    pub fn written(text: String) -> Self {
        if text.contains("${") { Self::Template(text) } else { Self::Text(text) }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Node {
    pub data: Data,
    /// For an entry of a map, the place of its key.
    pub place: Place,
}

impl Node {
    pub fn new(data: Data, place: &Place) -> Self {
        Self { data, place: place.clone() }
    }

    pub fn empty_map(place: &Place) -> Self {
        Self::new(Data::Map(IndexMap::new()), place)
    }

    pub fn from_json(value: &Value) -> Self {
        let data = match value {
            Value::Null => Data::Null,
            Value::Bool(flag) => Data::Bool(*flag),
            Value::Number(number) => match number.as_i128() {
                Some(int) => Data::Int(int),
                None => number.as_f64().map_or(Data::Null, Data::Float),
            },
            Value::String(text) => Data::Text(text.clone()),
            Value::Array(items) => Data::List(items.iter().map(Self::from_json).collect()),
            Value::Object(map) => {
                Data::Map(map.iter().map(|(key, v)| (key.clone(), Self::from_json(v))).collect())
            }
        };
        Self { data, place: Place::Stored }
    }

    /// JSON has no infinity or NaN, so those become text.
    pub fn to_json(&self) -> Value {
        match &self.data {
            Data::Null => Value::Null,
            Data::Bool(flag) => (*flag).into(),
            Data::Int(int) => {
                serde_json::Number::from_i128(*int).map_or((*int as f64).into(), Value::Number)
            }
            Data::Float(float) if float.is_finite() => (*float).into(),
            Data::Float(float) => float.to_string().into(),
            Data::Text(text) | Data::Template(text) => text.as_str().into(),
            Data::List(items) => items.iter().map(Self::to_json).collect(),
            Data::Map(map) => map.iter().map(|(key, v)| (key.clone(), v.to_json())).collect(),
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.data {
            Data::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A map's entries; none for anything else.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Node)> {
        let map = if let Data::Map(map) = &self.data { Some(map) } else { None };
        map.into_iter().flatten().map(|(key, node)| (key.as_str(), node))
    }

    /// The values of a map or the items of a list.
    pub fn children(&self) -> impl Iterator<Item = &Node> {
        let items = if let Data::List(items) = &self.data { items.as_slice() } else { &[] };
        items.iter().chain(self.entries().map(|(_, node)| node))
    }

    /// A map's value by its key, or a list's item by its index.
    pub fn child(&self, name: &str) -> Option<&Node> {
        match &self.data {
            Data::Map(map) => map.get(name),
            Data::List(items) => items.get(name.parse::<usize>().ok()?),
            _ => None,
        }
    }

    pub fn child_mut(&mut self, name: &str) -> Option<&mut Node> {
        match &mut self.data {
            Data::Map(map) => map.get_mut(name),
            Data::List(items) => items.get_mut(name.parse::<usize>().ok()?),
            _ => None,
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Node> {
        match &mut self.data {
            Data::Map(map) => map.shift_remove(name),
            Data::List(items) => {
                let index = name.parse().ok().filter(|&index| index < items.len())?;
                Some(items.remove(index))
            }
            _ => None,
        }
    }

    /// The value of a dotted key, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        key.split('.').try_fold(self, Self::child).filter(|node| node.data != Data::Null)
    }

    /// Where a dotted key is written or, if it is not, the nearest map that would hold it.
    pub fn place_of(&self, key: &str) -> &Place {
        let path = key.split('.').scan(self, |node, name| {
            *node = node.child(name)?;
            Some(*node)
        });
        &path.last().unwrap_or(self).place
    }

    /// Maps merge recursively and keep their first order of keys; anything else is replaced.
    pub fn merge(&mut self, later: Node) {
        match (&mut self.data, later.data) {
            (Data::Map(map), Data::Map(entries)) => {
                for (key, node) in entries {
                    map.entry(key).or_default().merge(node);
                }
            }
            (_, data) => self.data = data,
        }
        self.place = later.place;
    }

    /// Roughly the cost of a copy, counted in values.
    pub fn weight(&self) -> usize {
        let text_bytes = match &self.data {
            Data::Text(text) | Data::Template(text) => text.len(),
            _ => self.entries().map(|(key, _)| key.len()).sum(),
        };
        1 + text_bytes / BYTES_PER_WEIGHT + self.children().map(Self::weight).sum::<usize>()
    }

    pub fn depth(&self) -> usize {
        self.children().map(|child| child.depth() + 1).max().unwrap_or(0)
    }
}

/// The dotted key of `name` inside `parent`, which is empty at the top level.
pub(crate) fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.into() } else { format!("{parent}.{name}") }
}

/// Whether the dotted `key` is `parent` or lies inside it.
pub(crate) fn is_within(key: &str, parent: &str) -> bool {
    key.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Whether setting one of two dotted keys can change the other.
pub(crate) fn overlaps(a: &str, b: &str) -> bool {
    is_within(a, b) || is_within(b, a)
}
