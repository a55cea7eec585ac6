//! The routes, who may use them, and OpenAI's bodies for errors.

use crate::choices::Choices;
use crate::completions::{self, Sent};
use crate::request::{Invalid, Request, Route};
use crate::{Order, responses};
use axum::body::{Body, to_bytes};
use axum::http::{self, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use axum::{Json, Router, extract};
use futures::{Stream, StreamExt, stream};
use reroll_protocol::Refusal;
use serde_json::{Value, json};
use std::{convert::Infallible, io, sync::Arc};
use tokio::net::TcpListener;

const BODY_MIB_MAX: usize = 16;

/// Takes a client's orders.
pub type Desk = Arc<dyn Fn(Order) + Send + Sync>;

pub trait Reception: Send + Sync + 'static {
    /// The desk for a client that has put `place` before `/v1` in its address, if this is its key.
    fn admit(&self, place: &str, key: &str) -> Option<Desk>;

    /// The name in replies. Requests may use any.
    fn model(&self) -> String;
}

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, reception: Arc<dyn Reception>) -> io::Result<()> {
    let answer =
        async move |request| answer(&*reception, request).await.unwrap_or_else(Error::reply);
    // A stream's chunks are small, and should not wait for each other.
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    axum::serve(listener, Router::new().fallback(answer)).await
}

struct Error {
    status: StatusCode,
    code: Option<&'static str>,
    field: Option<String>,
    message: String,
}

impl Error {
    fn new(status: StatusCode, code: Option<&'static str>, message: impl ToString) -> Self {
        Self { status, code, field: None, message: message.to_string() }
    }

    fn body(&self) -> Value {
        let kind =
            if self.status.is_server_error() { "server_error" } else { "invalid_request_error" };
        json!({"error": {"message": self.message, "type": kind, "param": self.field, "code": self.code}})
    }

    fn reply(self) -> Response {
        (self.status, Json(self.body())).into_response()
    }
}

impl From<Invalid> for Error {
    fn from(Invalid { field, message }: Invalid) -> Self {
        Self { field, ..Self::new(StatusCode::BAD_REQUEST, None, message) }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let (status, code) = match refusal {
            Refusal::Invalid(_) => (StatusCode::BAD_REQUEST, None),
            Refusal::TooLong { .. } => (StatusCode::BAD_REQUEST, Some("context_length_exceeded")),
            Refusal::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, None),
        };
        Self::new(status, code, refusal)
    }
}

async fn answer(reception: &dyn Reception, request: extract::Request) -> Result<Response, Error> {
    let (http::request::Parts { method, uri, headers, .. }, body) = request.into_parts();
    // Any page in the user's browser could otherwise use a server on loopback that has no key.
    if headers.contains_key(header::ORIGIN) {
        return Err(Error::new(StatusCode::FORBIDDEN, None, "web pages may not call this server"));
    }
    let unknown = || {
        let message = format!("there is no route {method} {:.200}", uri.path());
        Error::new(StatusCode::NOT_FOUND, Some("unknown_url"), message)
    };
    let (place, path) = uri.path().split_once("/v1/").ok_or_else(unknown)?;
    let key = headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
    let desk = reception.admit(place, key.map_or("", |(_, key)| key)).ok_or_else(|| {
        let message = "the key is not, or no longer, valid for this address";
        Error::new(StatusCode::UNAUTHORIZED, Some("invalid_api_key"), message)
    })?;
    let model =
        json!({"id": reception.model(), "object": "model", "created": 0, "owned_by": "reroll"});
    let route = match (&method, path.trim_matches('/')) {
        (&Method::POST, "chat/completions") => Route::Chat,
        (&Method::POST, "completions") => Route::Completions,
        (&Method::POST, "responses") => Route::Responses,
        (&Method::GET, "models") => {
            return Ok(Json(json!({"object": "list", "data": [model]})).into_response());
        }
        (&Method::GET, path) if path.starts_with("models/") => {
            return Ok(Json(model).into_response());
        }
        _ => return Err(unknown()),
    };
    let body = to_bytes(body, BODY_MIB_MAX << 20).await.map_err(|_| {
        let message = format!("the body is past the limit of {BODY_MIB_MAX} MiB");
        Error::new(StatusCode::PAYLOAD_TOO_LARGE, None, message)
    })?;

    let mut choices = Choices::order(Request::read(route, &body)?, reception.model(), desk).await?;
    if choices.request.streams && route != Route::Responses {
        let lines = chunks(choices).map(|chunk| format!("data: {chunk}\n\n"));
        return Ok(event_stream(lines.chain(stream::iter(["data: [DONE]\n\n".to_owned()]))));
    }
    while !choices.is_finished() {
        choices.advance().await?;
    }
    Ok(match (route, choices.request.streams) {
        (Route::Responses, true) => {
            let line = |it: Value| {
                format!("event: {}\ndata: {it}\n\n", it["type"].as_str().unwrap_or_default())
            };
            event_stream(stream::iter(responses::events(&responses::whole(&choices))).map(line))
        }
        (Route::Responses, false) => Json(responses::whole(&choices)).into_response(),
        _ => Json(completions::whole(&choices)).into_response(),
    })
}

fn event_stream(events: impl Stream<Item = String> + Send + 'static) -> Response {
    let headers =
        [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
    (headers, Body::from_stream(events.map(Ok::<_, Infallible>))).into_response()
}

/// A chunk for what each choice has so far, one for each update, and at last the usage.
fn chunks(choices: Choices) -> impl Stream<Item = Value> {
    let (sent, unopened) = (vec![Sent::default(); choices.all.len()], 0..choices.all.len());
    stream::unfold(Some((choices, sent, unopened)), async |state| {
        let (mut choices, mut sent, mut unopened) = state?;
        if sent.iter().all(|it| it.has_finished) {
            let mut last = completions::envelope(&choices, Vec::new());
            last["usage"] = choices.usage();
            return choices.request.streams_usage.then_some((last, None));
        }
        let index = match unopened.next() {
            Some(index) => index,
            None => match choices.advance().await {
                Ok(index) => index,
                Err(refusal) => return Some((Error::from(refusal).body(), None)),
            },
        };
        let news = completions::news(&choices, index, &mut sent[index]);
        Some((completions::envelope(&choices, vec![news]), Some((choices, sent, unopened))))
    })
}
