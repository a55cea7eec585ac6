//! The key reference and the schema for editors, both made from the keys that files are read by.

use std::ops::Bound;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use crate::keys::{Fate, KEYS, Key, RESPELT, Record, Shape};
use crate::node::join;
use crate::types::{Reward, TrainInferFilter};
use crate::{Config, Scope, why_fixed};

const INTRODUCTION: &str = "\
# Keys

This page is generated from the types in `shared/config`; `REROLL_UPDATE_DOCS=1 ops/test generated`
rewrites it. [Configuration](../guides/configuration.md) explains files and overrides.

A key may get a new value in a running or resumed run, and in a fork. Those marked *fork only* may change
only in a fork, and those marked *fixed* need a new run. `null` gives a key its default, unless its meaning
says otherwise.
";

/// The top-level keys are shown in sections. Each begins at this key.
const SECTIONS: [(&str, &str); 12] = [
    ("pipeline", "The run"),
    ("pretrain", "Model, batch and lengths"),
    ("system_key", "Columns of SFT, DPO and distillation"),
    ("beta", "DPO"),
    ("kd_objective", "Distillation"),
    ("teacher_pretrain", "Teachers"),
    ("val_batch_size", "Episodes"),
    ("adv_estimator", "Advantages"),
    ("loss_agg_mode", "The policy loss"),
    ("ppo_epochs", "Updates"),
    ("engines", "Engines and nodes"),
    ("exact", "Exactness, memory and time limits"),
];

/// The placeholder for a domain's name in `rewards`.
const DOMAIN: &str = "DOMAIN";

const TAG: &str = "TAG";
const NAME: &str = "NAME";

/// What stands for the names in a map whose entries the user names.
fn entry_name(map: &str) -> Option<&'static str> {
    [("rewards", DOMAIN), ("custom_envs", TAG), ("teacher", NAME)]
        .into_iter()
        .find(|(key, _)| *key == map)
        .map(|it| it.1)
}

/// The text of `docs/reference/keys.md`.
pub fn key_reference() -> String {
    let mut page = Page { defaults: defaults(), ..Page::default() };
    page.add(&KEYS, "");
    let mut text = INTRODUCTION.to_owned();
    let (top_level, nested): (Vec<_>, Vec<_>) =
        page.sections.iter().partition(|it| !it.0.starts_with('`'));
    for sections in [&top_level, &nested] {
        let anchor =
            |title: &str| title.to_lowercase().replace(['`', '.', ','], "").replace(' ', "-");
        let links = sections.iter().map(|(title, _)| format!("[{title}](#{})", anchor(title)));
        text += &format!("\n{}\n", Vec::from_iter(links).join(" · "));
    }
    for (title, rows) in top_level.into_iter().chain(nested) {
        text += &format!(
            "\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{}",
            rows.concat()
        );
    }
    let tables = [
        ("Honoured, but not stored in the run", "Read by", &page.unstored),
        ("Accepted with a notice", "Why they have no effect", &page.noticed),
        ("Taken from another key", "Follows", &page.following),
        ("Not built yet", "Needs", &page.unbuilt),
    ];
    for (title, heading, rows) in tables {
        text += &format!("\n## {title}\n\n| {heading} | Keys |\n|---|---|\n");
        for (reason, keys) in rows {
            text += &format!("| {reason} | `{}` |\n", merge_roles(keys).join("`, `"));
        }
    }
    text + "\nA key that starts with `*.` has this fate in several roles.\n"
}

#[derive(Default)]
struct Page {
    defaults: Value,
    /// The section that top-level keys go into.
    title: &'static str,
    sections: IndexMap<String, Vec<String>>,
    unstored: IndexMap<String, Vec<String>>,
    noticed: IndexMap<String, Vec<String>>,
    following: IndexMap<String, Vec<String>>,
    unbuilt: IndexMap<String, Vec<String>>,
}

impl Page {
    fn add(&mut self, record: &Record, parent: &str) {
        let rest = record.rest.iter().map(|key| (entry_name(parent).unwrap_or("*"), &**key));
        for (name, key) in record.named.iter().map(|(name, key)| (name.as_str(), key)).chain(rest) {
            let path = join(parent, name);
            let (table, reason) = match &key.fate {
                Fate::Honoured => {
                    self.add_honoured(key, &path);
                    continue;
                }
                Fate::Unstored(by) => (&mut self.unstored, by.clone()),
                Fate::Notice(why) => (&mut self.noticed, why.clone()),
                Fate::Follows(key) => (&mut self.following, format!("`{key}`")),
                Fate::Unbuilt(what) => {
                    let unless =
                        key.neutral.as_ref().map(|value| format!(", unless it is {value}"));
                    (&mut self.unbuilt, format!("{what}{}", unless.unwrap_or_default()))
                }
            };
            table.entry(reason).or_default().push(path);
        }
    }

    fn add_honoured(&mut self, key: &Key, path: &str) {
        match &key.shape {
            Shape::Record(record) if !record.named.is_empty() || entry_name(path).is_some() => {
                self.add(record, path)
            }
            Shape::List(item) if let Shape::Record(record) = &**item => {
                self.add_row(key, path);
                self.add(record, &join(path, "0"));
            }
            _ => self.add_row(key, path),
        }
    }

