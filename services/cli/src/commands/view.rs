//! `view`: the dashboard, joined to the coordinator's way of reading a log.

use super::serve::{export_metrics, interrupted};
use crate::args::View;
use crate::terminal::{notice, print};
use anyhow::{Context, Result};
use reroll_coordinator::{History, State, Status, Waiting, ask_coordinator};
use reroll_dashboard::{Dashboard, Interpreter, Standing, Wait};
use reroll_journal::{JournalError, holds_run};
use reroll_protocol::{Event, Metrics, Record, RunFolder, Setup, Step};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use tokio::net::TcpListener;

/// Without `--listen`, the page is served on the first of these ports that is free.
const DEFAULT_PORTS: Range<u16> = 8420..8440;

pub fn view(View { run, listen, allow_host, parent, wait, metrics }: View) -> Result<()> {
    let (folder, parent) = (run.folder(), parent.map(RunFolder));
    let mut needed = parent.iter().chain((!wait).then_some(&folder));
    if let Some(empty) = needed.find(|folder| !holds_run(folder)) {
        return Err(JournalError::NoRun(empty.0.clone()).into());
    }
    let dashboard = Dashboard {
        folder: absolute(folder)?,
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
            paused: status.paused,
            weights_digest: status.weights_digest,
            next_task: status.waiting_for.into_iter().next().map(|waiting| waiting.task),
        }
    }

    fn setup_at(&self, step: Step) -> &Setup {
        self.state.setup_at(step)
    }
}
