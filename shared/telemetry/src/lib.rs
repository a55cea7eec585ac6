//! Prometheus metrics and the health route.

use axum::{Router, routing::get};
use metrics_exporter_prometheus::PrometheusBuilder;
use std::{io, net::SocketAddr, thread};

const DURATION_BUCKETS_S: [f64; 8] = [0.01, 0.1, 1.0, 5.0, 20.0, 60.0, 300.0, 1800.0];

/// Serves `/metrics` from a thread of its own for as long as the process lives.
pub fn serve(address: SocketAddr) -> io::Result<()> {
    let builder = PrometheusBuilder::new().set_buckets(&DURATION_BUCKETS_S);
    let recorder =
        builder.and_then(PrometheusBuilder::install_recorder).map_err(io::Error::other)?;
    let routes = Router::new().route("/metrics", get(async move || recorder.render()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    thread::Builder::new().name("telemetry".into()).spawn(move || {
        runtime.block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await
        })
    })?;
    Ok(())
}
