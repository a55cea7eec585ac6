//! Overrides for a config that has no file: the one in a run's log.

use crate::compose::{self, Action, Outside, Override};
use crate::error::{ConfigError, Place, Problem};
use crate::keys::{self, Fate, Reading, Use};
use crate::load::grouped_notices;
use crate::node::{Node, is_within, overlaps};
use crate::{Changes, Config, Secrets, checks};

impl Config {
    /// The changes that `key=value` arguments ask of this config, and notices about them.
    ///
    /// Every honoured key that is named is among the changes, even if its value stays the same.
    /// Each value is checked on its own; [`Config::validate`] checks the config that results, and
    /// [`why_fixed`](crate::why_fixed) says whether a key may change.
    pub fn parse_overrides(
        &self,
        arguments: &[String],
    ) -> Result<(Changes, Vec<String>), ConfigError> {
        let arguments = Vec::from_iter(arguments.iter().map(|it| keys::unified_argument(it, self)));
        let mut overrides = Override::parse_all(&arguments)?;
        for item in &mut overrides {
            // A stored config holds every key, whether or not its file did.
            if let Action::Add(value) = &mut item.action {
                item.action = Action::Set(std::mem::take(value));
            }
        }
        let mut tree = Node::from_json(&self.to_json());
        let mut notices = Override::apply_all(&overrides, &mut tree)?;
        let tree = compose::resolve(&tree, &Outside::of_this_process())?;
        let Reading { config: new, mut not_honoured, mut problems } =
            keys::read(&tree, self.pipeline);
        let named: Vec<_> = overrides.iter().flat_map(Override::named_keys).collect();
        let is_named = |key: &str| named.iter().any(|named| overlaps(named, key));
        // A stored config also holds the other pipelines' keys.
        not_honoured.retain(|used| is_named(&used.key));
        let unread = Vec::from_iter(not_honoured.iter().map(|used| used.key.clone()));
        problems.extend(checks::rewards_without_grader(&new, &tree));
        problems.extend(not_honoured.iter().filter_map(refusal));
        let unstorable = checks::stored_credentials(&new, &tree).into_iter();
        let unstorable = unstorable.chain(new.unfit_variables(&Secrets::default(), &tree));
        problems.extend(unstorable.filter(|problem| is_named(&problem.key)));
        for problem in &mut problems {
            problem.place = Place::CommandLine;
        }
        ConfigError::unless_empty(problems)?;
        ConfigError::unless_empty(self.pointless_changes(&new, is_named))?;
        let idle = checks::idle_judge_keys(&new, &tree);
        not_honoured.extend(idle.into_iter().filter(|used| is_named(&used.key)));
        notices.extend(grouped_notices(&not_honoured));
        for (key, why) in checks::idle_keys(&new) {
            let idle = named.iter().filter(|named| is_within(named, &key));
            notices.extend(idle.map(|key| format!("{key}: has no effect: {why}")));
        }

        let mut changes = new.leaves();
        changes.retain(|key, _| is_named(key) && !unread.iter().any(|idle| is_within(key, idle)));
        changes.extend(self.diff(&new));
        Ok((changes, notices))
    }

    /// Refuses changes that would not take effect: an unsupported template, or an overruled length.
    fn pointless_changes(&self, new: &Self, is_named: impl Fn(&str) -> bool) -> Vec<Problem> {
        let unbuilt_before = checks::unbuilt_templates(self);
        let mut problems: Vec<_> = checks::unbuilt_templates(new)
            .iter()
            .filter(|unbuilt| is_named(&unbuilt.0) || !unbuilt_before.contains(unbuilt))
            .map(|(key, what)| Problem::unbuilt(&Place::CommandLine, key, what))
            .collect();
        if is_named("response_length")
            && !new.has_agent()
            && let Some(length) =
                new.response_length.filter(|&n| new.prompt_length + n != new.sequence_length())
        {
            let total = new.prompt_length + length;
            let problem = Problem::new(
                &Place::CommandLine,
                "response_length",
                "`sequence_length` wins over it",
            );
            problems.push(
                problem.hint(format!("set sequence_length={total}, or sequence_length=null too")),
            );
        }
        problems
    }
}

fn refusal(Use { key, place, fate }: &Use) -> Option<Problem> {
    match fate {
        Fate::Honoured | Fate::Notice(_) => None,
        Fate::Unbuilt(what) => Some(Problem::unbuilt(place, key, what)),
        Fate::Unstored(readers) => {
            let problem = Problem::new(place, key, "a run does not store it");
            Some(problem.hint(format!("only {readers} read it")))
        }
        Fate::Follows(leader) => {
            let problem = Problem::new(place, key, format!("it always follows `{leader}`"));
            Some(problem.hint("set that key instead"))
        }
    }
}
