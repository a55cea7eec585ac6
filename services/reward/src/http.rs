//! Posts JSON to a server that may be busy, slow or broken.

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reroll_protocol::Job;
use serde_json::Value;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, http::Uri};

const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A server that asks for a longer pause is asked again after this one.
const PAUSE_MAX: Duration = Duration::from_secs(60);
const CANCEL_POLL: Duration = Duration::from_millis(50);
const REPLY_BYTES_MAX: u64 = 16 << 20;
/// A placeholder such as `1` or `EMPTY` is no secret, and a reply may hold it for other reasons. So
/// a token this short is left in the replies that are read, and a still shorter one in errors.
const READ_TOKEN_BYTES_MAX: usize = 7;
const SHOWN_TOKEN_BYTES_MAX: usize = 3;

pub struct Endpoint {
    agent: Agent,
    url: String,
    token: Option<String>,
    timeout: Duration,
}

/// Why one attempt failed.
pub struct Setback {
    pub cause: String,
    /// Of a reply that was not a success.
    pub status: Option<u16>,
    is_final: bool,
    retry_after: Option<Duration>,
}

impl From<String> for Setback {
    fn from(cause: String) -> Self {
        Self { cause, status: None, is_final: false, retry_after: None }
    }
}

impl Endpoint {
    /// `timeout` bounds one attempt, from connecting to the reply's last byte.
    pub fn new(url: &str, token: Option<String>, timeout: Duration) -> Self {
        let agent = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("reroll/", env!("CARGO_PKG_VERSION")))
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_global(Some(timeout))
            .build()
            .new_agent();
        Self { agent, url: url.to_owned(), token: token.filter(|token| !token.is_empty()), timeout }
    }

    /// Whether anything listens at the address. It sends no request, since one may cost money.
    pub fn check_reachable(&self) -> Result<(), String> {
        const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
        let uri: Uri = self.url.parse().map_err(|error| format!("it is no address: {error}"))?;
        if self.agent.config().proxy().is_some_and(|proxy| !proxy.is_no_proxy(&uri)) {
            return Ok(());
        }
        let port =
            uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        let place = format!("{}:{port}", uri.host().unwrap_or_default());
        let connect = |address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
        let connected = place.to_socket_addrs().and_then(|mut addresses| {
            let first = connect(addresses.next().ok_or(io::ErrorKind::NotFound)?);
            first.or_else(|error| addresses.find_map(|other| connect(other).ok()).ok_or(error))
        });
        connected.map(drop).map_err(|error| format!("cannot reach {place}: {error}"))
    }

    /// What `read` makes of the reply. A reply that it rejects is asked for again, like a busy
    /// server's. The error never holds the token, even if the server repeats it.
    pub fn post<T>(
        &self,
        job: &Job<'_>,
        body: &Value,
        read: impl Fn(Value) -> Result<T, String>,
    ) -> Result<T, String> {
        self.try_post(job, body, read).map_err(|setback| setback.cause)
    }

    /// As [`Endpoint::post`], with all that is known of the last attempt.
    pub fn try_post<T>(
        &self,
        job: &Job<'_>,
        body: &Value,
        read: impl Fn(Value) -> Result<T, String>,
    ) -> Result<T, Setback> {
        let mut attempt = 0;
        loop {
            let setback = match self.send(body).and_then(|reply| Ok(read(reply)?)) {
                Ok(answer) => return Ok(answer),
                Err(setback) => setback,
            };
            // The random part keeps workers that failed together from returning together.
            let spread = 1.0 + (RandomState::new().hash_one(attempt) % 500) as f64 / 1000.0;
            let backoff = (FIRST_PAUSE * 2_u32.pow(attempt)).mul_f64(spread);
            let pause = setback.retry_after.unwrap_or_default().clamp(backoff, PAUSE_MAX);
            attempt += 1;
            if setback.is_final || attempt == ATTEMPTS || !sleep_unless_cancelled(job, pause) {
                let cause = self.without_token(&setback.cause, SHOWN_TOKEN_BYTES_MAX);
                return Err(Setback { cause, ..setback });
            }
        }
    }

    fn send(&self, body: &Value) -> Result<Value, Setback> {
        let mut request = self.agent.post(&self.url);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let mut reply = request.send_json(body).map_err(|error| self.describe(error))?;
        let bytes = reply.body_mut().with_config().limit(REPLY_BYTES_MAX).read_to_vec();
        let bytes = bytes.map_err(|error| self.describe(error))?;
        let text = self.without_token(&String::from_utf8_lossy(&bytes), READ_TOKEN_BYTES_MAX);
        let status = reply.status();
        if status.is_success() {
            return serde_json::from_str(&text)
                .map_err(|_| format!("the server's reply is not JSON: `{text:.200}`").into());
        }
        let retry_after = reply.headers().get("Retry-After").and_then(|value| value.to_str().ok());
        Err(Setback {
            cause: format!("the server answered {status}: {text:.300}"),
            status: Some(status.as_u16()),
            is_final: !status.is_server_error() && ![408, 409, 429].contains(&status.as_u16()),
            retry_after: retry_after.and_then(asked_pause),
        })
    }

    fn describe(&self, error: ureq::Error) -> String {
        match error {
            ureq::Error::Timeout(_) => {
                format!("the server gave no answer in {} s", self.timeout.as_secs_f64())
            }
            error => format!("the request failed: {error}"),
        }
    }

    fn without_token(&self, text: &str, spared_bytes_max: usize) -> String {
        match self.token.as_ref().filter(|token| token.len() > spared_bytes_max) {
            // Some JSON writers escape a slash.
            Some(token) => {
                text.replace(token, "[token]").replace(&token.replace('/', "\\/"), "[token]")
            }
            None => text.to_owned(),
        }
    }
}

/// `Retry-After` is a number of seconds or a date.
fn asked_pause(header: &str) -> Option<Duration> {
    match header.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            let date = DateTimeParser::new().parse_timestamp(header).ok()?;
            Timestamp::now().duration_until(date).try_into().ok()
        }
    }
}

fn sleep_unless_cancelled(job: &Job<'_>, pause: Duration) -> bool {
    let end = Instant::now() + pause;
    while job.check_cancelled().is_ok() {
        let Some(left) = end.checked_duration_since(Instant::now()) else { return true };
        std::thread::sleep(left.min(CANCEL_POLL));
    }
    false
}
