//! `key=value`, `+key=value`, `++key=value` and `~key` arguments.

use super::override_value;
use crate::error::{ConfigError, Place, Problem};
use crate::node::{Data, MAX_DEPTH, Node, join};

pub(crate) enum Action {
    /// Sets the key whether or not the file has it. A key that does not exist at all is refused
    /// later, like one in the file.
    Set(Node),
    /// Sets a key that must have no value yet.
    Add(Node),
    /// Removes the key, which must have this value if one is given.
    Delete(Option<Node>),
}

pub(crate) struct Override {
    pub key: String,
    pub action: Action,
}

/// An argument's leading `+` and `~` signs, and the rest.
pub(crate) fn split_signs(argument: &str) -> (&str, &str) {
    argument.split_at(argument.len() - argument.trim_start_matches(['+', '~']).len())
}

impl Override {
    pub fn parse_all(arguments: &[String]) -> Result<Vec<Self>, ConfigError> {
        let mut problems = Vec::new();
        let parsed = arguments.iter().map(|argument| Self::parse(argument));
        let overrides = parsed.filter_map(|result| result.map_err(|p| problems.push(p)).ok());
        let overrides = overrides.collect();
        ConfigError::unless_empty(problems).map(|()| overrides)
    }

    fn parse(argument: &str) -> Result<Self, Problem> {
        let (target, value) = match argument.split_once('=') {
            Some((target, value)) => (target, Some(value)),
            None => (argument, None),
        };
        let (signs, written_key) = split_signs(target);
        let key = written_key.replace('[', ".").replace(']', "");
        let refuse = |message: &str| Problem::new(&Place::CommandLine, &key, message);
        let is_name = |name: &str| !name.is_empty() && !name.contains(char::is_whitespace);
        let malformed =
            || refuse("this is not an override").hint("write `key=value`, `+key=value` or `~key`");
        if !key.split('.').all(is_name) || key.split('.').count() > MAX_DEPTH {
            return Err(malformed());
        }
        let value = value.map(override_value::parse).transpose().map_err(|why| {
            refuse(why)
                .hint(format!("write a list as \"{key}=[a,b]\" and text as \"{key}='a(b)'\""))
        })?;
        let action = match (signs, value) {
            ("" | "++", Some(value)) => Action::Set(value),
            ("+", Some(value)) => Action::Add(value),
            ("~", value) => Action::Delete(value),
            _ => return Err(malformed()),
        };
        Ok(Self { key, action })
    }

    /// Applies the overrides in order, and returns notices.
    pub fn apply_all(overrides: &[Self], root: &mut Node) -> Result<Vec<String>, ConfigError> {
        let mut notices = Vec::new();
        let mut problems = Vec::new();
        for item in overrides {
            notices.extend(item.shares_left_over(root).map(|notice| notice.to_string()));
            problems.extend(item.apply(root).err());
        }
        ConfigError::unless_empty(problems).map(|()| notices)
    }

    /// The keys that this names: its own or, if its value is a map, those inside.
    pub fn named_keys(&self) -> Vec<String> {
        fn inside(key: String, value: &Node) -> Vec<String> {
            match &value.data {
                Data::Map(map) => map.iter().flat_map(|(k, v)| inside(join(&key, k), v)).collect(),
                _ => vec![key],
            }
        }
        match &self.action {
            Action::Set(value) | Action::Add(value) => inside(self.key.clone(), value),
            Action::Delete(_) => vec![self.key.clone()],
        }
    }

    fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(&Place::CommandLine, &self.key, message)
    }

    fn apply(&self, root: &mut Node) -> Result<(), Problem> {
        let value = match &self.action {
            Action::Delete(expected) => return self.delete(root, expected.as_ref()),
            Action::Add(value)
                if root.get(&self.key).is_some()
                    && !matches!(value.data, Data::Map(_) | Data::List(_)) =>
            {
                return Err(self.problem("has a value already").hint("leave out the `+`"));
            }
            Action::Set(value) | Action::Add(value) => value,
        };
        let mut node = root;
        for name in self.key.split('.') {
            if node.data == Data::Null {
                *node = Node::empty_map(&Place::CommandLine);
            }
            if let Data::Map(map) = &mut node.data {
                map.entry(name.into()).or_default();
            }
            node = node.child_mut(name).ok_or_else(|| {
                self.problem(format!("the value that would hold `{name}` has no such part"))
                    .hint("set that value as a whole")
            })?;
        }
        node.merge(value.clone());
        Ok(())
    }

    fn delete(&self, root: &mut Node, expected: Option<&Node>) -> Result<(), Problem> {
        let mut parents = self.key.split('.');
        let name = parents.next_back().unwrap_or_default();
        let absent = || self.problem("cannot be deleted, because it is not set");
        let parent = parents.try_fold(root, Node::child_mut).ok_or_else(absent)?;
        match parent.remove(name) {
            None => Err(absent().suggest(name, parent.entries().map(|(key, _)| key))),
            Some(old) if expected.is_some_and(|value| value.to_json() != old.to_json()) => {
                Err(self.problem("has another value than the one to delete").hint("leave out `=`"))
            }
            Some(_) => Ok(()),
        }
    }

    /// Maps merge, which surprises someone who means to list all the domains to train on.
    fn shares_left_over(&self, root: &Node) -> Option<Problem> {
        let Action::Set(value @ Node { data: Data::Map(_), .. }) = &self.action else {
            return None;
        };
        let shares =
            root.get(&self.key).filter(|_| self.key.ends_with("domain_interleave_probs"))?;
        let domains = shares.entries().map(|(domain, _)| domain);
        let kept: Vec<_> = domains.filter(|domain| value.child(domain).is_none()).collect();
        (!kept.is_empty()).then(|| {
            self.problem(format!("maps merge, so these keep their shares: {}", kept.join(", ")))
                .hint(format!("to drop them, put '~{}' before this override", self.key))
        })
    }
}
