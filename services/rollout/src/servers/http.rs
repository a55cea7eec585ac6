//! Requests to one server. Dropping one closes its connection, which makes the server abort it.

use std::time::Duration;

use reroll_http::{Client, RequestBuilder, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::dialect::{Call, Fault, KEY_VARIABLE};

const SHOWN_CHARACTERS: usize = 400;

#[derive(Clone)]
pub struct Http {
    pub url: String,
    client: Client,
    pub key: Option<String>,
    /// How long the server may fail its health check before it counts as down.
    patience: Duration,
}

impl Http {
    pub fn new(url: &str, key: Option<String>, patience: Duration) -> Result<Self, Fault> {
        // A kept connection that the server has just closed would pass for a dead server.
        let client = reroll_http::client_for(url)
            .no_proxy()
            .pool_max_idle_per_host(0)
            .connect_timeout(patience);
        let client = client.build().map_err(down)?;
        Ok(Self { url: url.trim_end_matches('/').to_owned(), client, key, patience })
    }

    fn signed(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.key {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }

    pub async fn is_healthy(&self) -> bool {
        let request = self.client.get(format!("{}/health", self.url)).timeout(self.patience / 2);
        self.signed(request).send().await.is_ok_and(|reply| reply.status().is_success())
    }

    /// Has no timeout, since generation can take long. It waits as long as the server is healthy.
    pub async fn post(&self, call: &Call) -> Result<Value, Fault> {
        let watch = async {
            let mut healthy = Instant::now();
            while healthy.elapsed() < self.patience {
                sleep(self.patience / 4).await;
                if self.is_healthy().await {
                    healthy = Instant::now();
                }
            }
            Err(Fault::Down(format!("it has failed its health check for {:?}", self.patience)))
        };
        tokio::select! {
            reply = self.post_unwatched(call) => reply,
            error = watch => error,
        }
    }

    /// For a call during which a server may not answer its health check. A reply that is not JSON
    /// reads as text.
    pub async fn post_unwatched(&self, (route, body): &Call) -> Result<Value, Fault> {
        let request = self.signed(self.client.post(format!("{}{route}", self.url)).json(body));
        let reply = request.send().await.map_err(down)?;
        let (status, text) = (reply.status(), reply.text().await.map_err(down)?);
        if status.is_success() {
            return Ok(serde_json::from_str(&text).unwrap_or_else(|_| shortened(&text).into()));
        }
        let said = format!("{route} gave {status}: {}", shortened(&text));
        Err(match status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => Fault::Down(said),
            StatusCode::UNAUTHORIZED => Fault::Refused(format!("{said}; set {KEY_VARIABLE}")),
            StatusCode::NOT_FOUND | StatusCode::FORBIDDEN => {
                Fault::Refused(format!("{said}; docs/guides/engines.md says how to start a server"))
            }
            _ if status.is_server_error() => Fault::Down(said),
            _ => Fault::Refused(said),
        })
    }
}

fn shortened(text: &str) -> String {
    text.trim().chars().take(SHOWN_CHARACTERS).collect()
}

fn down(error: reroll_http::Error) -> Fault {
    Fault::Down(reroll_http::cause(&error))
}
