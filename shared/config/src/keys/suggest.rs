//! What to tell someone whose key or value is refused.

use super::KEYS;
use super::shape::{Fate, Record, Shape};
use crate::error::{Problem, closest};
use crate::node::{Data, Node, join};

const MAX_SHOWN_CHARS: usize = 80;

/// The honoured key that `name`, which `record` does not have, was probably meant to be.
pub(crate) fn meant_key(name: &str, parent: &str, record: &Record) -> Option<String> {
    let mut everywhere = Vec::new();
    honoured_keys(&KEYS, "", &mut everywhere);
    // Of several keys with one name, those inside the same map are the likelier ones.
    everywhere.sort_by_key(|(key, _)| !key.starts_with(parent));
    let named = |wanted: &str| {
        everywhere.iter().find(|(_, name)| *name == wanted).map(|(key, _)| key.clone())
    };
    let last_part = name.rsplit('.').next().unwrap_or(name);
    let sibling = || closest(name, record.named.keys().map(String::as_str));
    named(last_part)
        .or_else(|| sibling().map(|sibling| join(parent, sibling)))
        .or_else(|| named(closest(name, everywhere.iter().map(|&(_, name)| name))?))
        .or_else(|| named(if name == "lr" { "learning_rate" } else { return None }))
}

fn honoured_keys<'a>(record: &'a Record, parent: &str, found: &mut Vec<(String, &'a str)>) {
    let rest = record.rest.iter().map(|key| ("NAME", &**key));
    for (name, key) in record.named.iter().map(|(name, key)| (name.as_str(), key)).chain(rest) {
        if key.fate == Fate::Honoured {
            found.push((join(parent, name), name));
            if let Shape::Record(inner) = &key.shape {
                honoured_keys(inner, &join(parent, name), found);
            }
        }
    }
}

pub(super) fn unknown_key(name: &str, parent: &str, record: &Record, node: &Node) -> Problem {
    let problem = Problem::new(&node.place, &join(parent, name), "unknown key");
    match meant_key(name, parent, record) {
        _ if name.contains('.') => problem.hint("in a file, write each part as a nested map"),
        Some(key) => problem.hint(format!("did you mean `{key}`?")),
        None => problem.hint("remove it; docs/reference/keys.md lists every key"),
    }
}

pub(super) fn wrong_value(key: &str, shape: &Shape, node: &Node) -> Problem {
    let message = format!("must be {}, but is {}", shape.describe(), show(key, &node.data));
    let problem = Problem::new(&node.place, key, message);
    match (shape, &node.data) {
        (_, Data::Text(text)) if text == "???" => problem.hint("replace the placeholder"),
        (_, Data::Text(text)) if text.eq_ignore_ascii_case("none") => {
            problem.hint("write `null` for no value")
        }
        (Shape::Choice(values), Data::Text(text)) => {
            problem.suggest(text, values.keys().map(String::as_str))
        }
        (Shape::Int(_) | Shape::Float(_), Data::Text(text)) if text.parse::<f64>().is_ok() => {
            problem.hint("write it as a plain number, without quotes")
        }
        (Shape::Int(_), Data::Float(float)) if float.fract() == 0.0 => {
            problem.hint("write it without a point or an exponent")
        }
        (Shape::Text { .. }, Data::Bool(_) | Data::Int(_) | Data::Float(_)) => {
            problem.hint("put it in quotes")
        }
        (Shape::List(_), _) => problem.hint("write `[a, b]`"),
        _ => problem,
    }
}

fn show(key: &str, data: &Data) -> String {
    let is_secret = key.contains("system_envs.") || crate::is_secret_name(key);
    match data {
        Data::Null => "null".into(),
        Data::List(_) => "a list".into(),
        Data::Map(_) => "a map".into(),
        _ if is_secret => "another value".into(),
        Data::Bool(flag) => flag.to_string(),
        Data::Int(int) => int.to_string(),
        Data::Float(float) => format!("{float:?}"),
        Data::Text(text) | Data::Template(text) if text.is_empty() => "empty".into(),
        Data::Text(text) | Data::Template(text) => {
            format!("{:?}", text.chars().take(MAX_SHOWN_CHARS).collect::<String>())
        }
    }
}
