//! Requests to the hub, and what its refusals mean.

use std::fmt::Display;
use std::time::Duration;

use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use super::Hub;
use crate::folder::is_plain_name;
use crate::{Error, Result};

const ATTEMPTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const MAX_REDIRECTS: usize = 10;

pub(super) struct Client<'a> {
    hub: &'a Hub,
    name: &'a str,
    agent: Agent,
}

/// One file at one commit. `commit` and `etag` are safe to use as file names.
pub(super) struct RemoteFile {
    pub commit: String,
    pub etag: String,
    pub size: Option<u64>,
    url: String,
}

impl<'a> Client<'a> {
    pub fn new(hub: &'a Hub, name: &'a str) -> Self {
        let timeout = Some(hub.timeout);
        let agent = Agent::config_builder()
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::Never)
            // Sizes and ranges have to count the bytes of the file itself.
            .accept_encoding("identity")
            .user_agent(concat!("reroll/", env!("CARGO_PKG_VERSION")))
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_recv_response(timeout)
            .timeout_per_read(timeout)
            .timeout_per_write(timeout)
            .build()
            .new_agent();
        Self { hub, name, agent }
    }

    /// How long another process may be silent before it too must have given up.
    pub fn patience(&self) -> Duration {
        (self.hub.timeout + RETRY_PAUSE * ATTEMPTS) * (ATTEMPTS + 1)
    }

    /// What the hub knows of a file, or `None` if the revision has no such file.
    pub fn describe(&self, revision: &str, file: &str) -> Result<Option<RemoteFile>> {
        if origin(&self.hub.endpoint).is_none() {
            return Err(Error::Input(format!(
                "HF_ENDPOINT `{}` is not an http or https URL",
                self.hub.endpoint
            )));
        }
        let url = format!(
            "{}/{}/resolve/{revision}/{file}",
            self.hub.endpoint.trim_end_matches('/'),
            self.name
        );
        with_retries(|| self.describe_once(url.clone()))
    }

    fn describe_once(&self, mut url: String) -> Result<Option<RemoteFile>> {
        for _ in 0..MAX_REDIRECTS {
            let request =
                self.authorize(self.agent.head(&url), &url).config().max_redirects(0).build();
            let response = request.call().map_err(|error| self.unreachable(error))?;
            let status = response.status();
            if status == 404
                && matches!(header(&response, "x-error-code"), None | Some("EntryNotFound"))
            {
                return Ok(None);
            }
            // A redirect to the store of large files already describes the file, and the store does not.
            if status.is_success()
                || (status.is_redirection() && header(&response, "x-linked-etag").is_some())
            {
                let location =
                    header(&response, "location").filter(|location| location.starts_with('/'));
                if location.is_none() {
                    return self.remote_file(&response, url).map(Some);
                }
            }
            url = match (header(&response, "location"), origin(&url)) {
                _ if !status.is_redirection() => return Err(self.refusal(&response)),
                (Some(path), Some(origin)) if path.starts_with('/') => format!("{origin}{path}"),
                (Some(location), _) => location.to_owned(),
                (None, _) => return Err(self.refusal(&response)),
            };
        }
        Err(self.unreachable("too many redirects"))
    }

    fn remote_file(&self, response: &Response<Body>, url: String) -> Result<RemoteFile> {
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
    pub fn open(&self, file: &RemoteFile, offset: u64) -> Result<Response<Body>> {
        let mut request = self.authorize(self.agent.get(&file.url), &file.url);
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        let response = request.call().map_err(|error| self.unreachable(error))?;
        if response.status().is_success() { Ok(response) } else { Err(self.refusal(&response)) }
    }

    fn authorize(
        &self,
        request: RequestBuilder<WithoutBody>,
        url: &str,
    ) -> RequestBuilder<WithoutBody> {
        match &self.hub.token {
            Some(token) if origin(url) == origin(&self.hub.endpoint) => {
                request.header("authorization", format!("Bearer {token}"))
            }
            _ => request,
        }
    }

    fn refusal(&self, response: &Response<Body>) -> Error {
        let Self { hub: Hub { endpoint, token, .. }, name, .. } = self;
        let bad_token = header(response, "x-error-message")
            .is_some_and(|text| text.starts_with("Invalid credentials"));
        match (response.status().as_u16(), header(response, "x-error-code")) {
            (_, Some("GatedRepo")) => Error::Input(format!(
                "the model `{name}` is gated: ask for access at {endpoint}/{name} and set HF_TOKEN to that account's token"
            )),
            (401, _) if bad_token && token.is_some() => Error::Input(format!(
                "{endpoint} rejects the token from HF_TOKEN or the token file"
            )),
            (401 | 403 | 404, _) => self.unknown_model(),
            _ => self.unreachable(format!("it answers {}", response.status())),
        }
    }

    /// The hub does not tell a wrong name from a private model.
    pub fn unknown_model(&self) -> Error {
        Error::Input(format!(
            "the model `{}` is neither a folder nor a model on {}; check the name, or set HF_TOKEN if it is private",
            self.name, self.hub.endpoint
        ))
    }

    pub fn unreachable(&self, cause: impl Display) -> Error {
        Error::Unavailable(format!(
            "cannot download the model `{}` from {}: {cause}",
            self.name, self.hub.endpoint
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

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

/// Scheme, host and port.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
    Some(format!("{scheme}://{}", uri.authority()?))
}
