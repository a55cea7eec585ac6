//! Posts JSON to a server that may be busy, slow or broken.

use hyper_util::client::proxy::matcher::Matcher;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reroll_http::{
    Url,
    blocking::{Client, ClientBuilder},
};
use reroll_protocol::Job;
use serde_json::Value;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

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
    /// If the client could not be built, every request reports the cause.
    client: Result<Client, String>,
    url: String,
    token: Option<String>,
    timeout: Duration,
}

/// Why one attempt failed.
pub struct RequestError {
    pub cause: String,
    /// The HTTP status, if the server answered with an error.
    pub status: Option<u16>,
    is_final: bool,
    retry_after: Option<Duration>,
}

impl From<String> for RequestError {
    fn from(cause: String) -> Self {
        Self { cause, status: None, is_final: false, retry_after: None }
    }
}

impl Endpoint {
    /// `timeout` bounds one attempt, from connecting to the reply's last byte.
    pub fn new(url: &str, token: Option<String>, timeout: Duration) -> Self {
        // The server may close an idle connection just as a request is sent on it.
        let client = ClientBuilder::from(
            reroll_http::client_for(url).pool_idle_timeout(Duration::from_secs(4)),
        )
        .build();
        let client = client.map_err(|error| reroll_http::cause(&error));
        Self {
            client,
            url: url.to_owned(),
            token: token.filter(|token| !token.is_empty()),
            timeout,
        }
    }

    /// Whether anything listens at the address. It sends no request, since one may cost money.
    pub fn check_reachable(&self) -> Result<(), String> {
        const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
        let url = Url::parse(&self.url).map_err(|error| format!("it is no address: {error}"))?;
        // Behind a proxy, the server need not be reachable from here.
        if self.url.parse().is_ok_and(|uri| Matcher::from_env().intercept(&uri).is_some()) {
            return Ok(());
        }
        let (host, port) = (url.host_str(), url.port_or_known_default());
        let place = format!("{}:{}", host.unwrap_or_default(), port.unwrap_or_default());
        let connect = |address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
        let connected = place.to_socket_addrs().and_then(|mut addresses| {
            let first = connect(addresses.next().ok_or(io::ErrorKind::NotFound)?);
            first.or_else(|error| addresses.find_map(|other| connect(other).ok()).ok_or(error))
        });
        connected.map(drop).map_err(|error| format!("cannot reach {place}: {error}"))
    }

    /// Posts `body` and parses the reply with `read`. It retries if the server is busy or `read`
    /// fails. The error never holds the token, even if the server repeats it.
    pub fn post<T>(
        &self,
        job: &Job<'_>,
        body: &Value,
        read: impl Fn(Value) -> Result<T, String>,
    ) -> Result<T, String> {
        self.try_post(job, body, read).map_err(|failure| failure.cause)
    }

    /// As [`Endpoint::post`], but the error also has the last attempt's HTTP status.
    pub fn try_post<T>(
        &self,
        job: &Job<'_>,
        body: &Value,
        read: impl Fn(Value) -> Result<T, String>,
    ) -> Result<T, RequestError> {
        let mut attempt = 0;
        loop {
            let failure = match self.send(body).and_then(|reply| Ok(read(reply)?)) {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            // The random part keeps workers that failed together from returning together.
            let spread = 1.0 + (RandomState::new().hash_one(attempt) % 500) as f64 / 1000.0;
            let backoff = (FIRST_PAUSE * 2_u32.pow(attempt)).mul_f64(spread);
            let pause = failure.retry_after.unwrap_or_default().clamp(backoff, PAUSE_MAX);
            attempt += 1;
            if failure.is_final || attempt == ATTEMPTS || !sleep_unless_cancelled(job, pause) {
                let cause = self.without_token(&failure.cause, SHOWN_TOKEN_BYTES_MAX);
                return Err(RequestError { cause, ..failure });
            }
        }
    }

    fn send(&self, body: &Value) -> Result<Value, RequestError> {
        let mut request = self.client.clone()?.post(&self.url).timeout(self.timeout).json(body);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let (started, mut bytes) = (Instant::now(), Vec::new());
        let mut reply = request.send().map_err(|error| self.describe(&error, started))?;
        let read = reply.by_ref().take(REPLY_BYTES_MAX + 1).read_to_end(&mut bytes);
        if read.map_err(|error| self.describe(&error, started))? as u64 > REPLY_BYTES_MAX {
            return Err(
                format!("the reply is past the limit of {} MiB", REPLY_BYTES_MAX >> 20).into()
            );
        }
        let text = self.without_token(&String::from_utf8_lossy(&bytes), READ_TOKEN_BYTES_MAX);
        let status = reply.status();
        if status.is_success() {
            return serde_json::from_str(&text)
                .map_err(|_| format!("the server's reply is not JSON: `{text:.200}`").into());
        }
        let retry_after = reply.headers().get("Retry-After").and_then(|value| value.to_str().ok());
        Err(RequestError {
            cause: format!("the server answered {status}: {text:.300}"),
            status: Some(status.as_u16()),
            is_final: !status.is_server_error() && ![408, 409, 429].contains(&status.as_u16()),
            retry_after: retry_after.and_then(asked_pause),
        })
    }

    fn describe(&self, error: &(dyn std::error::Error + 'static), started: Instant) -> String {
        match started.elapsed() >= self.timeout {
            true => format!("the server gave no answer in {} s", self.timeout.as_secs_f64()),
            false => format!("the request failed: {}", reroll_http::cause(error)),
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
