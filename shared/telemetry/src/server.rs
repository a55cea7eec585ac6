//! `/metrics` and `/health`. Both only read.

use crate::{health::problems, names};
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::{Router, routing::get};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{io, net::SocketAddr, thread};
use tokio::sync::watch;

const DURATION_BUCKETS_S: [f64; 16] = [
    0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 2.5, 5.0, 10.0, 20.0, 60.0, 120.0, 300.0, 600.0,
    1800.0,
];
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";
/// The exporter holds every sample of a histogram until a scrape or an upkeep.
const UPKEEP_PERIOD: Duration = Duration::from_secs(5);
const LAST_SCRAPE_WAIT_MAX: Duration = Duration::from_secs(20);

/// When the two latest scrapes began, in that order.
static SCRAPES: LazyLock<watch::Sender<[Option<Instant>; 2]>> = LazyLock::new(Default::default);

/// Serves both routes from a thread of its own for as long as the process lives.
pub fn serve(address: SocketAddr) -> io::Result<()> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let builder = PrometheusBuilder::new().set_buckets(&DURATION_BUCKETS_S);
    let recorder =
        builder.and_then(PrometheusBuilder::install_recorder).map_err(io::Error::other)?;
    names::describe();
    metrics::gauge!(names::BUILD_INFO, "version" => env!("CARGO_PKG_VERSION")).set(1);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.spawn(keep_up(recorder.clone()));
    let routes = Router::new()
        .route("/metrics", get(async move || ([(CONTENT_TYPE, TEXT_FORMAT)], scrape(&recorder))))
        .route("/health", get(health));
    thread::Builder::new().name("telemetry".into()).spawn(move || {
        runtime.block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await
        })
    })?;
    Ok(())
}

async fn keep_up(recorder: PrometheusHandle) {
    loop {
        tokio::time::sleep(UPKEEP_PERIOD).await;
        recorder.run_upkeep();
    }
}

fn scrape(recorder: &PrometheusHandle) -> String {
    SCRAPES.send_modify(|times| *times = [times[1], Some(Instant::now())]);
    metrics::gauge!(names::HEALTHY).set(u8::from(problems().is_empty()));
    recorder.render()
}

async fn health() -> (StatusCode, String) {
    match problems().as_slice() {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        reasons => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    }
}

/// Lets a regular scraper come once more before the process ends, or it would never learn how the
/// run ended. Without such a scraper this returns at once.
pub async fn await_last_scrape() {
    const PAGE_DELIVERY: Duration = Duration::from_millis(200);
    const LATENESS: Duration = Duration::from_secs(2);
    let mut scrapes = SCRAPES.subscribe();
    let [Some(earlier), Some(latest)] = *scrapes.borrow() else { return };
    let wait = (latest + (latest - earlier) + LATENESS).saturating_duration_since(Instant::now());
    if wait <= LAST_SCRAPE_WAIT_MAX && tokio::time::timeout(wait, scrapes.changed()).await.is_ok() {
        tokio::time::sleep(PAGE_DELIVERY).await;
    }
}
