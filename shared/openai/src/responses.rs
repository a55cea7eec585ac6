//! `/responses`, which the OpenAI Agents SDK calls unless it is told otherwise. It is another
//! wording of a chat. Nothing is stored, so each request has to bring the whole conversation.

use crate::choices::Choices;
use crate::request::{Fields, Invalid, invalid};
use reroll_protocol::Finish;
use serde_json::{Value, json};

/// Rewrites the fields as those of `/chat/completions`.
pub fn as_chat(fields: &mut Fields) -> Result<(), Invalid> {
    let system = fields.take::<String>("instructions")?;
    let mut messages = Vec::from_iter(system.map(|it| json!({"role": "system", "content": it})));
    match fields.take("input")?.unwrap_or_default() {
        Value::String(text) => messages.push(json!({"role": "user", "content": text})),
        Value::Array(items) => items.iter().try_for_each(|item| add(&mut messages, item))?,
        _ => return Err(invalid("input", "has to be a text or a list of items")),
    }
    let wrapped = |mut tool: serde_json::Map<String, Value>| json!({"type": tool.shift_remove("type"), "function": tool});
    let tools = fields.take::<Vec<_>>("tools")?.into_iter().flatten().map(wrapped).collect();
    let mut taken = |name| fields.take::<Value>(name).map(Option::unwrap_or_default);
    let (reasoning, text) = (taken("reasoning")?, taken("text")?);
    let renamed = [
        ("messages", messages.into()),
        ("tools", tools),
        ("max_tokens", taken("max_output_tokens")?),
        ("reasoning_effort", reasoning["effort"].clone()),
        ("verbosity", text["verbosity"].clone()),
        ("response_format", text["format"].clone()),
    ];
    fields.neutral("include", &[json!([]), json!(["reasoning.encrypted_content"])])?;
    fields.neutral("truncation", &[json!("disabled")])?;
    fields.neutral("background", &[json!(false)])?;
    fields.neutral("n", &[json!(1)])?;
    let given = renamed.into_iter().filter(|(_, value)| !value.is_null());
    fields.0.extend(given.map(|(name, value)| (name.to_owned(), value)));
    Ok(())
}

/// One reply's reasoning, text and calls are items of their own, and become one message again.
fn add(messages: &mut Vec<Value>, item: &Value) -> Result<(), Invalid> {
    let text = |content: &Value| match content {
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        other => other.as_str().map(str::to_owned),
    };
    let text = |content| text(content).ok_or_else(|| invalid("input", "can hold only text"));
    let (name, value) = match item["type"].as_str().unwrap_or("message") {
        "message" if item["role"] == "assistant" => ("content", text(&item["content"])?.into()),
        "reasoning" => ("reasoning_content", text(&item["content"]).ok().into()),
        "function_call" => {
            let function = json!({"name": item["name"], "arguments": item["arguments"]});
            ("tool_calls", json!({"id": item["call_id"], "type": "function", "function": function}))
        }
        "message" => {
            messages.push(json!({"role": item["role"], "content": text(&item["content"])?}));
            return Ok(());
        }
        "function_call_output" => {
            let content = text(&item["output"])?;
            messages
                .push(json!({"role": "tool", "tool_call_id": item["call_id"], "content": content}));
            return Ok(());
        }
        other => return Err(invalid("input", format!("has an item of the type `{other:.80}`"))),
    };
    let has_room = |last: &mut Value| {
        last["role"] == "assistant" && (name == "tool_calls" || last[name].is_null())
    };
    let mut message =
        messages.pop_if(has_room).unwrap_or_else(|| json!({"role": "assistant", "tool_calls": []}));
    match &mut message[name] {
        Value::Array(calls) => calls.push(value),
        slot => *slot = value,
    }
    messages.push(message);
    Ok(())
}

pub fn whole(choices: &Choices) -> Value {
    let (reply, name) = (choices.reply(0), choices.all[0].begun.salt.short());
    let mut output = Vec::new();
    if !reply.reasoning.is_empty() {
        let content = json!([{"type": "reasoning_text", "text": reply.reasoning}]);
        output.push(json!({"type": "reasoning", "id": format!("rs_{name}"), "summary": [], "content": content}));
    }
    if !reply.content.is_empty() || reply.calls.is_empty() {
        output.push(json!({
            "type": "message",
            "id": format!("msg_{name}"),
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": reply.content, "annotations": []}],
        }));
    }
    output.extend(reply.calls.iter().enumerate().map(|(at, call)| {
        json!({
            "type": "function_call",
            "id": format!("fc_{}", choices.id(0, at)),
            "call_id": choices.id(0, at),
            "name": call["name"],
            "arguments": call["arguments"].to_string(),
            "status": "completed",
        })
    }));
    let (is_cut_off, (prompt, sampled)) =
        (choices.all[0].finish == Some(Finish::Length), choices.token_counts());
    json!({
        "id": format!("resp_{name}"),
        "object": "response",
        "created_at": choices.created,
        "model": choices.model,
        "status": if is_cut_off { "incomplete" } else { "completed" },
        "incomplete_details": is_cut_off.then(|| json!({"reason": "max_output_tokens"})),
        "error": null,
        "output": output,
        "parallel_tool_calls": choices.request.tool_calls_max > 1,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": sampled,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": prompt + sampled,
        },
    })
}

/// A finished response as the events of a stream, with each text in one piece.
pub fn events(response: &Value) -> Vec<Value> {
    let mut begun = response.clone();
    (begun["status"], begun["output"], begun["usage"]) =
        ("in_progress".into(), json!([]), Value::Null);
    let mut events = vec![json!({"type": "response.created", "response": begun})];
    for (at, item) in response["output"].as_array().into_iter().flatten().enumerate() {
        let mut add = |kind: &str, mut fields: Value| {
            (fields["type"], fields["output_index"]) =
                (format!("response.{kind}").into(), at.into());
            (fields["item_id"], fields["content_index"]) = (item["id"].clone(), 0.into());
            events.push(fields);
        };
        let (mut empty, part) = (item.clone(), &item["content"][0]);
        if item["type"] == "message" {
            empty["content"] = json!([]);
            add("output_item.added", json!({"item": empty}));
            add(
                "content_part.added",
                json!({"part": {"type": "output_text", "text": "", "annotations": []}}),
            );
            add("output_text.delta", json!({"delta": part["text"], "logprobs": []}));
            add("output_text.done", json!({"text": part["text"], "logprobs": []}));
            add("content_part.done", json!({"part": part}));
        } else if item["type"] == "function_call" {
            empty["arguments"] = "".into();
            add("output_item.added", json!({"item": empty}));
            add("function_call_arguments.delta", json!({"delta": item["arguments"]}));
            add(
                "function_call_arguments.done",
                json!({"name": item["name"], "arguments": item["arguments"]}),
            );
        } else {
            add("output_item.added", json!({"item": item}));
        }
        add("output_item.done", json!({"item": item}));
    }
    let status = response["status"].as_str().unwrap_or_default();
    events.push(json!({"type": format!("response.{status}"), "response": response}));
    events.iter_mut().zip(0..).for_each(|(event, number)| event["sequence_number"] = number.into());
    events
}
