use crate::terminal::say;
use anyhow::{Context, Result, bail};
use reroll_launch::{WorkerKind, engine::Engine, workers::Workers};

use reroll_bus::{Bus, NatsBus};
use reroll_protocol::Failure;
use reroll_telemetry::Watch;
use std::{env, future::pending, net::SocketAddr, sync::Arc, time::Duration};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

pub fn serve(
    kind: WorkerKind,
    url: Option<String>,
    domain: Option<String>,
    count: usize,
    metrics: Option<SocketAddr>,
) -> Result<()> {
    let url = url.or_else(|| env::var("REROLL_NATS_URL").ok().filter(|url| !url.is_empty()));
    let url =
        url.ok_or_else(|| Failure::invalid("a worker needs --nats URL, or REROLL_NATS_URL"))?;
    let is_name = |domain: &str| {
        !domain.is_empty() && domain.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    };
    if domain.as_deref().is_some_and(|domain| kind != WorkerKind::Reward || !is_name(domain)) {
        bail!(
            Failure::invalid("--domain is for the reward service, and names a key of `rewards`",)
        );
    }
    if kind.runs_a_model() {
        Engine::prepare()?;
        reroll_launch::engine::worker_notice().into_iter().for_each(crate::terminal::notice);
    }
    let connecting = Watch::new(|| Some("not connected to NATS yet".to_owned()));
    export_metrics(metrics)?;
    let runtime = Runtime::new()?;
    let served = runtime.block_on(async {
        let interrupted = interrupted()?;
        let bus = Arc::new(NatsBus::connect(&url).await?);
        let mut workers = Workers::new(bus.clone(), Engine::new(false));
        workers.serves_any_run = true;
        drop(connecting);
        let work = async {
            if kind == WorkerKind::Reward && domain.is_none() {
                say("this worker is serving every domain that a run asks for");
                return workers.follow_demand(count, say).await;
            }
            for _ in 0..count {
                say(&format!(
                    "worker {} is serving",
                    workers.start(kind, domain.as_deref().unwrap_or_default())?
                ));
            }
            pending().await
        };
        let served = tokio::select! {
            failed = work => failed,
            () = tell_of_outages(&*bus) => Ok(()),
            _ = interrupted => Ok(()),
        };
        workers.leave().await;
        served
    });
    // A compute thread may still be waiting for a blob, and would panic without the timers.
    std::mem::forget(runtime);
    served
}

/// Reports whenever the broker goes away or comes back. It never returns.
async fn tell_of_outages(bus: &dyn Bus) {
    let mut was_connected = true;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if let Some(broker) = bus.broker().filter(|it| it.is_connected != was_connected) {
            was_connected = broker.is_connected;
            let news = if was_connected { "is back" } else { "is unreachable; waiting for it" };
            say(&format!("the NATS server at {} {news}", broker.address));
        }
    }
}

/// Catches SIGINT and SIGTERM from now on, and resolves to the number of the first.
pub fn interrupted() -> Result<impl Future<Output = i32>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => libc::SIGINT,
            _ = terminate.recv() => libc::SIGTERM,
        }
    })
}

pub fn export_metrics(address: Option<SocketAddr>) -> Result<()> {
    let Some(address) = address else { return Ok(()) };
    reroll_telemetry::serve(address).with_context(|| format!("cannot serve metrics on {address}"))
}
