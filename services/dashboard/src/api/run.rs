//! The run as a whole: its standing, curves, time, events and settings.

use super::{App, NoQuery, NotFound};
use crate::follow::Followed;
use crate::index::{Index, Note, Series};
use anyhow::Result;
use reroll_protocol::Split;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

const MARKS_MAX: usize = 200;
const EVENTS_PER_PAGE: usize = 100;

/// The page polls this, and asks for more only when it has changed.
pub fn summary(app: &App, _: NoQuery) -> Result<Value> {
    let parent = app.parent().ok().flatten();
    let listed = |run: &Arc<Followed>| {
        let known = run.known();
        json!({
            "name": name_among(run, &app.runs),
            "is_shown": app.is_shown(run),
            "step": known.index.as_ref().map(|index| index.interpreter.standing().step),
            "curves_version": known.index.as_ref().map(|index| index.curves.version),
        })
    };
    let runs = Vec::from_iter(app.runs.iter().map(listed));
    app.run.open();
    let known = app.run.known();
    Ok(json!({
        "runs": runs,
        "folder": app.run.folder.0.to_string_lossy(),
        "name": name_among(&app.run, &app.runs),
        "loaded": known.loaded,
        "damage": known.damage,
        "run": known.index.as_ref().map(describe),
        "parent": parent.map(|parent| json!({
            "name": name(&parent),
            "curves_version": parent.known().index.as_ref().map(|index| index.curves.version),
        })),
    }))
}

fn name(run: &Followed) -> String {
    run.folder.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// As much of the end of its path as tells it from the others.
fn name_among(run: &Followed, all: &[Arc<Followed>]) -> String {
    let parts = Vec::from_iter(&run.folder.0);
    let mut ends = (0..parts.len()).rev().map(|first| PathBuf::from_iter(&parts[first..]));
    let is_unique = |end: &PathBuf| all.iter().filter(|it| it.folder.0.ends_with(end)).count() == 1;
    ends.find(is_unique).unwrap_or_default().display().to_string()
}

fn describe(index: &Index) -> Value {
    let notes = || index.notes.all.iter().rev();
    let steps_of = |split| {
        let rounds = index.groups.rounds.keys().filter(move |round| round.split == split);
        rounds.map(|round| round.step)
    };
    json!({
        "id": index.run,
        "model": index.latest_setup().inputs.model.name,
        "standing": index.interpreter.standing(),
        "fork": index.fork.as_ref().map(|(parent, step)| json!({"parent": parent, "step": step})),
        "events": index.events,
        "last_event_ms": index.last_event_ms,
        "curves_version": index.curves.version,
        "prompts_indexed": index.rows.progress(),
        "domains": index.groups.domains,
        "latest_step": steps_of(Split::Train).next_back(),
        "validation_steps": Vec::from_iter(steps_of(Split::Validation)),
        "marks": Vec::from_iter(notes().filter(|note| note.marks_curves()).take(MARKS_MAX)),
        "failures": notes().filter(|note| note.is_failure()).count(),
        "last_failure": notes().find(|note| note.is_failure()),
    })
}

/// This is not part of the summary, since asking a coordinator that hangs takes seconds.
pub fn waiting(app: &App, _: NoQuery) -> Result<Value> {
    Ok(match (app.dashboard.ask_coordinator)(&app.run.folder) {
        Ok(tasks) => json!({"live": tasks.is_some(), "tasks": tasks.unwrap_or_default()}),
        Err(error) => json!({"live": true, "tasks": [], "unresponsive": error.to_string()}),
    })
}

pub fn metrics(app: &App, _: NoQuery) -> Result<Vec<String>> {
    app.with_index(|index| index.curves.names())
}

#[derive(Serialize)]
pub struct Curves {
    run: BTreeMap<String, Series>,
    parent: BTreeMap<String, Series>,
    /// One for each of the summary's `runs`. That of this run is left empty.
    others: Vec<BTreeMap<String, Series>>,
}

/// The query is `name=…`, repeated.
pub fn curves(app: &App, query: Vec<(String, String)>) -> Result<Curves> {
    let pick = |index: &Index| -> BTreeMap<_, _> {
        let series = |name: &String| Some((name.clone(), index.curves.get(name)?.clone()));
        query.iter().filter_map(|(_, name)| series(name)).collect()
    };
    let parent = app.parent()?.and_then(|parent| parent.known().index.as_ref().map(pick));
    let of_other = |run: &Arc<Followed>| {
        run.known().index.as_ref().filter(|_| !app.is_shown(run)).map(pick).unwrap_or_default()
    };
    let others = app.runs.iter().map(of_other).collect();
    Ok(Curves { run: app.with_index(pick)?, parent: parent.unwrap_or_default(), others })
}

pub fn time(app: &App, _: NoQuery) -> Result<Value> {
    Ok(json!(app.with_index(|index| index.timeline.breakdown())?))
}

#[derive(Deserialize)]
pub struct LanesQuery {
    step: usize,
}

pub fn lanes(app: &App, LanesQuery { step }: LanesQuery) -> Result<Value> {
    let found = app.with_index(|index| index.timeline.lanes(step))?;
    let (ms, lanes) = found.ok_or_else(|| NotFound(format!("step {step} has not begun")))?;
    Ok(json!({"ms": ms, "lanes": lanes}))
}

#[derive(Deserialize)]
pub struct EventsQuery {
    /// Where this page starts: the `older` field of the previous page.
    before: Option<usize>,
    #[serde(default)]
    failures: bool,
}

/// Newest first.
pub fn events(app: &App, query: EventsQuery) -> Result<Value> {
    app.with_index(|index| {
        let notes = index.notes.all.iter().enumerate().take(query.before.unwrap_or(usize::MAX));
        let mut wanted = notes.rev().filter(|(_, note)| !query.failures || note.is_failure());
        let page: Vec<&Note> = wanted.by_ref().take(EVENTS_PER_PAGE).map(|(_, it)| it).collect();
        json!({"events": page, "older": wanted.next().map(|(position, _)| position + 1)})
    })
}

pub fn settings(app: &App, _: NoQuery) -> Result<Value> {
    app.with_index(|index| json!(index.latest_setup().config))
}
