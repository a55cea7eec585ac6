//! A constraint's arguments. Errors name the key.

use super::constraint::{Constraint, Counted};
use super::language::Language;
use serde_json::Value;
use std::ops::Range;

pub type Result<T> = std::result::Result<T, String>;

/// Keys that a constraint does not take are ignored: tables give every row all of them.
pub struct Arguments<'a>(pub &'a Value);

impl Arguments<'_> {
    pub fn refusal(&self, key: &str, wanted: &str) -> String {
        match &self.0[key] {
            Value::Null => format!("`{key}` is missing"),
            value => format!("`{key}` must be {wanted}, not {:.60}", value.to_string()),
        }
    }

    /// A table with gaps in a column may have turned its 3 into 3.0.
    pub fn count(&self, key: &str) -> Result<usize> {
        let is_count = |n: &f64| n.fract() == 0.0 && (0.0..=f64::from(i32::MAX)).contains(n);
        let count = self.0[key].as_f64().filter(is_count).map(|count| count as usize);
        count.ok_or_else(|| self.refusal(key, "a whole number from 0"))
    }

    pub fn positive(&self, key: &str) -> Result<usize> {
        let count = self.count(key).ok().filter(|count| *count > 0);
        count.ok_or_else(|| self.refusal(key, "a whole number from 1"))
    }

    pub fn percentage(&self) -> Result<f64> {
        let share = self.0["percentage"].as_f64().filter(|share| (0.0..=100.0).contains(share));
        share.ok_or_else(|| self.refusal("percentage", "a number from 0 to 100"))
    }

    /// From one count to another, both included.
    pub fn between(&self, first: &str, last: &str) -> Result<Range<usize>> {
        let range = self.count(first)?..self.count(last)? + 1;
        match range.is_empty() {
            true => Err(self.refusal(last, &format!("at least `{first}`"))),
            false => Ok(range),
        }
    }

    /// Some of IF-RLVR's rows have a keyword in a list of its own.
    pub fn text(&self, key: &str) -> Result<String> {
        let only = self.0[key].as_array().filter(|items| items.len() == 1).map(|items| &items[0]);
        filled(only.unwrap_or(&self.0[key]))
            .ok_or_else(|| self.refusal(key, "text that is not blank"))
    }

    pub fn texts(&self, key: &str) -> Result<Vec<String>> {
        let items = self.0[key].as_array().filter(|items| !items.is_empty());
        let texts = items.and_then(|items| items.iter().map(filled).collect());
        texts.ok_or_else(|| self.refusal(key, "a list of texts that are not blank"))
    }

    pub fn exactly(&self, key: &str) -> Result<Range<usize>> {
        self.count(key).map(|count| count..count + 1)
    }

    pub fn at_least(&self, key: &str) -> Result<Range<usize>> {
        Ok(self.count(key)?..usize::MAX)
    }

    pub fn quantified(&self, leeway: impl Fn(usize) -> usize) -> Result<Range<usize>> {
        let count = self.count("N")?;
        match self.0["quantifier"].as_str() {
            Some("at least") => Ok(count..usize::MAX),
            Some("at most") => Ok(0..count + 1),
            Some("around") => Ok(count.saturating_sub(leeway(count))..count + leeway(count) + 1),
            _ => Err(self.refusal("quantifier", r#""at least", "at most" or "around""#)),
        }
    }

    pub fn related(&self, relation: &str, key: &str) -> Result<Range<usize>> {
        match self.0[relation].as_str() {
            Some("at least") => self.at_least(key),
            Some("less than") => Ok(0..self.count(key)?),
            _ => Err(self.refusal(relation, r#""at least" or "less than""#)),
        }
    }

    pub fn letter(&self) -> Result<Counted> {
        let letter = self.0["letter"].as_str().and_then(|letter| letter.parse().ok());
        letter.map(Counted::Letter).ok_or_else(|| self.refusal("letter", "one character"))
    }

    pub fn language(&self) -> Result<Constraint> {
        let language = Language::named(&self.text("language")?);
        language.map(Constraint::Language).map_err(|cause| format!("`language` {cause}"))
    }

    pub fn first_word(&self, count_key: &str, position_key: &str) -> Result<Constraint> {
        let (count, position) = (self.count(count_key)?, self.count(position_key)?);
        if !(1..=count).contains(&position) {
            return Err(self.refusal(position_key, &format!("from 1 to {count}")));
        }
        Ok(Constraint::FirstWord { count, index: position - 1, word: self.text("first_word")? })
    }

    /// A list, or as in Tülu's rows one text: "yes/no/maybe", "a), b)", "I know or I don't know".
    pub fn options(&self) -> Result<Vec<String>> {
        let Some(joined) = self.0["options"].as_str() else { return self.texts("options") };
        let separator = ["/", ",", " or "].into_iter().find(|mark| joined.contains(mark));
        let options: Vec<String> =
            joined.split(separator.unwrap_or("/")).map(|option| option.trim().into()).collect();
        if options.iter().any(String::is_empty) {
            return Err(self.refusal("options", "options that are not blank"));
        }
        Ok(options)
    }
}

fn filled(value: &Value) -> Option<String> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty()).map(String::from)
}
