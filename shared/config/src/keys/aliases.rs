//! The names that ROLL's other pipelines give to the same roles.

use crate::Config;
use crate::compose::split_signs;
use crate::node::{Data, Node, is_within, join};
use crate::types::SOLE_TEACHER;

const ALIASES: [(&str, &str); 5] = [
    ("sft_train", "actor_train"),
    ("student", "actor_train"),
    ("student_train", "actor_train"),
    ("student_infer", "actor_infer"),
    ("student_pretrain", "pretrain"),
];

/// `key` and its other names.
pub(crate) fn names_of(key: &str) -> impl Iterator<Item = &str> {
    let aliases = ALIASES.into_iter().filter(move |(_, it)| *it == key);
    aliases.map(|(alias, _)| alias).chain([key])
}

/// If `teacher` has one of these keys, it describes a single teacher and is not a map of several.
const TEACHER_KEYS: [&str; 8] = [
    "model_args",
    "data_args",
    "training_args",
    "strategy_args",
    "sequence_packing_args",
    "device_mapping",
    "opd_kl_coef",
    "tag_included",
];

/// The keys that a file wrote under an alias, each with that alias, for use in messages.
#[derive(Default)]
pub(crate) struct Spellings(Vec<(String, &'static str)>);

impl Spellings {
    /// Moves everything in `root` to the key that [`Config`] has for it.
    pub fn unify(root: &mut Node) -> Self {
        let mut spellings = Vec::new();
        let Data::Map(entries) = &mut root.data else { return Self::default() };
        for (alias, key) in ALIASES {
            let Some(mut node) = entries.shift_remove(alias) else { continue };
            if alias == "student_train" && !entries.contains_key("use_opd") {
                let implied = Node::new(Data::Bool(true), &node.place);
                entries.entry("is_pure_opd".into()).or_insert(implied);
            }
            // An override may use either name.
            if let Some(own) = entries.shift_remove(key) {
                node.merge(own);
            }
            entries.insert(key.into(), node);
            spellings.push((key.to_owned(), alias));
        }
        let is_setting = |(name, node): (&str, &Node)| {
            TEACHER_KEYS.contains(&name) || !matches!(node.data, Data::Map(_) | Data::Null)
        };
        if let Some(node) = entries.get_mut("teacher").filter(|it| it.entries().any(is_setting)) {
            let mut sole = node.clone();
            sole.remove(SOLE_TEACHER).into_iter().for_each(|named| sole.merge(named));
            node.data = Data::Map([(SOLE_TEACHER.to_owned(), sole)].into());
            spellings.push((join("teacher", SOLE_TEACHER), "teacher"));
        }
        Self(spellings)
    }

    /// `text`, with its dotted keys as the file spells them.
    pub fn restore(&self, text: &str) -> String {
        let respelt = |text: String, (key, alias): &(String, &str)| match text == *key {
            true => (*alias).to_owned(),
            false => text.replace(&format!("{key}."), &format!("{alias}.")),
        };
        self.0.iter().fold(text.to_owned(), respelt)
    }
}

/// Rewrites a `key=value` argument that uses an alias to use the key's name in `config`.
pub(crate) fn unified_argument(argument: &str, config: &Config) -> String {
    let (signs, rest) = split_signs(argument);
    let key = rest.split('=').next().unwrap_or(rest);
    let sole = join("teacher", SOLE_TEACHER);
    let is_sole = config.teacher.keys().eq([SOLE_TEACHER]) && !is_within(key, &sole);
    let mut aliases = ALIASES.into_iter().chain(is_sole.then_some(("teacher", sole.as_str())));
    match aliases.find(|(alias, _)| is_within(key, alias)) {
        Some((alias, own)) => format!("{signs}{own}{}", &rest[alias.len()..]),
        None => argument.to_owned(),
    }
}
