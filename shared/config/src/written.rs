//! A config as a file again.

use serde_json::Value;

use crate::Config;

/// A file must state these, or its other keys would decide them.
const ALWAYS: [&str; 4] = ["pipeline", "max_steps", "worker_cls", "env_type"];
/// What YAML would not read as text.
const NOT_TEXT: [&str; 7] = ["null", "true", "false", "yes", "no", "on", "off"];

impl Config {
    /// The keys that differ from their defaults. [`load`](crate::load) reads this config from them.
    pub fn to_yaml(&self) -> String {
        let defaults = self.defaults().to_json();
        let mut stated = self.to_json();
        // Names of domains, environments and teachers count even if all under them is a default.
        let named = ["rewards", "custom_envs", "teacher"];
        drop_defaults(&mut stated, &defaults, &named);
        let mut text = String::new();
        write(&stated, 0, &mut text);
        text.trim_start().to_owned()
    }

    /// The default of each key that this config has.
    pub(crate) fn defaults(&self) -> Self {
        let rewards = self.rewards.keys().map(|domain| (domain.clone(), Default::default()));
        let envs = self.custom_envs.keys().map(|tag| (tag.clone(), Default::default()));
        let teachers = self.teacher.keys().map(|name| (name.clone(), Default::default()));
        let (rewards, custom_envs, teacher) =
            (rewards.collect(), envs.collect(), teachers.collect());
        Self { rewards, custom_envs, teacher, ..Self::default() }
    }
}

/// The entries of the maps in `named` stay.
fn drop_defaults(value: &mut Value, defaults: &Value, named: &[&str]) {
    let Value::Object(map) = value else { return };
    map.retain(|name, value| {
        let Some(default) = defaults.get(name).filter(|_| !ALWAYS.contains(&name.as_str())) else {
            return true;
        };
        if let Some(entries) = value.as_object_mut().filter(|_| named.contains(&name.as_str())) {
            entries.iter_mut().for_each(|(name, entry)| drop_defaults(entry, &default[name], &[]));
            return !entries.is_empty();
        }
        let differs = value != default;
        drop_defaults(value, default, &[]);
        differs
    });
}

/// Maps are blocks. All else is written as JSON, which is YAML too.
fn write(value: &Value, depth: usize, text: &mut String) {
    let Some(map) = value.as_object().filter(|map| !map.is_empty()) else {
        return text.push_str(&format!(" {}", escaped(value)));
    };
    for (name, value) in map {
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !NOT_TEXT.contains(&name.to_ascii_lowercase().as_str());
        let name = if is_plain { name.clone() } else { Value::from(name.as_str()).to_string() };
        text.push_str(&format!("\n{}{name}:", "  ".repeat(depth)));
        write(value, depth + 1, text);
    }
}

/// Text that looks like an interpolation stays text. References to secrets stay references.
fn escaped(value: &Value) -> String {
    value.to_string().replace("${", r"\\${").replace(r"\\${oc.env:", "${oc.env:")
}
