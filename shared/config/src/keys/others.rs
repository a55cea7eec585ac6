//! Adds the keys that ROLL knows and reroll does not honour.

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::shape::{Fate, Key, Range, Record, Shape};
use crate::Pipeline;
use crate::compose::parse_yaml;

#[derive(Deserialize)]
struct Table {
    roles: Vec<String>,
    groups: Vec<Group>,
    elsewhere: Fate,
}

#[derive(Deserialize)]
struct Group {
    under: Option<Vec<String>>,
    outside: Option<Vec<Pipeline>>,
    #[serde(flatten)]
    fate: Fate,
    keys: IndexMap<String, Value>,
    #[serde(default)]
    neutral: IndexMap<String, Value>,
}

pub(super) fn add_to(top: &mut Record) {
    let table = parse_yaml(include_str!("other_keys.yaml"), Path::new("other_keys.yaml").into());
    let table = table.expect("the table is YAML").root.to_json();
    let table: Table = serde_json::from_value(table).expect("the table has its documented form");
    let top_level = [String::new()];
    for group in &table.groups {
        for parent in group.under.as_deref().unwrap_or(&top_level) {
            for (name, kind) in &group.keys {
                let (fate, neutral) = (group.fate.clone(), group.neutral.get(name).cloned());
                let key = Key { shape: shape(kind), fate, neutral, ..Key::default() };
                let (parents, name) = name.rsplit_once('.').unwrap_or(("", name));
                let record = descend(descend(top, parent), parents);
                let key = slot(record, name, key);
                if let Some(pipelines) = &group.outside {
                    key.only_in = Some((pipelines.clone(), group.fate.clone()));
                }
            }
        }
    }

    // ROLL has one type for all roles, so each accepts the keys of all the others.
    let mut any_role = Record::default();
    for role in &table.roles {
        fill(&mut any_role, descend(top, role), &table.elsewhere);
    }
    for role in &table.roles {
        fill(descend(top, role), &any_role, &table.elsewhere);
    }
}

/// The key `name` of `record`, which becomes `key` unless it exists.
fn slot<'a>(record: &'a mut Record, name: &str, key: Key) -> &'a mut Key {
    match name {
        "*" => record.rest.get_or_insert(Box::new(key)),
        _ => record.named.entry(name.into()).or_insert(key),
    }
}

/// The record at a dotted path. Those that are missing on the way are made.
fn descend<'a>(top: &'a mut Record, path: &str) -> &'a mut Record {
    path.split('.').filter(|name| !name.is_empty()).fold(top, |record, name| {
        let new = Key { shape: Shape::Record(Record::default()), ..Key::default() };
        match &mut slot(record, name, new).shape {
            Shape::Record(inner) => inner,
            _ => unreachable!("the table puts a key under `{path}`, which is not a map"),
        }
    })
}

/// Gives `record` the keys of `other` that it lacks, at any depth, with `fate`.
fn fill(record: &mut Record, other: &Record, fate: &Fate) {
    for (name, key) in &other.named {
        let copy = Key { shape: key.shape.clone(), fate: fate.clone(), ..Key::default() };
        if let (Shape::Record(inner), Shape::Record(other)) =
            (&mut slot(record, name, copy).shape, &key.shape)
            && inner.rest.is_none()
        {
            fill(inner, other, fate);
        }
    }
}

fn shape(kind: &Value) -> Shape {
    let map_of = |shape| {
        let rest = Some(Box::new(Key { shape, ..Key::default() }));
        Shape::Record(Record { rest, ..Record::default() })
    };
    if let Some(values) = kind.as_array() {
        let values = values.iter().filter_map(Value::as_str);
        return Shape::Choice(values.map(|value| (value.to_owned(), String::new())).collect());
    }
    match kind.as_str() {
        Some("any") => Shape::Any,
        Some("bool") => Shape::Bool,
        Some("int") => Shape::Int(Range::ALL),
        Some("float") => Shape::Float(Range::ALL),
        Some("text") => Shape::Text { may_be_empty: true },
        Some("list") => Shape::List(Box::default()),
        Some("map") => map_of(Shape::Any),
        Some("texts") => map_of(Shape::Text { may_be_empty: true }),
        Some("record") => Shape::Record(Record::default()),
        _ => unreachable!("the table has the unknown type {kind}"),
    }
}
