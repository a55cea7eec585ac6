//! The JSON routes. They name steps and groups, never a path or a digest, so only what the run's
//! log leads to can be read.

mod group;
mod run;
mod search;
mod unsolved;

use crate::follow::Followed;
use crate::{Dashboard, assets, index::Index, parent, tokens::TokenizerCache};
use anyhow::Result;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router, http::StatusCode};
use reroll_journal::FileBlobs;
use reroll_protocol::{RunId, Step};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

struct App {
    dashboard: Arc<Dashboard>,
    run: Arc<Followed>,
    /// All runs that are shown, this one included.
    runs: Arc<[Arc<Followed>]>,
    /// The run whose parent was looked for, and what was found.
    parent: Mutex<Option<(RunId, Option<Arc<Followed>>)>>,
    tokenizers: TokenizerCache,
}

/// The request names something that the run does not have.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NotFound(String);

#[derive(Deserialize)]
struct NoQuery {}

/// The first run's page is at `/`, and each run's at `/runs/N/`. A page's links are all relative.
pub fn routes(dashboard: Dashboard) -> Result<Router> {
    let follow = |folder: &_| Followed::start(Clone::clone(folder), dashboard.interpret);
    let runs: Arc<[_]> = dashboard.folders.iter().map(follow).collect::<Result<_, _>>()?;
    let (dashboard, mut routes) = (Arc::new(dashboard), Router::new());
    for (position, run) in runs.iter().enumerate() {
        let page = page(App {
            dashboard: dashboard.clone(),
            run: run.clone(),
            runs: runs.clone(),
            parent: Mutex::default(),
            tokenizers: Default::default(),
        });
        routes = routes.nest_service(&format!("/runs/{position}/"), page.clone());
        if position == 0 {
            run.open();
            routes = routes.fallback_service(page);
        }
    }
    Ok(routes)
}

fn page(app: App) -> Router {
    Router::new()
        .route("/api/run", route(run::summary))
        .route("/api/waiting", route(run::waiting))
        .route("/api/metrics", route(run::metrics))
        .route("/api/curves", route(run::curves))
        .route("/api/time", route(run::time))
        .route("/api/lanes", route(run::lanes))
        .route("/api/events", route(run::events))
        .route("/api/settings", route(run::settings))
        .route("/api/groups", route(search::groups))
        .route("/api/group", route(group::group))
        .route("/api/prompt", route(group::prompt))
        .route("/api/unsolved", route(unsolved::unsolved))
        .fallback(assets::serve)
        .with_state(Arc::new(app))
}

/// Handlers take locks and read files, so they run off the runtime's threads.
fn route<Q, T>(handle: fn(&App, Q) -> Result<T>) -> MethodRouter<Arc<App>>
where
    Q: DeserializeOwned + Send + 'static,
    T: Serialize + 'static,
{
    get(move |State(app): State<Arc<App>>, Query(query): Query<Q>| async move {
        let answer = tokio::task::spawn_blocking(move || respond(handle(&app, query))).await;
        answer.unwrap_or_else(|error| respond::<()>(Err(error.into())))
    })
}

fn respond<T: Serialize>(answer: Result<T>) -> Response {
    match answer {
        Ok(value) => Json(value).into_response(),
        Err(error) if error.is::<NotFound>() => {
            (StatusCode::NOT_FOUND, error.to_string()).into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")).into_response(),
    }
}

impl App {
    /// The log is not followed meanwhile, so `look` must not wait for anything.
    fn with_index<T>(&self, look: impl FnOnce(&Index) -> T) -> Result<T> {
        let found = self.run.known().index.as_ref().map(look);
        Ok(found.ok_or_else(|| NotFound("there is no run yet".to_owned()))?)
    }

    fn is_shown(&self, run: &Arc<Followed>) -> bool {
        Arc::ptr_eq(run, &self.run)
    }

    fn blobs(&self) -> FileBlobs {
        FileBlobs(self.run.folder.clone())
    }

    /// The run to draw beneath this one, if there is one and it can be found.
    fn parent(&self) -> Result<Option<Arc<Followed>>> {
        let (run, fork, first_output_dir) = self.with_index(|index| {
            let first = &index.interpreter.setup_at(Step(0)).config;
            (index.run.clone(), index.fork.clone(), PathBuf::from(&first.output_dir))
        })?;
        let named = self.dashboard.parent.clone();
        if named.is_none() && fork.is_none() {
            return Ok(None);
        }
        let mut held = self.parent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, found)) = held.as_ref().filter(|(child, _)| *child == run) {
            return Ok(found.clone());
        }
        let folder = named.or_else(|| parent::find(&fork?.0, &self.run.folder, &first_output_dir));
        let follow = |folder| Followed::start(folder, self.dashboard.interpret);
        let found = folder.map(follow).transpose()?;
        *held = Some((run, found.clone()));
        Ok(found)
    }
}
