//! The training rows that no response has ever got right. Their labels are often wrong.

use super::{App, NoQuery};
use crate::index::{GroupEntry, Index, Outcome};
use anyhow::Result;
use reroll_protocol::{Group, Round, Split, Step, get_blob};
use serde::Serialize;
use std::{cmp::Reverse, sync::Arc};

const ROWS_LISTED_MAX: usize = 100;
const EXCERPT_CHARS: usize = 300;

#[derive(Serialize)]
pub struct Unsolved {
    /// How many rows have had a response graded, and how many of those were never solved.
    graded: usize,
    unsolved: usize,
    /// Those with the most responses come first.
    rows: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    row: String,
    responses: usize,
    /// The row's latest group, which the texts are from. They are empty if it cannot be read.
    step: Step,
    index: u32,
    question: String,
    ground_truth: String,
    /// The end of the group's first response, where its answer usually is.
    response: String,
}

/// A row's id, its number of responses and its latest group.
type Tried = (String, usize, Arc<GroupEntry>);

pub fn unsolved(app: &App, _: NoQuery) -> Result<Unsolved> {
    let (graded, mut tried) = app.with_index(never_solved)?;
    let config = app.with_index(|index| index.latest_setup().config.clone())?;
    tried.sort_by_key(|(_, responses, latest)| (Reverse(*responses), latest.round, latest.index));
    let (unsolved, blobs) = (tried.len(), app.blobs());
    let listed = |(row, responses, latest): Tried| {
        let texts = get_blob(&blobs, latest.blob).map(|Group { mut prompt, responses, .. }| {
            // If the columns cannot be read, the question is shown with its template.
            let _ = prompt.load_columns(&blobs);
            let response = responses.first().map_or("", |first| &first.text);
            [start(&prompt.question(&config)), start(&prompt.ground_truth), end(response)]
        });
        let [question, ground_truth, response] = texts.unwrap_or_default();
        let (step, index) = (latest.round.step, latest.index);
        Listed { row, responses, step, index, question, ground_truth, response }
    };
    let rows = tried.into_iter().take(ROWS_LISTED_MAX).map(listed).collect();
    Ok(Unsolved { graded, unsolved, rows })
}

/// Also counts the rows that were graded at all.
fn never_solved(index: &Index) -> (usize, Vec<Tried>) {
    let (mut graded, mut tried) = (0, Vec::new());
    for (row, draws) in index.rows.all(Split::Train) {
        let groups =
            draws.iter().filter_map(|(step, at)| index.groups.get(Round::train(*step), *at));
        let groups = Vec::from_iter(groups.filter(|group| group.outcome().is_some()));
        let Some(&latest) = groups.last() else { continue };
        graded += 1;
        if groups.iter().all(|group| group.outcome() == Some(Outcome::NoneCorrect)) {
            let responses = groups.iter().map(|group| group.scores().count()).sum();
            tried.push((row.to_owned(), responses, latest.clone()));
        }
    }
    (graded, tried)
}

fn start(text: &str) -> String {
    let cut = text.char_indices().nth(EXCERPT_CHARS);
    cut.map_or_else(|| text.to_owned(), |(at, _)| format!("{}…", &text[..at]))
}

fn end(text: &str) -> String {
    let cut = text.char_indices().nth_back(EXCERPT_CHARS);
    cut.map_or_else(|| text.to_owned(), |(at, _)| format!("…{}", &text[at..]))
}
