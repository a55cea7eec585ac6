//! Keeps secrets out of a [`Config`](crate::Config), which is logged and sent to workers.
//!
//! Some settings are read only by the worker that uses them: `system_envs`, a judge's key, and the
//! command and settings of a user's own program. In those, `${oc.env:NAME}` stays as it is written,
//! and a secret that is written out is replaced by such a reference. In any other setting a secret
//! is refused.

mod recognise;

use std::collections::BTreeSet;
use std::ops::Range;

use indexmap::IndexMap;
use serde_json::Value;

pub use recognise::is_secret_name;
pub(crate) use recognise::{has_login, is_placeholder};

use crate::EnvKind;
use crate::error::Problem;
use crate::node::{Data, Node};
use recognise::{holds_secret, is_plain};

pub(crate) const SYSTEM_ENVS: &str = "system_envs";
const JUDGE_KEY: &str = "judge_api_key";
/// The prefixes of the variables that reroll makes up to replace a secret written in a file.
pub(crate) const MADE_UP_PREFIXES: [&str; 2] = ["REROLL_SECRET_", "REROLL_JUDGE_KEY_"];
/// What `check --json` prints in place of a secret.
const HIDDEN: &str = "<secret>";
/// Marks the fallback in `${oc.env:API_KEY,fallback}` as a secret, wherever interpolation copies
/// it. Unicode reserves this character for a program's own use.
const FALLBACK_MARK: char = '\u{fdd2}';
/// A shorter value is more likely a setting than a secret, and may be in other text by chance.
pub(crate) const SECRET_BYTES_MIN: usize = 8;

/// The secrets that a file spells out and a run must not store, by the variables that replace them.
#[derive(Clone, Default)]
pub struct Secrets(pub(crate) IndexMap<String, String>);

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

pub(crate) fn reference(name: &str) -> String {
    format!("${{oc.env:{name}}}")
}

/// The fallback of `${oc.env:NAME,fallback}`, marked if it is a secret.
pub(crate) fn fallback(name: &str, text: &str) -> String {
    let is_secret = is_secret_name(name) && text.len() >= SECRET_BYTES_MIN && text.is_ascii();
    if is_secret && !is_placeholder(text) { format!("{FALLBACK_MARK}{text}") } else { text.into() }
}

pub(crate) fn unmarked(text: &str) -> String {
    text.replace(FALLBACK_MARK, "")
}

/// Three digits of a digest: enough to notice another value, and too few to find this one.
fn checksum(value: &str) -> String {
    blake3::hash(value.as_bytes()).to_hex()[..3].to_owned()
}

/// Whether `value` may stand for `written`. A reference such as `${oc.env:NAME#1a2}` has the checksum
/// of the value that it replaced.
pub(crate) fn fits(written: &str, value: &str) -> bool {
    let expected = lone_reference(written).and(written.trim_end_matches('}').split_once('#'));
    expected.is_none_or(|(_, expected)| expected == checksum(value))
}

/// Each `${oc.env:NAME}` in the text, with its place.
pub(crate) fn references(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    text.match_indices("${oc.env:").filter_map(|(start, _)| {
        let place = start..start + text[start..].find('}')? + 1;
        Some((place.clone(), lone_reference(&text[place])?))
    })
}

/// The name, if the text is one `${oc.env:NAME}` and nothing else.
pub(crate) fn lone_reference(text: &str) -> Option<&str> {
    let name = text.strip_prefix("${oc.env:")?.strip_suffix('}')?.split('#').next()?.trim();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    (!name.is_empty() && name.chars().all(is_allowed)).then_some(name)
}

/// The text with each reference replaced by what `value` gives for its name.
pub(crate) fn expand<E>(
    text: &str,
    value: impl Fn(&str) -> Result<String, E>,
) -> Result<String, E> {
    let mut expanded = text.to_owned();
    for (place, name) in Vec::from_iter(references(text)).into_iter().rev() {
        expanded.replace_range(place, &value(name)?);
    }
    Ok(expanded)
}

fn without_references(text: &str) -> String {
    expand::<()>(text, |_| Ok(String::new())).unwrap_or_default()
}

/// One piece of text in a config, and where it stands.
pub(crate) struct Text<'a> {
    pub path: &'a [String],
    pub place: &'a crate::error::Place,
    pub value: &'a mut String,
    /// Its key, or in a list the flag before it.
    label: &'a str,
    /// Whether a worker resolves the references in it.
    pub is_for_workers: bool,
}

impl Text<'_> {
    pub fn key(&self) -> String {
        self.path.join(".")
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(self.place, &self.key(), message)
    }

    fn is_variable(&self) -> bool {
        self.path.iter().rev().nth(1).is_some_and(|parent| parent == SYSTEM_ENVS)
    }

    pub fn has_secret_label(&self) -> bool {
        is_secret_name(self.label) || assigned_secrets(self.value).next().is_some()
    }

    /// Whether a run stores a reference in place of this text. This covers more than
    /// [`Self::is_secret`], since an environment variable of any name and form may be a secret.
    pub fn is_kept_back(&self) -> bool {
        match references(self.value).next() {
            _ if self.label == JUDGE_KEY => {
                lone_reference(self.value).is_none() && !self.value.is_empty()
            }
            None if self.is_variable() => !is_plain(self.label, self.value) || self.is_secret(),
            _ => self.is_for_workers && self.is_secret(),
        }
    }

    /// Whether it writes out a secret, beside any references.
    pub fn is_secret(&self) -> bool {
        let written = without_references(self.value);
        let whole = is_secret_name(self.label).then(|| written.trim_start_matches("Bearer "));
        written.contains(FALLBACK_MARK)
            || holds_secret(&written)
            || whole
                .into_iter()
                .chain(assigned_secrets(&written))
                .any(|it| !is_placeholder(it.trim()))
    }
}

