//! The settings that all HTTP clients share. The client itself is reqwest's.

pub use reqwest::{Client, ClientBuilder, Error, RequestBuilder, StatusCode, Url, blocking};

/// A client for `url`. It follows no redirect by itself, so that a token goes nowhere else.
pub fn client_for(url: &str) -> ClientBuilder {
    let builder = Client::builder()
        .user_agent(concat!("reroll/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none());
    // Plain HTTP has to work on a machine without certificates, such as a bare container.
    if url.starts_with("http:") { builder.tls_certs_only([]) } else { builder }
}

/// The innermost cause. The outer ones only repeat the address, which may hold a secret.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |it| it.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
