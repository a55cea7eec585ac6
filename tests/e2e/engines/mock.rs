//! A server with vLLM 0.35's or SGLang 1.0's routes and shapes, into which faults are injected.

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, extract::State, routing::get};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::runtime::Runtime;

/// The test model's ids for two letters and its end token.
pub const RESPONSE: [u32; 3] = [70, 71, 2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Status(u16),
    Empty,
    CutOff,
    NoChoices,
    Aborted,
    NoIds,
    Hang,
}

#[derive(Default)]
pub struct Inner {
    /// One for each of the next requests to generate.
    pub faults: VecDeque<Fault>,
    pub admin_key: Option<String>,
    pub is_paused: bool,
    pub is_stale: bool,
    pub is_unhealthy: bool,
    pub is_asleep: bool,
    pub sleeps: usize,
    /// The trainer's probe for what is loaded. None for the initial model.
    pub probe: Option<Value>,
    pub adapter: Option<(Value, Value)>,
    /// The folder that was loaded, with the body, for each request to generate.
    pub generated: Vec<(String, Value)>,
    pub folder: String,
    pub in_flight: usize,
    pub most_in_flight: usize,
}

type Shared = Arc<Mutex<Inner>>;

pub struct Mock {
    pub url: String,
    inner: Shared,
    runtime: Option<Runtime>,
}

impl Mock {
    pub fn start() -> Self {
        Self::at("http://127.0.0.1:0")
    }

    pub fn at(url: &str) -> Self {
        let (inner, runtime) = (Shared::default(), Runtime::new().unwrap());
        let listener =
            runtime.block_on(tokio::net::TcpListener::bind(&url["http://".len()..])).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let health = |State(inner): State<Shared>| async move {
            if inner.lock().unwrap().is_unhealthy {
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::OK
            }
        };
        let routes =
            Router::new().route("/health", get(health)).fallback(post).with_state(inner.clone());
        runtime.spawn(async { axum::serve(listener, routes).await });
        Self { url, inner, runtime: Some(runtime) }
    }

    pub fn state(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_timeout(Duration::from_secs(5));
    }
}

fn probe_in(folder: &Value) -> Option<Value> {
    let file = std::fs::read(Path::new(folder.as_str().unwrap()).join("probe.json")).ok()?;
    Some(serde_json::from_slice::<Value>(&file).unwrap()["log_probs"].take())
}

/// Counts a request until its connection closes.
struct InFlight(Shared, usize);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.lock().unwrap().in_flight -= self.1;
    }
}

