//! The page's files, which are part of the binary.

use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};

macro_rules! embedded {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../assets/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embedded![
    "index.html",
    "icon.svg",
    "css/base.css",
    "css/charts.css",
    "css/rollouts.css",
    "css/events.css",
    "css/unsolved.css",
    "js/api.js",
    "js/chart.js",
    "js/dom.js",
    "js/format.js",
    "js/group.js",
    "js/group-list.js",
    "js/header.js",
    "js/highlight.js",
    "js/main.js",
    "js/metric-card.js",
    "js/metrics.js",
    "js/plot.js",
    "js/rollout-controls.js",
    "js/route.js",
    "js/views/curves.js",
    "js/views/events.js",
    "js/views/rollouts.js",
    "js/views/time.js",
    "js/views/unsolved.js",
];

pub async fn serve(uri: Uri) -> Response {
    let wanted = match uri.path() {
        "/" => "index.html",
        path => path.strip_prefix('/').unwrap_or(path),
    };
    let Some((name, content)) = FILES.iter().find(|(name, _)| *name == wanted) else {
        return (StatusCode::NOT_FOUND, "there is no such page").into_response();
    };
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, content_type)], *content).into_response()
}
