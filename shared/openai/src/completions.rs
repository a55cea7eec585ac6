//! The bodies of `/chat/completions` and `/completions`, whole or in chunks.

use crate::Token;
use crate::choices::Choices;
use crate::request::Route;
use reroll_protocol::Finish;
use serde_json::{Map, Value, json};

/// How much of one choice a stream has sent.
#[derive(Clone, Default)]
pub struct Sent {
    has_begun: bool,
    pub has_finished: bool,
    tokens: usize,
    reasoning: usize,
    content: usize,
    /// The characters in the tokens so far, from which `text_offset` counts on.
    offset: usize,
}

pub fn whole(choices: &Choices) -> Value {
    let each = (0..choices.all.len()).map(|index| news(choices, index, &mut Sent::default()));
    let mut body = envelope(choices, each.collect());
    body["usage"] = choices.usage();
    body
}

pub fn envelope(choices: &Choices, parts: Vec<Value>) -> Value {
    let request = &choices.request;
    let (prefix, object) = match (request.route, request.streams) {
        (Route::Completions, _) => ("cmpl", "text_completion"),
        (_, true) => ("chatcmpl", "chat.completion.chunk"),
        (_, false) => ("chatcmpl", "chat.completion"),
    };
    let mut body = json!({
        "id": format!("{prefix}-{}", choices.all[0].begun.salt.short()),
        "object": object,
        "created": choices.created,
        "model": choices.model,
        "choices": parts,
    });
    // vLLM has a chat's prompt beside the choices, and a completion's within each.
    let chat_prompt = body["choices"].get_mut(0).and_then(Value::as_object_mut);
    let chat_prompt = chat_prompt.filter(|_| request.route == Route::Chat);
    if let Some(ids) = chat_prompt.and_then(|first| first.shift_remove("prompt_token_ids")) {
        body["prompt_token_ids"] = ids;
    }
    body
}

/// What a choice has that has not been `sent`.
pub fn news(choices: &Choices, index: usize, sent: &mut Sent) -> Value {
    let (request, choice, reply) = (&choices.request, &choices.all[index], choices.reply(index));
    let is_first = !std::mem::replace(&mut sent.has_begun, true);
    let tokens = &choice.tokens[std::mem::replace(&mut sent.tokens, choice.tokens.len())..];
    let unsent = |text: &str, sent: &mut usize| {
        text.get(std::mem::replace(sent, text.len())..).unwrap_or_default().to_owned()
    };
    let content = unsent(&reply.content, &mut sent.content);
    sent.has_finished = choice.finish.is_some();
    let finish = choice.finish.map(|finish| match finish {
        Finish::Length => "length",
        _ if reply.calls.is_empty() => "stop",
        _ => "tool_calls",
    });
    let mut part = json!({"index": index, "finish_reason": finish, "logprobs": null});

    if request.route == Route::Completions {
        let echo = if is_first { &choice.begun.echo[..] } else { &[] };
        part["text"] =
            (String::from_iter(echo.iter().map(|it| it.text.as_str())) + &content).into();
        if request.shows_log_probs {
            part["logprobs"] =
                columns(&Vec::from_iter(echo.iter().chain(tokens)), &mut sent.offset);
        }
    } else {
        let has_content = !content.is_empty() || reply.calls.is_empty();
        let mut message = json!({"content": has_content.then_some(content)});
        if is_first {
            message["role"] = "assistant".into();
        }
        let reasoning = unsent(&reply.reasoning, &mut sent.reasoning);
        // vLLM has gone from the first name to the second, and clients read either.
        for name in ["reasoning_content", "reasoning"].into_iter().filter(|_| !reasoning.is_empty())
        {
            message[name] = reasoning.as_str().into();
        }
        let call = |(at, call): (usize, &Value)| {
            let function =
                json!({"name": call["name"], "arguments": call["arguments"].to_string()});
            let mut call =
                json!({"id": choices.id(index, at), "type": "function", "function": function});
            if request.streams {
                call["index"] = at.into();
            }
            call
        };
        if !reply.calls.is_empty() {
            message["tool_calls"] = reply.calls.iter().enumerate().map(call).collect();
        }
        part[if request.streams { "delta" } else { "message" }] = message;
        if request.shows_log_probs {
            part["logprobs"] = json!({"content": Vec::from_iter(tokens.iter().map(entry))});
        }
    }
    if request.shows_ids {
        part["token_ids"] = tokens.iter().map(|token| token.id).collect();
        if is_first && (index == 0 || request.route == Route::Completions) {
            part["prompt_token_ids"] = json!(choice.begun.prompt_ids);
        }
    }
    part
}

/// JSON has no infinity, and OpenAI writes this in its place.
fn finite(log_prob: f32) -> f32 {
    log_prob.max(-9999.0)
}

fn entry(token: &Token) -> Value {
    let of = |text: &str, log_prob: Option<f32>| json!({"token": text, "logprob": log_prob.map(finite), "bytes": text.as_bytes()});
    let mut entry = of(&token.text, token.log_prob);
    entry["top_logprobs"] = token.alternatives.iter().map(|it| of(&it.0, Some(it.1))).collect();
    entry
}

fn columns(tokens: &[&Token], offset: &mut usize) -> Value {
    let likeliest = |token: &&Token| {
        let (own, mut by_text) = ((token.text.clone(), token.log_prob?), Map::new());
        // Tokens that are parts of characters all look alike, and the likeliest one stands.
        for (text, log_prob) in token.alternatives.iter().chain([&own]) {
            by_text.entry(text).or_insert(finite(*log_prob).into());
        }
        Some(by_text)
    };
    let start = |token: &&Token| std::mem::replace(offset, *offset + token.text.chars().count());
    json!({
        "tokens": Vec::from_iter(tokens.iter().map(|token| &token.text)),
        "token_logprobs": Vec::from_iter(tokens.iter().map(|token| token.log_prob.map(finite))),
        "top_logprobs": Vec::from_iter(tokens.iter().map(likeliest)),
        "text_offset": Vec::from_iter(tokens.iter().map(start)),
    })
}
