//! `view`: the dashboard, joined to the coordinator's way of reading a log.

use super::serve::{export_metrics, interrupted};
use crate::args::View;
use crate::terminal::{notice, print};
use anyhow::{Context, Result};
use reroll_coordinator::{History, State, Status, Waiting, ask_coordinator, find_runs};
use reroll_dashboard::{Dashboard, Interpreter, Standing, Wait};
use reroll_journal::{JournalError, holds_run};
use reroll_protocol::{Event, Failure, Metrics, Record, RunFolder, Setup, Step};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::{ops::Range, path::PathBuf};
use tokio::net::TcpListener;

/// Without `--listen`, the page is served on the first of these ports that is free.
const DEFAULT_PORTS: Range<u16> = 8420..8440;

/// More lines than this cannot be told apart in a chart, and each run takes a thread and an index.
const RUNS_MAX: usize = 32;

pub fn view(View { runs, listen, allow_host, parent, wait, metrics }: View) -> Result<()> {
    let parent = parent.map(RunFolder);
    if let Some(empty) = parent.as_ref().filter(|folder| !holds_run(folder)) {
        return Err(JournalError::NoRun(empty.0.clone()).into());
    }
    let dashboard = Dashboard {
        folders: folders(runs, wait)?,
        parent: parent.map(absolute).transpose()?,
        allowed_hosts: allow_host,
        interpret: Reading::start,
        ask_coordinator: waiting,
    };
    export_metrics(metrics)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        let interrupted = interrupted()?;
        let listener = bind(listen).await?;
        announce(listener.local_addr()?)?;
        tokio::select! {
            failed = dashboard.serve(listener) => failed,
            _ = interrupted => Ok(()),
        }
    });
    runtime.shutdown_background();
    served
}

/// Each run that `paths` name or hold, once. With `wait`, a path is a run's whatever it holds now.
fn folders(paths: Vec<PathBuf>, wait: bool) -> Result<Vec<RunFolder>> {
    let mut folders = Vec::new();
    for named in paths.into_iter().map(RunFolder) {
        let found = match named.0.is_dir() {
            _ if wait || holds_run(&named) => vec![named.clone()],
            true => find_runs(&named.0, &notice),
            false => Vec::new(),
        };
        if found.is_empty() {
            return Err(JournalError::NoRun(named.0).into());
        }
        for folder in found {
            let folder = absolute(folder)?;
            folders.extend((!folders.contains(&folder)).then_some(folder));
        }
    }
    if folders.len() > RUNS_MAX {
        let why = format!("there are {} runs, and `view` shows up to {RUNS_MAX}", folders.len());
        return Err(Failure::invalid(why + "; name some of them").into());
    }
    Ok(folders)
}

/// The page names a run after its folder, so `.` will not do.
fn absolute(RunFolder(path): RunFolder) -> Result<RunFolder> {
    Ok(RunFolder(path.canonicalize().or_else(|_| std::path::absolute(&path))?))
}

async fn bind(listen: Option<SocketAddr>) -> Result<TcpListener> {
    if let Some(address) = listen {
        let listener = TcpListener::bind(address).await;
        return listener.with_context(|| format!("cannot listen on {address}"));
    }
    for port in DEFAULT_PORTS {
        match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            bound => return bound.with_context(|| format!("cannot listen on port {port}")),
        }
    }
    let Range { start, end } = DEFAULT_PORTS;
    anyhow::bail!("ports {start} to {} are all taken: name another with --listen", end - 1)
}

fn announce(address: SocketAddr) -> Result<()> {
    if !address.ip().is_loopback() {
        notice(format!("whoever can reach {address} can read this run: the page has no login"));
    }
    Ok(print(&format!("http://{}/", reachable(address)))?)
}

/// An address at which this machine reaches a server that listens on `address`.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
        address.set_ip(if address.is_ipv4() { v4 } else { v6 });
    }
    address
}

fn waiting(folder: &RunFolder) -> Result<Option<Vec<Wait>>> {
    let wait = |task: &Waiting| Wait { description: task.to_string(), stalled: task.is_stalled() };
    Ok(ask_coordinator(folder)?.map(|tasks| tasks.iter().map(wait).collect()))
}

struct Reading {
    state: State,
    history: History,
}

impl Reading {
    fn start(record: &Record) -> Result<Box<dyn Interpreter>> {
        Ok(Box::new(Self { state: State::start(record)?, history: History::default() }))
    }
}

impl Interpreter for Reading {
    fn absorb(&mut self, record: &Record) -> Result<Option<Metrics>> {
        self.state.apply(record)?;
        self.history.absorb(record);
        let trained = matches!(record.event, Event::StepTrained { .. });
        // The dashboard keeps the curves, so they are not kept here too.
        Ok(trained.then(|| std::mem::take(&mut self.history.steps).last()).flatten())
    }

    fn standing(&self) -> Standing {
        let status = Status::new(&self.state, History::default(), None);
        Standing {
            step: status.step,
            max_steps: status.max_steps,
            finished: status.finished,
            stopped: status.stopped,
            stopped_early: status.stopped_early,
            best_step: status.best_step,
            paused: status.paused,
            weights_digest: status.weights_digest,
            next_task: status.waiting_for.into_iter().next().map(|waiting| waiting.task),
        }
    }

    fn setup_at(&self, step: Step) -> &Setup {
        self.state.setup_at(step)
    }
}
