//! Reads a request's body. Each field is used, or known to be harmless, or refused.

use crate::Wishes;
use reroll_protocol::{Call, Chat, Input, Message};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use std::ops::RangeInclusive;

const CHOICES_MAX: usize = 1024;
const ALTERNATIVES_MAX: usize = 20;
const STOPS_MAX: usize = 64;
const STOP_BYTES_MAX: usize = 1024;
/// OpenAI's default for `/completions`.
const COMPLETION_TOKENS: usize = 16;

/// They are about billing, storage or speed at OpenAI, and never change an answer.
const HARMLESS: [&str; 9] = [
    "model",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prediction",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Chat,
    Completions,
    Responses,
}

#[derive(Debug)]
pub struct Request {
    pub route: Route,
    /// One for each prompt.
    pub calls: Vec<Call>,
    pub count: usize,
    pub wishes: Wishes,
    /// The most tool calls that a reply may have.
    pub tool_calls_max: usize,
    pub streams: bool,
    pub streams_usage: bool,
    pub shows_log_probs: bool,
    pub shows_ids: bool,
}

/// What is wrong with a request, and in which field.
#[derive(Debug)]
pub struct Invalid {
    pub field: Option<String>,
    pub message: String,
}

pub fn invalid(field: &str, cause: impl std::fmt::Display) -> Invalid {
    Invalid { field: Some(format!("{field:.80}")), message: format!("`{field:.80}` {cause}") }
}

/// The fields that have not been read yet.
pub struct Fields(pub Map<String, Value>);

impl Fields {
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Invalid> {
        let read = self.0.shift_remove(name).map(serde_json::from_value).transpose();
        read.map_err(|error| invalid(name, format!("is malformed: {:.200}", error.to_string())))
    }

    fn flag(&mut self, name: &str) -> Result<bool, Invalid> {
        Ok(self.take(name)?.unwrap_or_default())
    }

