//! The page behind `reroll view`, and the read-only JSON routes that feed it.
//!
//! A thread follows the run's log into an index that holds no prompt or response. Those are read
//! from their blobs a page at a time.

mod api;
mod assets;
mod follow;
mod guard;
mod index;
mod parent;
mod sketch;
mod tokens;

use anyhow::Result;
use axum::middleware::from_fn_with_state;
use reroll_protocol::{Digest, Metrics, Record, RunFolder, Setup, Step};
use serde::Serialize;
use std::sync::Arc;
use tokio::net::TcpListener;

/// Reads a log as its coordinator does.
pub trait Interpreter: Send + Sync {
    /// Takes each record after the first. Returns a step's metrics once that step is trained.
    fn absorb(&mut self, record: &Record) -> Result<Option<Metrics>>;
    fn standing(&self) -> Standing;
    fn setup_at(&self, step: Step) -> &Setup;
}

/// Makes an [`Interpreter`] from a log's first record.
pub type Interpret = fn(&Record) -> Result<Box<dyn Interpreter>>;

/// How far a run has come.
#[derive(Serialize)]
pub struct Standing {
    /// Steps done.
    pub step: Step,
    pub max_steps: Step,
    pub finished: bool,
    pub stopped_early: bool,
    pub stopped: bool,
    pub best_step: Option<Step>,
    /// The reason, while the run is paused.
    pub paused: Option<String>,
    pub weights_digest: Digest,
    /// What a coordinator would hand out first.
    pub next_task: Option<String>,
}

/// A task that a live run waits for.
#[derive(Serialize)]
pub struct Wait {
    pub description: String,
    /// Whether it looks like trouble and not like work.
    pub stalled: bool,
}

pub struct Dashboard {
    /// The runs' folders, which need not hold runs yet. Each has a page, with the others' curves.
    pub folders: Vec<RunFolder>,
    /// The run to draw beneath each. Without it, a fork's parent is looked for.
    pub parent: Option<RunFolder>,
    /// Names that the page may be opened under, besides `localhost` and IP addresses.
    pub allowed_hosts: Vec<String>,
    pub interpret: Interpret,
    /// Gives None if the run has no coordinator, and fails if it has one that does not answer.
    pub ask_coordinator: fn(&RunFolder) -> Result<Option<Vec<Wait>>>,
}

impl Dashboard {
    /// Serves until the future is dropped.
    pub async fn serve(self, listener: TcpListener) -> Result<()> {
        let hosts: Arc<[String]> = self.allowed_hosts.clone().into();
        let routes = api::routes(self)?;
        Ok(axum::serve(listener, routes.layer(from_fn_with_state(hosts, guard::guard))).await?)
    }
}
