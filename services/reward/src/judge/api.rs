//! A judge behind an OpenAI-compatible chat completions API.

use super::{Answer, Read};
use crate::Grading;
use crate::http::{Endpoint, RequestError};
use crate::text::pattern;
use regex::Regex;
use reroll_protocol::{ChatReply, Failure};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{borrow::Cow, sync::LazyLock, time::Duration};

const ROUTE: &str = "/chat/completions";

/// How servers word a refusal for length or for content. Their statuses and codes differ.
static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
    let length = "context.(length|size|window)|too many tokens|max(imum)?.model.len\
                  |(input|prompt).{0,40}(tokens|length)\
                  |(context|input|prompt|request|message|string)s?( is| are|:)? too (long|large)";
    pattern(&format!("(?i){length}|content.(filter|policy|management)"))
});

/// The control tokens of the common model families, after their first character.
static CONTROL_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let angled = r"[|｜][^\s<>]{1,64}[|｜]>|(?:start|end)_of_turn>|/?s>|[be]os>";
    pattern(&format!(r"(<)({angled})|(\[)(/?INST\])"))
});

/// How OpenAI's reasoning models, and their resellers, refuse a field that older ones take.
static UNSUPPORTED: LazyLock<Regex> =
    LazyLock::new(|| pattern("(?i)unsupported|not support|deprecated"));

pub struct Api {
    endpoint: Endpoint,
    /// What the server has turned out not to take.
    refuses_temperature: AtomicBool,
    refuses_max_tokens: AtomicBool,
}

impl Api {
    pub fn open(grading: &Grading<'_>) -> Result<Self, Failure> {
        let settings = grading.settings;
        let key = settings.judge_key_variable().map(|name| {
            let key = grading.variables().get(name);
            let key = key.map_err(|cause| grading.invalid("judge_api_key", cause))?;
            Ok::<_, Failure>(key.trim().to_owned())
        });
        let url = completions_url(settings.judge_api_url.as_deref().unwrap_or_default());
        let timeout = Duration::from_secs_f64(settings.request_timeout);
        let (refuses_temperature, refuses_max_tokens) = Default::default();
        Ok(Self {
            endpoint: Endpoint::new(&url, key.transpose()?, timeout),
            refuses_temperature,
            refuses_max_tokens,
        })
    }

    pub fn check_reachable(&self, grading: &Grading<'_>) -> Result<(), Failure> {
        self.endpoint.check_reachable().map_err(|cause| grading.invalid("judge_api_url", cause))
    }

    pub fn ask(&self, group: &Grading<'_>, request: &str, read: Read<'_>) -> Answer {
        let mut body = json!({
            "model": group.settings.judge_model_name,
            "messages": [{"role": "user", "content": without_control_tokens(request)}],
        });
        if !self.refuses_temperature.load(Relaxed) {
            body["temperature"] = 0.into();
        }
        if let Some(tokens) = group.settings.judge_model.generating_args.max_new_tokens {
            let is_refused = self.refuses_max_tokens.load(Relaxed);
            body[if is_refused { "max_completion_tokens" } else { "max_tokens" }] = tokens.into();
        }
        match self.endpoint.try_post(group.job, &body, |completion| read(&chat_reply(&completion)?))
        {
            Ok(verdict) => Answer::Given(Ok(verdict)),
            Err(failure) if self.learns_from(&failure, &body) => self.ask(group, request, read),
            Err(failure) if is_refusal(&failure) => Answer::Refused(failure.cause),
            Err(failure) => Answer::Given(Err(failure.cause)),
        }
    }

    /// Whether the server has refused a field of `body` that later requests can do without.
    fn learns_from(&self, failure: &RequestError, body: &Value) -> bool {
        let fields =
            [("temperature", &self.refuses_temperature), ("max_tokens", &self.refuses_max_tokens)];
        let named = fields
            .into_iter()
            .find(|(name, _)| body.get(name).is_some() && failure.cause.contains(name));
        let is_unsupported = failure.status == Some(400) && UNSUPPORTED.is_match(&failure.cause);
        named
            .filter(|_| is_unsupported)
            .inspect(|(_, refuses)| refuses.store(true, Relaxed))
            .is_some()
    }
}

fn completions_url(address: &str) -> String {
    let (base, query) = address.split_at(address.find('?').unwrap_or(address.len()));
    format!("{}{ROUTE}{query}", base.trim_end_matches('/').trim_end_matches(ROUTE))
}

/// Servers such as llama.cpp's and vLLM turn the spelling of a control token into the token, with
/// which a response could end the user's turn and write the judge's. A zero-width space prevents it.
fn without_control_tokens(text: &str) -> Cow<'_, str> {
    CONTROL_TOKEN.replace_all(text, "${1}${3}\u{200b}${2}${4}")
}

fn chat_reply(completion: &Value) -> Result<ChatReply, String> {
    let choice = &completion["choices"][0];
    let text = match &choice["message"]["content"] {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        // A reasoning model that ran out of tokens, for one.
        Value::Null if choice["message"].is_object() => String::new(),
        _ => {
            let shown = completion.to_string();
            return Err(format!("the server's reply is not a chat completion: `{shown:.200}`"));
        }
    };
    let is_cut_off = choice["finish_reason"] == "length";
    Ok(ChatReply { text, starts_in_reasoning: false, is_cut_off })
}

fn is_refusal(failure: &RequestError) -> bool {
    match failure.status {
        Some(413) => true,
        Some(400 | 422 | 500) => REFUSAL.is_match(&failure.cause),
        _ => false,
    }
}
