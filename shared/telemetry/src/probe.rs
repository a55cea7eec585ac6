//! The client of the health route, so that an image needs no curl.

use reroll_http::{StatusCode, blocking::ClientBuilder};
use std::{net::SocketAddr, time::Duration};

const TIMEOUT: Duration = Duration::from_secs(3);

/// The error says why the process at `address` is not healthy.
pub fn probe(address: SocketAddr) -> Result<(), String> {
    let url = format!("http://{address}/health");
    let client = ClientBuilder::from(reroll_http::client_for(&url).no_proxy()).build();
    let unanswered = |error| format!("no answer from {address}: {}", reroll_http::cause(&error));
    let client = client.map_err(unanswered)?;
    let answer = client.get(url).timeout(TIMEOUT).send().map_err(unanswered)?;
    match answer.status() {
        StatusCode::OK => Ok(()),
        StatusCode::SERVICE_UNAVAILABLE => Err(answer.text().unwrap_or_default().trim().to_owned()),
        _ => Err(format!("{address} serves no health route")),
    }
}
