//! Requests to the hub, and what its refusals mean.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use reroll_http::blocking::{self, ClientBuilder, RequestBuilder, Response};
use reroll_http::{Url, cause};

use super::{Hub, Kind};
use crate::folder::is_plain_name;
use crate::{Error, Result};

const ATTEMPTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// The hub counts requests in windows of five minutes, so a limit has lifted within this time.
const RATE_LIMIT_WAIT_MAX: Duration = Duration::from_secs(330);
const MAX_REDIRECTS: usize = 10;

pub(super) struct Client<'a> {
    hub: &'a Hub,
    kind: Kind,
    name: &'a str,
}

/// One file at one commit. `commit` and `etag` are safe to use as file names.
pub(super) struct RemoteFile {
    pub commit: String,
    pub etag: String,
    pub size: Option<u64>,
    url: String,
}

impl<'a> Client<'a> {
    pub fn new(hub: &'a Hub, kind: Kind, name: &'a str) -> Self {
        Self { hub, kind, name }
    }

    /// Follows redirects until a response `is_enough`. The token goes to the hub alone.
    fn send(
        &self,
        mut url: String,
        request: impl Fn(&blocking::Client, &str) -> RequestBuilder,
        is_enough: impl Fn(&Response) -> bool,
    ) -> Result<Response> {
        let failed = |error| self.unreachable(cause(&error));
        for _ in 0..MAX_REDIRECTS {
            // This limits each read, not the whole download.
            let client =
                ClientBuilder::from(reroll_http::client_for(&url)).timeout(self.hub.timeout);
            let client = client.build().map_err(failed)?;
            let mut request = request(&client, &url);
            if let Some(token) = &self.hub.token
                && origin(&url) == origin(&self.hub.endpoint)
            {
                request = request.bearer_auth(token);
            }
            let response = self.send_within_limit(&request)?;
            let next = header(&response, "location").and_then(|it| response.url().join(it).ok());
            url = match next.filter(|_| response.status().is_redirection()) {
                _ if response.status().is_success() || is_enough(&response) => return Ok(response),
                Some(next) => next.into(),
                None => return Err(self.refusal(&response)),
            };
        }
        Err(self.unreachable("too many redirects"))
    }

    /// Waits for as long as the hub says that it has had too many requests.
    fn send_within_limit(&self, request: &RequestBuilder) -> Result<Response> {
        let (started, mut backoff) = (Instant::now(), Duration::from_secs(1));
        loop {
            let copy =
                request.try_clone().ok_or_else(|| self.unreachable("the request is malformed"))?;
            let response = copy.send().map_err(|error| self.unreachable(cause(&error)))?;
            if response.status() != 429 {
                return Ok(response);
            }
            let pause = asked_pause(&response).unwrap_or_default().max(backoff);
            let Hub { endpoint, .. } = self.hub;
            if pause > RATE_LIMIT_WAIT_MAX.saturating_sub(started.elapsed()) {
                // Not `Unavailable`, which would be tried again.
                return Err(Error::Input(format!(
                    "{endpoint} keeps answering 429 Too Many Requests; try later, or set HF_TOKEN for a higher limit"
                )));
            }
            let _ = writeln!(
                io::stderr(),
                "note: {endpoint} limits its requests; waiting {} s",
                pause.as_secs()
            );
            std::thread::sleep(pause);
            backoff *= 2;
        }
    }

    /// How long another process may be silent before it too must have given up.
    pub fn patience(&self) -> Duration {
        (self.hub.timeout + RETRY_PAUSE * ATTEMPTS) * (ATTEMPTS + 1)
    }

    /// What the hub knows of a file, or `None` if the revision has no such file.
    pub fn describe(&self, revision: &str, file: &str) -> Result<Option<RemoteFile>> {
        let kind = if self.kind == Kind::Dataset { "datasets/" } else { "" };
        let file = file.replace('%', "%25").replace('#', "%23").replace('?', "%3F");
        let url = self.url(&format!("{kind}{}/resolve/{revision}/{file}", self.name))?;
        with_retries(|| self.describe_once(url.clone()))
    }

    /// The hub's description of the repository at its latest commit.
    pub fn info(&self) -> Result<serde_json::Value> {
        let url = self.url(&format!("api/{}/{}", self.kind.folder(), self.name))?;
        with_retries(|| {
            let response = self.send(url.clone(), |client, url| client.get(url), |_| false)?;
            response.json().map_err(|error| self.unreachable(cause(&error)))
        })
    }