    fn within<T>(&mut self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>, Invalid>
    where
        T: DeserializeOwned + PartialOrd + std::fmt::Display,
    {
        match self.take(name)? {
            Some(value) if !range.contains(&value) => {
                Err(invalid(name, format!("has to be from {} to {}", range.start(), range.end())))
            }
            value => Ok(value),
        }
    }

    /// Takes a field that is supported only with a value that asks for nothing.
    pub fn neutral(&mut self, name: &str, values: &[Value]) -> Result<(), Invalid> {
        let is_like = |a: &Value, b: &Value| a == b || a.is_number() && a.as_f64() == b.as_f64();
        match self.0.shift_remove(name) {
            Some(value) if !values.iter().any(|it| is_like(it, &value)) => {
                Err(invalid(name, format!("is not supported, except as {}", values[0])))
            }
            _ => Ok(()),
        }
    }
}

impl Request {
    pub fn read(route: Route, body: &[u8]) -> Result<Self, Invalid> {
        let mut fields = Fields(serde_json::from_slice(body).map_err(|error| Invalid {
            field: None,
            message: format!("the body is not a JSON object: {:.200}", error.to_string()),
        })?);
        fields.0.retain(|name, value| !value.is_null() && !HARMLESS.contains(&name.as_str()));
        if route == Route::Responses {
            crate::responses::as_chat(&mut fields)?;
        }
        let mut wishes = wishes(&mut fields)?;
        let is_chat = route != Route::Completions;
        let limit = usize::from(is_chat)..=u32::MAX as usize;
        let max_tokens = fields.within("max_tokens", limit.clone())?;
        let max_tokens = fields.within("max_completion_tokens", limit)?.or(max_tokens);
        let (inputs, max_tokens, tool_calls_max, shows_log_probs) = if is_chat {
            let shows_log_probs = fields.flag("logprobs")?;
            wishes.alternatives = fields.within("top_logprobs", 0..=ALTERNATIVES_MAX)?.unwrap_or(0);
            if wishes.alternatives > 0 && !shows_log_probs {
                return Err(invalid("top_logprobs", "needs `logprobs: true`"));
            }
            (vec![chat(&mut fields)?], max_tokens, tool_calls_max(&mut fields)?, shows_log_probs)
        } else {
            let alternatives = fields.within("logprobs", 0..=ALTERNATIVES_MAX)?;
            wishes.alternatives = alternatives.unwrap_or(0);
            wishes.echo = fields.flag("echo")?.then_some(alternatives.is_some());
            (
                prompts(&mut fields)?,
                max_tokens.or(Some(COMPLETION_TOKENS)),
                0,
                alternatives.is_some(),
            )
        };
        let count = fields.within("n", 1..=CHOICES_MAX)?.unwrap_or(1);
        if count * inputs.len() > CHOICES_MAX {
            return Err(invalid("prompt", format!("and `n` ask for over {CHOICES_MAX} choices")));
        }
        let stop = stops(&mut fields)?;
        let options: Value = fields.take("stream_options")?.unwrap_or_default();
        let call = |input| Call { input, max_tokens, stop: stop.clone() };
        let request = Self {
            route,
            calls: inputs.into_iter().map(call).collect(),
            count,
            wishes,
            tool_calls_max,
            streams: fields.flag("stream")?,
            streams_usage: options["include_usage"] == true,
            shows_log_probs,
            shows_ids: fields.flag("return_token_ids")?,
        };
        fields.neutral("best_of", &[json!(count)])?;
        fields.neutral("suffix", &[json!("")])?;
        fields.neutral("modalities", &[json!(["text"])])?;
        fields.neutral("response_format", &[json!({"type": "text"})])?;
        fields.neutral("skip_special_tokens", &[json!(false)])?;
        fields.0.keys().next().map_or(Ok(request), |name| Err(invalid(name, "is not supported")))
    }
}

fn wishes(fields: &mut Fields) -> Result<Wishes, Invalid> {
    let neutral = [
        ("presence_penalty", json!(0)),
        ("frequency_penalty", json!(0)),
        ("min_p", json!(0)),
        ("logit_bias", json!({})),
    ];
    let asked = neutral.map(|(name, value)| fields.neutral(name, &[value]).err().map(|_| name));
    let top_k: Option<i64> = fields.within("top_k", -1..=i32::MAX.into())?;
    Ok(Wishes {
        temperature: fields.within("temperature", 0.0..=2.0)?,
        // 0 keeps the likeliest token alone, as the least positive number does.
        top_p: fields.within("top_p", 0.0..=1.0_f64)?.map(|it| it.max(f64::MIN_POSITIVE)),
        top_k: top_k.filter(|k| *k > 0).map(|k| k as usize),
        repetition_penalty: fields.within("repetition_penalty", 0.01..=100.0)?,
        seed: fields.take::<i64>("seed")?.map(i64::cast_unsigned),
        unsupported: asked.into_iter().flatten().next(),
        ..Wishes::default()
    })
}

fn stops(fields: &mut Fields) -> Result<Vec<String>, Invalid> {
    if let Some(single @ Value::String(_)) = fields.0.get_mut("stop") {
        *single = json!([single]);
    }
    let mut stops: Vec<String> = fields.take("stop")?.unwrap_or_default();
    stops.retain(|stop| !stop.is_empty());
    if stops.len() > STOPS_MAX || stops.iter().any(|stop| stop.len() > STOP_BYTES_MAX) {
        return Err(invalid(
            "stop",
            format!("takes {STOPS_MAX} texts of up to {STOP_BYTES_MAX} bytes"),
        ));
    }
    Ok(stops)
}

fn chat(fields: &mut Fields) -> Result<Input, Invalid> {
    let messages: Vec<Value> =
        fields.take("messages")?.ok_or_else(|| invalid("messages", "is required"))?;
    let messages = messages.into_iter().map(|mut message| {
        // Clients send an empty reply back as null.
        if message["role"] == "assistant" && message["content"].is_null() {
            message["content"] = "".into();
        }
        message
    });
    let messages = Message::list(&messages.collect())
        .map_err(|cause| invalid("messages", format!("cannot be read: {cause}")))?;
    let tools: Vec<Value> = fields.take("tools")?.unwrap_or_default();
    if tools.iter().any(|it| it["type"] != "function" || !it["function"]["name"].is_string()) {
        return Err(invalid("tools", "takes only functions, each with a name"));
    }
    let mut variables: Map<_, _> = fields.take("chat_template_kwargs")?.unwrap_or_default();
    // Only a model's template knows what these mean for it, if anything.
    for name in ["reasoning_effort", "verbosity"] {
        variables.extend(fields.take::<String>(name)?.map(|value| (name.into(), value.into())));
    }
    let chat = Chat { messages, tools, variables };
    let continues = fields.flag("continue_final_message")?;
    fields.neutral("add_generation_prompt", &[json!(!continues)])?;
    if continues && !chat.messages.last().is_some_and(Message::is_assistants) {
        return Err(invalid("continue_final_message", "needs a last message of the assistant's"));
    }
    Ok(if continues { Input::Unfinished(chat) } else { Input::Chat(chat) })
}

fn tool_calls_max(fields: &mut Fields) -> Result<usize, Invalid> {
    let may_call = fields.0.get("tool_choice").is_none_or(|choice| choice != "none");
    // To force a call would take constrained decoding.
    fields.neutral("tool_choice", &[json!("auto"), json!("none")])?;
    let most = if fields.take("parallel_tool_calls")? == Some(false) { 1 } else { usize::MAX };
    Ok(if may_call { most } else { 0 })
}

fn prompts(fields: &mut Fields) -> Result<Vec<Input>, Invalid> {
    let prompts = match fields.take("prompt")?.unwrap_or_default() {
        Value::Array(several) if several.first().is_some_and(|it| !it.is_number()) => several,
        single => vec![single],
    };
    let read = |prompt| match prompt {
        Value::String(text) => Ok(Input::Text(text)),
        ids => serde_json::from_value(ids).map(Input::Ids),
    };
    let inputs = prompts.into_iter().map(read).collect::<Result<_, _>>();
    inputs
        .map_err(|_| invalid("prompt", "has to be a text, a list of token ids, or a list of those"))
}
