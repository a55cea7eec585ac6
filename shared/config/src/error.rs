//! What is wrong with a config, where, and what to do about it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// Past this many, more problems only push the first ones off the screen.
const MAX_PROBLEMS_SHOWN: usize = 100;

/// Where a value was written.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Place {
    /// In a config that was read from a run's log, and so has no file.
    #[default]
    Stored,
    File(Arc<Path>),
    Line(Arc<Path>, usize),
    CommandLine,
}

/// A remark about one key. It never holds the value of a secret.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    pub place: Place,
    /// Dotted; empty when the remark is about a whole file.
    pub key: String,
    pub message: String,
    pub hint: Option<String>,
}

impl Problem {
    pub fn new(place: &Place, key: &str, message: impl Into<String>) -> Self {
        Self { place: place.clone(), key: key.into(), message: message.into(), hint: None }
    }

    /// Says that `key` needs `what`.
    pub fn unbuilt(place: &Place, key: &str, what: &str) -> Self {
        Self::new(place, key, format!("not built yet: {what}"))
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Suggests the candidate that `word` is probably a misspelling of, if there is one.
    pub fn suggest<'a>(self, word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        Self { hint: suggestion(word, candidates).or(self.hint), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Stored => {}
            Place::File(path) => write!(f, "{}: ", path.display())?,
            Place::Line(path, line) => write!(f, "{}:{line}: ", path.display())?,
            Place::CommandLine => f.write_str("command line: ")?,
        }
        if !self.key.is_empty() {
            write!(f, "{}: ", self.key)?;
        }
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "; {hint}"))
    }
}

/// The hint for a `word` that is probably a misspelling of one of the candidates.
pub(crate) fn suggestion<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    closest(word, candidates).map(|meant| format!("did you mean `{meant}`?"))
}

/// The candidate nearest to `word`, if it is near enough to be a misspelling.
pub(crate) fn closest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let word = word.to_lowercase();
    let allowed = (word.len() / 3).clamp(1, 8);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= allowed)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// Everything that is wrong with a config. It prints one problem a line, as
/// `file:line: key: what is wrong; what to do`.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfigError(pub(crate) Vec<Problem>);

impl ConfigError {
    pub(crate) fn unless_empty(problems: Vec<Problem>) -> Result<(), Self> {
        if problems.is_empty() { Ok(()) } else { Err(Self(problems)) }
    }
}

impl From<Problem> for ConfigError {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [problem] = self.0.as_slice() {
            return problem.fmt(f);
        }
        write!(f, "the config has {} problems:", self.0.len())?;
        for problem in self.0.iter().take(MAX_PROBLEMS_SHOWN) {
            write!(f, "\n  {problem}")?;
        }
        match self.0.len().saturating_sub(MAX_PROBLEMS_SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}

impl std::error::Error for ConfigError {}