    fn url(&self, path: &str) -> Result<String> {
        if origin(&self.hub.endpoint).is_none() {
            return Err(Error::Input(format!(
                "HF_ENDPOINT `{}` is not an http or https URL",
                self.hub.endpoint
            )));
        }
        Ok(format!("{}/{path}", self.hub.endpoint.trim_end_matches('/')))
    }

    fn describe_once(&self, url: String) -> Result<Option<RemoteFile>> {
        let is_absent = |it: &Response| {
            it.status() == 404 && matches!(header(it, "x-error-code"), None | Some("EntryNotFound"))
        };
        // The hub's redirect to the store of large files describes the file, and the store does not.
        let describes = |it: &Response| {
            let leaves_hub = header(it, "location").is_some_and(|to| !to.starts_with('/'));
            leaves_hub && header(it, "x-linked-etag").is_some()
        };
        let response =
            self.send(url, |client, url| client.head(url), |it| is_absent(it) || describes(it))?;
        (!is_absent(&response))
            .then(|| self.remote_file(&response, response.url().to_string()))
            .transpose()
    }

    fn remote_file(&self, response: &Response, url: String) -> Result<RemoteFile> {
        let etag = header(response, "x-linked-etag").or_else(|| header(response, "etag"));
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        let own_size =
            || header(response, "content-length").filter(|_| response.status().is_success());
        let size =
            header(response, "x-linked-size").or_else(own_size).and_then(|size| size.parse().ok());
        match (header(response, "x-repo-commit"), etag) {
            (Some(commit), Some(etag)) if is_plain_name(commit) && is_plain_name(etag) => {
                // The branch may move between this request and the download.
                let url = url.replacen("/resolve/main/", &format!("/resolve/{commit}/"), 1);
                Ok(RemoteFile { commit: commit.to_owned(), etag: etag.to_owned(), size, url })
            }
            _ => {
                Err(self
                    .unreachable("its answer names no commit and ETag, so it is not a model hub"))
            }
        }
    }

    /// The file from `offset` on (status 206), or all of it (status 200).
    pub fn open(&self, file: &RemoteFile, offset: u64) -> Result<Response> {
        let get = |client: &blocking::Client, url: &str| match offset {
            0 => client.get(url),
            _ => client.get(url).header("range", format!("bytes={offset}-")),
        };
        self.send(file.url.clone(), get, |_| false)
    }

    fn refusal(&self, response: &Response) -> Error {
        let Self { hub: Hub { endpoint, token, .. }, name, kind } = self;
        let bad_token = header(response, "x-error-message")
            .is_some_and(|text| text.starts_with("Invalid credentials"));
        match (response.status().as_u16(), header(response, "x-error-code")) {
            (_, Some("GatedRepo")) => Error::Input(format!(
                "the {kind} `{name}` is gated: ask for access at {endpoint} and set HF_TOKEN to that account's token"
            )),
            (401, _) if bad_token && token.is_some() => Error::Input(format!(
                "{endpoint} rejects the token from HF_TOKEN or the token file"
            )),
            (401 | 403 | 404, _) => self.unknown(),
            _ => self.unreachable(format!("it answers {}", response.status())),
        }
    }

    /// The hub does not tell a wrong name from a private model.
    pub fn unknown(&self) -> Error {
        let Self { hub: Hub { endpoint, .. }, kind, name } = self;
        Error::Input(format!(
            "the {kind} `{name}` is neither a folder nor a {kind} on {endpoint}; check the name, or set HF_TOKEN if it is private"
        ))
    }

    pub fn unreachable(&self, cause: impl Display) -> Error {
        Error::Unavailable(format!(
            "cannot download the {} `{}` from {}: {cause}",
            self.kind, self.name, self.hub.endpoint
        ))
    }
}

pub(super) fn with_retries<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for failures in 1..ATTEMPTS {
        match attempt() {
            Err(Error::Unavailable(_)) => std::thread::sleep(RETRY_PAUSE * failures),
            outcome => return outcome,
        }
    }
    attempt()
}

/// From `Retry-After`, or from the hub's own `RateLimit: "resolvers";r=0;t=SECONDS`.
fn asked_pause(response: &Response) -> Option<Duration> {
    let own =
        || header(response, "ratelimit")?.split(';').find_map(|it| it.trim().strip_prefix("t="));
    header(response, "retry-after").or_else(own)?.trim().parse().ok().map(Duration::from_secs)
}

fn header<'r>(response: &'r Response, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

/// Scheme, host and port.
fn origin(url: &str) -> Option<String> {
    let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()))?;
    Some(url.origin().ascii_serialization())
}
