//! Keeps other web pages from reading, framing or driving this one.

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header, uri::Authority};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use std::{net::IpAddr, sync::Arc};

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub async fn guard(State(hosts): State<Arc<[String]>>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&hosts, &request) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn refusal(hosts: &[String], request: &Request) -> Option<Response> {
    let forbidden = |reason: &'static str| Some((StatusCode::FORBIDDEN, reason).into_response());
    let headers = request.headers();
    let host = text(headers, "host").unwrap_or_default();
    if !is_allowed(hosts, host) {
        return forbidden(
            "reroll view does not answer to this host name: start it with --allow-host NAME",
        );
    }
    if is_foreign(headers, host) && !follows_a_link(request) {
        return forbidden("reroll view does not answer requests from other sites");
    }
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let allow = [(header::ALLOW, "GET, HEAD")];
        let refusal = (StatusCode::METHOD_NOT_ALLOWED, allow, "reroll view is read-only");
        return Some(refusal.into_response());
    }
    None
}

/// DNS rebinding needs a name that its owner can point here, so addresses are safe.
fn is_allowed(hosts: &[String], host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host();
    let mut names = hosts.iter().map(String::as_str).chain(["localhost"]);
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || names.any(|allowed| allowed.eq_ignore_ascii_case(name))
}

/// Another port of this host is `same-site`, and foreign too.
fn is_foreign(headers: &HeaderMap, host: &str) -> bool {
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, named)| named == host);
    text(headers, "sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"))
        || text(headers, "origin").is_some_and(|origin| !is_own(origin))
}

/// A link from a chat or from Grafana may open the page, whose HTML says nothing about the run.
fn follows_a_link(request: &Request) -> bool {
    request.uri().path() == "/" && text(request.headers(), "sec-fetch-dest") == Some("document")
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
