//! Lists of groups: those of a step, of one data row or of the whole run, filtered and searched.

use super::App;
use crate::index::{GroupEntry, Index, Outcome};
use crate::sketch::fold_case;
use anyhow::Result;
use reroll_protocol::{Group, Reason, Round, Setup, Split, Step, get_blob};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::{Duration, Instant};

const GROUPS_PER_PAGE: usize = 50;
/// A search answers after this long with what it has, and says where to go on.
const SEARCH_TIME_MAX: Duration = Duration::from_millis(300);
const EXCERPT_CHARS: usize = 200;
const CHARS_BEFORE_MATCH: usize = 24;

#[derive(Deserialize)]
pub struct Filter {
    split: Split,
    /// None searches every step.
    step: Option<Step>,
    row: Option<String>,
    domain: Option<String>,
    /// Keeps the groups in which at least one response has this verdict.
    verdict: Option<Reason>,
    outcome: Option<Outcome>,
    /// Part of the row id, prompt or a response, in any case.
    #[serde(default)]
    text: String,
    /// These two come from the `next` of an earlier page.
    from_step: Option<Step>,
    #[serde(default)]
    from_index: u32,
}

/// The newest step comes first, and within a step the order is the sample order.
#[derive(Default, Serialize)]
pub struct Page {
    groups: Vec<Listed>,
    next: Option<Next>,
}

#[derive(Serialize)]
struct Next {
    from_step: Step,
    from_index: u32,
}

#[derive(Serialize)]
struct Listed {
    step: Step,
    index: u32,
    domain: Arc<str>,
    reasons: Vec<Reason>,
    score: Option<f32>,
    question: String,
    /// Part of the first response that matches, or else of the first response.
    excerpt: String,
    /// Why the group's blob cannot be read.
    error: Option<String>,
}

pub fn groups(app: &App, filter: Filter) -> Result<Page> {
    let deadline = Instant::now() + SEARCH_TIME_MAX;
    let (setup, blobs) = (app.with_index(|index| index.latest_setup().clone())?, app.blobs());
    let needle = fold_case(&filter.text);
    let mut page = Page::default();
    let mut newest = filter.step.or(filter.from_step).unwrap_or(Step(u64::MAX));
    while let Some((step, entries)) = app.with_index(|index| filter.candidates(index, newest))? {
        for entry in entries {
            if entry.sketch.get().is_some_and(|sketch| !sketch.may_contain(&needle)) {
                continue;
            }
            if page.groups.len() == GROUPS_PER_PAGE || Instant::now() > deadline {
                page.next = Some(Next { from_step: step, from_index: entry.index });
                return Ok(page);
            }
            match get_blob::<Group>(&blobs, entry.blob) {
                Ok(mut group) if contains(&entry, &group, &needle) => {
                    // If the columns cannot be read, the question is shown with its template.
                    let _ = group.prompt.load_columns(&blobs);
                    page.groups.push(Listed::read(&entry, &group, &needle, &setup))
                }
                Ok(_) => {}
                Err(failure) => page
                    .groups
                    .push(Listed { error: Some(failure.to_string()), ..Listed::unread(&entry) }),
            }
        }
        let Some(earlier) = step.0.checked_sub(1) else { break };
        newest = Step(earlier);
    }
    Ok(page)
}

impl Filter {
    /// The latest step up to `newest` that the filter covers, and those of its groups that pass as
    /// far as the index can tell.
    fn candidates(&self, index: &Index, newest: Step) -> Option<(Step, Vec<Arc<GroupEntry>>)> {
        let round_at = |step| Round { step, split: self.split };
        let mut rounds = index.groups.rounds.range(..=round_at(newest));
        let (round, found) = rounds.rfind(|(round, _)| round.split == self.split)?;
        if self.step.is_some_and(|step| step != round.step) {
            return None;
        }
        let first = if self.from_step == Some(round.step) { self.from_index } else { 0 };
        let passes = |entry: &&Arc<GroupEntry>| entry.index >= first && self.passes(entry);
        let entries = match &self.row {
            None => found.groups.values().filter(passes).cloned().collect(),
            Some(row) => {
                let draws = index.rows.draws(self.split, row).iter();
                let drawn = draws.filter(|(step, _)| *step == round.step);
                let entries = drawn.filter_map(|(_, group)| found.groups.get(group));
                entries.filter(passes).cloned().collect()
            }
        };
        Some((round.step, entries))
    }

    fn passes(&self, entry: &GroupEntry) -> bool {
        self.domain.as_deref().is_none_or(|domain| *entry.domain == *domain)
            && self.verdict.is_none_or(|reason| entry.grades.iter().any(|it| it.reason == reason))
            && self.outcome.is_none_or(|outcome| entry.outcome() == Some(outcome))
    }
}

fn contains(entry: &GroupEntry, group: &Group, needle: &str) -> bool {
    needle.is_empty() || entry.searched_text(group).contains(needle)
}

/// The text from just before the needle on, if it is in there.
fn excerpt(text: &str, needle: &str) -> Option<String> {
    let folded = fold_case(text);
    let found_at = folded[..folded.find(needle)?].chars().count();
    let skipped = found_at.saturating_sub(CHARS_BEFORE_MATCH);
    let ellipsis = (skipped > 0).then_some('…');
    Some(ellipsis.into_iter().chain(text.chars().skip(skipped).take(EXCERPT_CHARS)).collect())
}

impl Listed {
    fn unread(entry: &GroupEntry) -> Self {
        Self {
            step: entry.round.step,
            index: entry.index,
            domain: entry.domain.clone(),
            reasons: entry.grades.iter().map(|grade| grade.reason).collect(),
            score: entry.mean_score(),
            question: String::new(),
            excerpt: String::new(),
            error: None,
        }
    }

    fn read(entry: &GroupEntry, group: &Group, needle: &str, setup: &Setup) -> Self {
        let first_with =
            |needle| group.responses.iter().find_map(|response| excerpt(&response.text, needle));
        Self {
            question: group.prompt.question(&setup.config).chars().take(EXCERPT_CHARS).collect(),
            excerpt: first_with(needle).or_else(|| first_with("")).unwrap_or_default(),
            ..Self::unread(entry)
        }
    }
}