    fn add_row(&mut self, key: &Key, path: &str) {
        let pointer = format!("/{}", path.replace('.', "/"));
        let default = match self.defaults.pointer(&pointer).unwrap_or(&Value::Null) {
            _ if path == "train_infer_correction.filters" || path.ends_with(".tool_configs") => {
                "`[]`".into()
            }
            _ if path == "rewards.DOMAIN.worker_cls" => String::new(),
            Value::Null => String::new(),
            value => format!("`{value}`"),
        };
        let changes = match (why_fixed(path, Scope::Live), why_fixed(path, Scope::Fork)) {
            (None, _) => "",
            (Some(_), None) => " *Fork only.*",
            (Some(_), Some(_)) => " *Fixed.*",
        };
        let values = match &key.shape {
            Shape::Choice(values) => {
                values.iter().map(|(value, text)| format!("<br>`{value}`: {text}")).collect()
            }
            shape => format!("<br>Takes {}.", shape.describe()),
        };
        self.title =
            SECTIONS.iter().find(|(first, _)| *first == path).map_or(self.title, |it| it.1);
        let (section, name) = match path.rsplit_once('.') {
            Some((parent, name)) => (format!("`{parent}`"), name),
            None => (self.title.into(), path),
        };
        let row = format!("| `{name}` | {default} | {}{changes}{values} |\n", key.description);
        self.sections.entry(section).or_default().push(row);
    }
}

/// The default config, with one default item wherever a user adds items.
fn defaults() -> Value {
    let mut config = Config::default();
    config.rewards.insert(DOMAIN.into(), Reward::default());
    config.teacher.insert(NAME.into(), Default::default());
    let env = config.custom_envs.entry(TAG.into()).or_default();
    env.tool_wrapper.tool_configs.push(Default::default());
    config.loss.train_infer_correction.filters.push(TrainInferFilter::default());
    config.to_json()
}

/// Writes a key that several roles have only once, as `*.key`.
fn merge_roles(keys: &[String]) -> Vec<String> {
    let mut by_tail = IndexMap::<&str, Vec<&String>>::new();
    for key in keys {
        let roles = [
            "actor_train.",
            "actor_infer.",
            "reference.",
            "critic.",
            "validation.",
            "rewards.DOMAIN.",
        ];
        let tail = roles.iter().find_map(|role| key.strip_prefix(role));
        by_tail.entry(tail.unwrap_or(key)).or_default().push(key);
    }
    let merged = by_tail.into_iter().flat_map(|(tail, keys)| {
        let (top_level, in_roles): (Vec<_>, Vec<_>) =
            keys.into_iter().cloned().partition(|key| key == tail);
        [top_level, if in_roles.len() > 1 { vec![format!("*.{tail}")] } else { in_roles }].concat()
    });
    merged.collect()
}

/// The content of `configs/schema.json`: a JSON Schema of the YAML files, for editors.
pub fn json_schema() -> Value {
    let mut schema = record_schema(&KEYS);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    // An unknown top-level key may be there for interpolations to use.
    schema["additionalProperties"] = true.into();
    schema["definitions"] =
        json!({ "deferred": { "type": ["null", "string"], "pattern": r"\$\{" } });
    schema
}

/// Keys that are not honoured become patterns, which an editor accepts but does not offer.
fn record_schema(record: &Record) -> Value {
    let mut honoured = Map::new();
    let mut others = IndexMap::<String, Vec<&str>>::new();
    for (name, key) in &record.named {
        let remark = match &key.fate {
            Fate::Honoured => {
                honoured.insert(name.clone(), key_schema(name, key));
                continue;
            }
            Fate::Notice(why) => format!("No effect ({why})."),
            Fate::Unstored(by) => format!("Read by {by}, and not stored in the run."),
            Fate::Follows(leader) => format!("Always follows `{leader}`."),
            Fate::Unbuilt(what) => format!("Not built yet: {what}."),
        };
        others.entry(remark).or_default().push(name);
    }
    let pattern = |(remark, names): (String, Vec<&str>)| {
        (format!("^({})$", names.join("|")), json!({ "description": remark }))
    };
    json!({
        "type": "object",
        "properties": honoured,
        "patternProperties": Map::from_iter(others.into_iter().map(pattern)),
        "additionalProperties": record.rest.as_ref().map_or(json!(false), |key| key_schema("", key)),
    })
}

fn key_schema(name: &str, key: &Key) -> Value {
    if RESPELT.contains(&name) {
        return json!({ "description": key.description });
    }
    json!({
        "description": key.description,
        "anyOf": [shape_schema(&key.shape), { "$ref": "#/definitions/deferred" }],
    })
}

fn shape_schema(shape: &Shape) -> Value {
    match shape {
        Shape::Any => json!({}),
        Shape::Bool => json!({ "type": "boolean" }),
        Shape::BoolOrText => json!({ "type": ["boolean", "string"] }),
        Shape::Text { .. } => json!({ "type": "string" }),
        Shape::Choice(values) => json!({ "enum": Vec::from_iter(values.keys()) }),
        Shape::List(item) => json!({ "type": "array", "items": shape_schema(item) }),
        Shape::Record(record) => record_schema(record),
        Shape::Int(range) | Shape::Float(range) => {
            let mut schema = json!({ "type": if matches!(shape, Shape::Int(_)) { "integer" } else { "number" } });
            let limits = [
                (range.low, "minimum", "exclusiveMinimum"),
                (range.high, "maximum", "exclusiveMaximum"),
            ];
            for (bound, inclusive, exclusive) in limits {
                match bound {
                    Bound::Included(limit) => schema[inclusive] = limit.into(),
                    Bound::Excluded(limit) => schema[exclusive] = limit.into(),
                    Bound::Unbounded => {}
                }
            }
            schema
        }
    }
}
