//! Values that a file may spell in more ways than their type has.

use super::KEYS;
use super::shape::{Fate, Shape};
use crate::error::Problem;
use crate::node::{Data, Node};
use crate::types::MAX_DEVICES;

/// The last part of each of ROLL's class paths, and its name here.
const WORKER_CLASSES: [(&str, &str); 10] = [
    ("ActorWorker", "ActorWorker"),
    ("ActorPGWorker", "ActorPGWorker"),
    ("MathRuleRewardWorker", "math"),
    ("CodeSandboxRewardWorker", "code"),
    ("LLMJudgeRewardWorker", "judge"),
    ("GeneralRuleRewardWorker", "ifeval"),
    ("CrossThinkQARuleRewardWorker", "crossthinkqa"),
    ("MultipleChoiceBoxedRuleRewardWorker", "multiple_choice"),
    ("GeneralValRuleRewardWorker", "general_val"),
    ("RemoteRewardSystemWorker", "remote"),
];

/// The names of the keys for which [`respell`] accepts values of another type.
#[cfg(test)]
pub(crate) const RESPELT: [&str; 6] = [
    "file_name",
    "exclude_rows",
    "tag_included",
    "grader_function",
    "worker_cls",
    "device_mapping",
];

/// The value of `key` as its type spells it, if that differs from how it is written.
pub(super) fn respell(key: &str, node: &Node) -> Result<Option<Data>, Problem> {
    let name = key.rsplit('.').next().unwrap_or(key);
    let item = |data| Node::new(data, &node.place);
    let as_text = |node: &Node| match node.data {
        Data::Int(int) => Node::new(Data::Text(int.to_string()), &node.place),
        _ => node.clone(),
    };
    Ok(match (name, &node.data) {
        ("file_name" | "grader_function", Data::Text(_)) => Some(Data::List(vec![node.clone()])),
        ("exclude_rows" | "tag_included", Data::List(items)) => {
            Some(Data::List(items.iter().map(as_text).collect()))
        }
        ("threshold_up", Data::Float(f64::INFINITY)) => Some(Data::Null),
        ("worker_cls", Data::Text(path)) => {
            // The agentic pipeline's two classes differ only in their modules.
            let path = path.replace("pg_worker.ActorWorker", "pg_worker.ActorPGWorker");
            let class = path.rsplit('.').next().unwrap_or(&path);
            let known = WORKER_CLASSES.iter().find(|&&(known, _)| known == class);
            known.map(|&(_, short)| Data::Text(short.into()))
        }
        ("device_mapping", Data::Text(text)) => {
            let ids = device_ids(text).ok_or_else(|| {
                Problem::new(&node.place, key, "is not a list of device ids").hint(format!(
                    "write `list(range(0,8))` or `[0,1]`, with ids below {MAX_DEVICES}"
                ))
            })?;
            Some(Data::List(ids.into_iter().map(|id| item(Data::Int(id as i128))).collect()))
        }
        _ => None,
    })
}

/// ROLL evaluates this text as Python. These are the forms that its files use.
fn device_ids(text: &str) -> Option<Vec<usize>> {
    fn inside<'a>(text: &'a str, open: &str, close: char) -> Option<&'a str> {
        text.trim().strip_prefix(open)?.strip_suffix(close)
    }
    let numbers = |text: &str| -> Option<Vec<usize>> {
        let items = text.trim().split_terminator(',');
        items.map(|item| item.trim().parse().ok().filter(|&id| id <= MAX_DEVICES)).collect()
    };
    let text = inside(text, "list(", ')').unwrap_or(text);
    if let Some(items) = inside(text, "[", ']') {
        return numbers(items);
    }
    match *numbers(inside(text, "range(", ')')?)? {
        [end] => Some((0..end).collect()),
        [start, end] if start < end => Some((start..end).collect()),
        _ => None,
    }
}

/// With Megatron, entries of `strategy_config` replace the `training_args` of the same name. This
/// moves them there, and returns a notice for each value that it replaces.
pub(crate) fn hoist_megatron_training_args(root: &mut Node) -> Vec<Problem> {
    let strategy = root.get("actor_train.strategy_args.strategy_name").and_then(Node::text);
    if strategy != Some("megatron_train") {
        return Vec::new();
    }
    let training_args =
        ["actor_train", "training_args"].into_iter().try_fold(&*KEYS, |map, name| {
            if let Shape::Record(inner) = &map.key(name)?.shape { Some(inner) } else { None }
        });
    let names = training_args.into_iter().flat_map(|record| &record.named);
    let mut notices = Vec::new();
    for (name, _) in names.filter(|(_, key)| key.fate == Fate::Honoured) {
        let path = ["actor_train", "strategy_args", "strategy_config"];
        let config = path.into_iter().try_fold(&mut *root, Node::child_mut);
        let Some(value) = config.and_then(|config| config.remove(name)) else { continue };
        let key = format!("actor_train.training_args.{name}");
        if let Some(replaced) = root.get(&key) {
            let message = "has no effect: the entry of that name in `strategy_config` wins";
            notices.push(Problem::new(&replaced.place, &key, message));
        }
        let nested = key.rsplit('.').fold(value, |inner, name| {
            let place = inner.place.clone();
            Node { data: Data::Map([(name.to_owned(), inner)].into()), place }
        });
        let file = root.place.clone();
        root.merge(Node { place: file, ..nested });
    }
    notices
}
