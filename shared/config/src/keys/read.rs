//! Reads a composed tree against the known keys: checks each value and sorts it by its fate.

use schemars::JsonSchema;
use serde_json::{Map, Value};

use super::shape::{Fate, Key, Record, Shape};
use super::{KEYS, honoured, spelling, suggest};
use crate::error::{Place, Problem};
use crate::node::{Data, Node, join};
use crate::{Config, Pipeline};

/// Finding a suggestion is slow enough to matter in a large file that is not a config at all.
const MAX_PROBLEMS: usize = 200;

/// A valid key that is not honoured.
pub(crate) struct Use {
    pub key: String,
    pub place: Place,
    pub fate: Fate,
}

pub(crate) struct Reading {
    /// The config, with defaults in place of the values that were refused.
    pub config: Config,
    pub not_honoured: Vec<Use>,
    pub problems: Vec<Problem>,
}

pub(crate) fn read(root: &Node, pipeline: Pipeline) -> Reading {
    let mut reader = Reader { pipeline, ..Reader::default() };
    let honoured = reader.record(&KEYS, root, "");
    let config = serde_path_to_error::deserialize(honoured).unwrap_or_else(|error| {
        let key = error.path().to_string().replace('[', ".").replace(']', "");
        reader.problems.push(Problem::new(root.place_of(&key), &key, error.inner().to_string()));
        Config::default()
    });

    Reading { config, not_honoured: reader.not_honoured, problems: reader.problems }
}

/// Checks the map at `path` as a `T`. This is for maps whose type depends on other keys.
pub(crate) fn check_map<T: JsonSchema>(root: &Node, path: &str) -> Vec<Problem> {
    let mut reader = Reader::default();
    root.get(path).map(|node| reader.record(&honoured::keys::<T>(), node, path));
    reader.problems
}

#[derive(Default)]
struct Reader {
    pipeline: Pipeline,
    not_honoured: Vec<Use>,
    problems: Vec<Problem>,
}

impl Reader {
    /// The honoured part of a map.
    fn record(&mut self, record: &Record, node: &Node, parent: &str) -> Value {
        let mut honoured = Map::new();
        for (name, child) in node.entries() {
            if self.problems.len() >= MAX_PROBLEMS {
                break;
            }
            match record.key(name) {
                Some(key) => {
                    let value = self.key(key, child, &join(parent, name));
                    honoured.extend(value.map(|value| (name.to_owned(), value)));
                }
                None => self.problems.push(suggest::unknown_key(name, parent, record, child)),
            }
        }
        Value::Object(honoured)
    }

    fn key(&mut self, key: &Key, node: &Node, path: &str) -> Option<Value> {
        let respelt = spelling::respell(path, node).map_err(|p| self.problems.push(p)).ok()?;
        let respelt = respelt.map(|data| Node::new(data, &node.place));
        let node = respelt.as_ref().unwrap_or(node);
        let fate = key.fate_in(self.pipeline);
        if node.data == Data::Null {
            return key.nullable.then_some(Value::Null);
        }
        let note = |fate| Use { key: path.into(), place: node.place.clone(), fate };
        if *fate == Fate::Honoured {
            if path.ends_with(".model_args.dtype") && node.text() == Some("fp16") {
                self.not_honoured.push(note(if path.starts_with("reward") {
                    Fate::Notice("a judge computes in bf16 in place of fp16".into())
                } else {
                    Fate::Unbuilt("fp16 (bf16 and fp32 are)".into())
                }));
                return None;
            }
            return self.value(&key.shape, node, path);
        }
        let noted_before = self.not_honoured.len();
        let valid = self.value(&key.shape, node, path).is_some();
        self.not_honoured.truncate(noted_before);
        if valid && !asks_for_nothing(key, node) {
            self.not_honoured.push(note(fate.clone()));
        }
        None
    }

    fn value(&mut self, shape: &Shape, node: &Node, path: &str) -> Option<Value> {
        let fits = match (shape, &node.data) {
            (Shape::Int(_), Data::Int(int)) if i64::try_from(*int).is_err() => {
                self.problems.push(
                    Problem::new(&node.place, path, "does not fit in 64 bits")
                        .hint("use a smaller number"),
                );
                return None;
            }
            (Shape::Record(record), Data::Map(_)) => return Some(self.record(record, node, path)),
            (Shape::List(shape), Data::List(items)) => return self.list(shape, items, path),
            (Shape::Any, _) | (Shape::Bool | Shape::BoolOrText, Data::Bool(_)) => true,
            (Shape::Int(range) | Shape::Float(range), Data::Int(int)) => {
                range.contains(*int as f64)
            }
            (Shape::Float(range), Data::Float(float)) => range.contains(*float),
            (_, Data::Text(text)) if text == "???" => false,
            (Shape::Text { may_be_empty }, Data::Text(text)) => *may_be_empty || !text.is_empty(),
            (Shape::BoolOrText, Data::Text(text)) => !text.is_empty(),
            (Shape::Choice(values), Data::Text(text)) => values.contains_key(text),
            _ => false,
        };
        if !fits {
            self.problems.push(suggest::wrong_value(path, shape, node));
        }
        fits.then(|| node.to_json())
    }

    fn list(&mut self, shape: &Shape, items: &[Node], path: &str) -> Option<Value> {
        let values: Vec<_> = (0usize..)
            .zip(items)
            .map(|(index, item)| self.value(shape, item, &join(path, &index.to_string())))
            .collect();
        values.into_iter().collect()
    }
}

fn asks_for_nothing(key: &Key, node: &Node) -> bool {
    match (&node.data, &key.neutral) {
        (Data::Map(map), _) => map.is_empty(),
        (Data::Float(float), Some(neutral)) => neutral.as_f64() == Some(*float),
        (_, neutral) => neutral.as_ref().is_some_and(|neutral| *neutral == node.to_json()),
    }
}