/// The values of words such as `password=x` and `--token=x`.
fn assigned_secrets(text: &str) -> impl Iterator<Item = &str> {
    let assignments = text.split([' ', ';']).filter_map(|word| word.split_once('='));
    assignments.filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value)
}

/// Calls `visit` on all text in the tree.
pub(crate) fn for_each_text(root: &mut Node, visit: &mut impl FnMut(Text<'_>)) {
    fn walk(
        node: &mut Node,
        (path, label): (&mut Vec<String>, &str),
        is_for_workers: bool,
        visit: &mut impl FnMut(Text<'_>),
    ) {
        let kind = node.child("env_type").and_then(Node::text).and_then(EnvKind::named);
        let Node { data, place } = node;
        let is_labelled = is_for_workers && is_secret_name(label);
        // YAML reads a password that has only digits as a number.
        if let Data::Int(digits @ 1_000_000..) = data
            && is_labelled
        {
            *data = Data::Text(digits.to_string());
        }
        match data {
            Data::Text(value) => visit(Text { path, place, value, label, is_for_workers }),
            Data::List(items) => {
                let mut flag = None;
                for (index, item) in items.iter_mut().enumerate() {
                    let is_flag = |word: &&str| word.starts_with('-') && !word.contains('=');
                    let own = item.text().filter(is_flag).map(str::to_owned);
                    let before = std::mem::replace(&mut flag, own).filter(|_| flag.is_none());
                    path.push(index.to_string());
                    walk(item, (path, before.as_deref().unwrap_or(label)), is_for_workers, visit);
                    path.pop();
                }
            }
            Data::Map(entries) => {
                for (name, child) in entries {
                    let is_theirs = match name.as_str() {
                        SYSTEM_ENVS | JUDGE_KEY | "reward_manager_config" | "grader_command" => {
                            true
                        }
                        "command" => path[..] == ["agent"],
                        "env_config" | "env_command" => kind.is_some_and(EnvKind::is_program),
                        _ => false,
                    };
                    path.push(name.clone());
                    let label = if is_labelled { label } else { name };
                    walk(child, (path, label), is_for_workers || is_theirs, visit);
                    path.pop();
                }
            }
            _ => {}
        }
    }
    walk(root, (&mut Vec::new(), ""), false, visit);
}

/// The variables that the tree's settings for workers refer to.
pub(crate) fn workers_variables(root: &mut Node) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for_each_text(root, &mut |text| {
        if text.is_for_workers || text.has_secret_label() {
            names.extend(references(text.value).map(|(_, name)| name.to_owned()));
        }
    });
    names
}

/// The tree as JSON that is safe to show. A secret is hidden wherever an interpolation has put it.
pub(crate) fn redacted(root: &Node) -> Value {
    let (mut shown, mut secrets) = (root.clone(), Vec::new());
    for_each_text(&mut shown, &mut |text| {
        if text.is_secret() {
            secrets.push(std::mem::replace(text.value, HIDDEN.to_owned()));
        } else if text.is_variable() && text.is_kept_back() && !text.value.contains(' ') {
            // One word may be a key of an unknown form. Several are a command or a list of options.
            HIDDEN.clone_into(text.value);
        }
    });
    for_each_text(&mut shown, &mut |text| {
        let is_long = text.value.len() >= SECRET_BYTES_MIN;
        if is_long && secrets.iter().any(|secret| secret.contains(&**text.value)) {
            HIDDEN.clone_into(text.value);
        }
    });
    shown.to_json()
}

/// Takes out of the settings for workers whatever may be a secret, and leaves references.
pub(crate) fn take_literals(root: &mut Node) -> Secrets {
    let mut secrets = Secrets::default();
    for_each_text(root, &mut |text| {
        if !text.is_kept_back() {
            return;
        }
        // A secret may be rotated. Other values can change the result, so they get a checksum.
        let suffix = match text.is_variable() && !text.is_secret() {
            true => format!("#{}", checksum(text.value)),
            false => String::new(),
        };
        *text.value = unmarked(text.value);
        let upper =
            |key: &str| key.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        // A variable keeps its own name, so that a worker's environment can supply it.
        let is_free = secrets.0.get(text.label).is_none_or(|known| known == text.value);
        let mut name = match &text.path[text.path.len().saturating_sub(2)..] {
            [domain, key] if key == JUDGE_KEY => MADE_UP_PREFIXES[1].to_owned() + &upper(domain),
            _ if text.is_variable()
                && is_free
                && lone_reference(&reference(text.label)).is_some() =>
            {
                text.label.to_owned()
            }
            _ => MADE_UP_PREFIXES[0].to_owned() + &upper(&text.key()),
        };
        while secrets.0.get(&name).is_some_and(|known| known != text.value) {
            name.push('_');
        }
        let literal = std::mem::replace(text.value, reference(&format!("{name}{suffix}")));
        secrets.0.insert(name, literal);
    });
    secrets
}