async fn post(
    State(shared): State<Shared>,
    uri: Uri,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let key = shared.lock().unwrap().admin_key.clone();
    let is_admin = key.is_none_or(|key| {
        headers.get("authorization").is_some_and(|it| *it == format!("Bearer {key}"))
    });
    if uri.path() == "/update_weights_from_disk" && !is_admin {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let is_vllm = uri.path() == "/v1/completions";
    let is_probe = body.get("prompt_logprobs").or(body.get("logprob_start_len")).is_some();
    if is_probe || !(is_vllm || uri.path() == "/generate") {
        return control(&mut shared.lock().unwrap(), uri.path(), &body);
    }
    let count = body["n"]
        .as_u64()
        .map_or_else(|| body["input_ids"].as_array().unwrap().len(), |n| n as usize);
    let fault = {
        let mut inner = shared.lock().unwrap();
        assert!(!inner.is_asleep && !inner.is_paused);
        inner.in_flight += count;
        inner.most_in_flight = inner.most_in_flight.max(inner.in_flight);
        let folder = inner.folder.clone();
        inner.generated.push((folder, body.clone()));
        inner.faults.pop_front()
    };
    let _counted = InFlight(shared, count);
    tokio::time::sleep(Duration::from_millis(if fault == Some(Fault::Hang) {
        1 << 30
    } else {
        10
    }))
    .await;
    let count = if fault == Some(Fault::NoChoices) { 0 } else { count };
    let reason = if fault == Some(Fault::Aborted) { "abort" } else { "stop" };
    let has_ids = fault != Some(Fault::NoIds);
    let reply = if is_vllm {
        let choice = json!({
            "index": 0, "text": "unused", "finish_reason": reason, "stop_reason": null,
            "token_ids": has_ids.then_some(RESPONSE), "prompt_token_ids": body["prompt"],
            "logprobs": {"token_logprobs": [-1.0, -2.0, -3.0], "top_logprobs": vec![json!({"token_id:70": -1.0}); 3]},
        });
        json!({"object": "text_completion", "choices": vec![choice; count]})
    } else {
        let mut meta = json!({"finish_reason": {"type": reason, "matched": 2}});
        if has_ids {
            meta["output_token_logprobs"] =
                (0..3).map(|at| json!([-1.0 - at as f64, RESPONSE[at], null])).collect();
        }
        json!(vec![json!({"text": "unused", "meta_info": meta}); count])
    };
    match fault {
        Some(Fault::Status(code)) => {
            (StatusCode::from_u16(code).unwrap(), Json(json!({"error": {"message": "as planned"}})))
                .into_response()
        }
        Some(Fault::Empty) => Body::empty().into_response(),
        Some(Fault::CutOff) => reply.to_string()[..40].to_owned().into_response(),
        _ => Json(reply).into_response(),
    }
}

fn control(inner: &mut Inner, route: &str, body: &Value) -> Response {
    match route {
        "/collective_rpc" | "/update_weights_from_disk" if !inner.is_stale => {
            assert!(inner.is_paused || route != "/collective_rpc");
            let folder = body.get("model_path").unwrap_or(&body["kwargs"]["weights_path"]);
            (inner.probe, inner.folder) = (probe_in(folder), folder.as_str().unwrap().to_owned());
        }
        "/v1/load_lora_adapter" | "/load_lora_adapter" => {
            assert!(inner.adapter.is_none(), "the last one is unloaded first");
            inner.adapter =
                Some((body["lora_name"].clone(), probe_in(&body["lora_path"]).unwrap()));
        }
        "/v1/unload_lora_adapter" | "/unload_lora_adapter" => {
            let unloaded = inner.adapter.take_if(|(name, _)| *name == body["lora_name"]);
            return unloaded.map_or(StatusCode::NOT_FOUND, |_| StatusCode::OK).into_response();
        }
        "/sleep" | "/release_memory_occupation" => {
            (inner.is_asleep, inner.sleeps) = (true, inner.sleeps + 1)
        }
        "/pause" | "/resume" => inner.is_paused = route == "/pause",
        "/wake_up" | "/resume_memory_occupation" => inner.is_asleep = false,
        "/v1/completions" | "/generate" => return Json(probed(inner, body)).into_response(),
        _ => (),
    }
    Json(json!({"success": true})).into_response()
}

fn probed(inner: &Inner, body: &Value) -> Value {
    let ids = body.get("prompt").unwrap_or(&body["input_ids"]).as_array().unwrap();
    let name = body.get("model").unwrap_or(&body["lora_path"]);
    let adapted = inner.adapter.as_ref().filter(|(own, _)| own == name).map(|(_, probe)| probe);
    let known = adapted.or(inner.probe.as_ref());
    let log_prob =
        |at: usize| at.checked_sub(1).map(|at| known.map_or(json!(-9.0), |it| it[at].clone()));
    let tokens = ids.iter().enumerate();
    if body.get("prompt").is_none() {
        let tokens = Vec::from_iter(tokens.map(|(at, id)| json!([log_prob(at), id, null])));
        return json!({"meta_info": {"input_token_logprobs": tokens}});
    }
    let tokens = tokens
        .map(|(at, id)| log_prob(at).map(|it| json!({id.to_string(): {"logprob": it, "rank": 9}})));
    json!({"choices": [{"prompt_logprobs": Vec::from_iter(tokens), "logprobs": {"token_logprobs": [-0.5]}}]})
}
