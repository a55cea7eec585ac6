//! Reads the function calls in a response, in the forms that chat templates teach.

use regex::Regex;
use serde_json::{Deserializer, Map, Value, json};
use std::sync::LazyLock;

/// What comes before a JSON list of calls, for Mistral and for Granite.
const LIST_MARKS: [&str; 2] = ["[TOOL_CALLS]", "<|tool_call|>"];
const PYTHON_MARK: &str = "<|python_tag|>";
/// Every text that opens a call. Besides, Llama 3 writes a call as its whole turn.
pub(crate) const MARKS: [&str; 4] = ["<tool_call>", LIST_MARKS[0], LIST_MARKS[1], PYTHON_MARK];

static TOOL_CALL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)<tool_call>(.*?)(?:</tool_call>|$)"));
static FUNCTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)<function=([^>]*)>(.*?)</function>"));
static PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)<parameter=([^>]*)>\n?(.*?)\n?</parameter>"));

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Each call as `{"name", "arguments"}`, or as `{"error"}` if the model botched it. `tools` are the
/// declared schemas, bare or within `{"type": "function", "function": …}`.
pub fn read(response: &str, tools: &[Value]) -> Vec<Value> {
    // A call written inside the model's reasoning does not count.
    let text = response.rsplit("</think>").next().unwrap_or(response);
    written(text, tools).into_iter().map(|call| checked(call, tools)).collect()
}

/// Each call as `{"name", "arguments"}`, whatever those hold.
pub(crate) fn written(text: &str, tools: &[Value]) -> Vec<Value> {
    let tagged = Vec::from_iter(TOOL_CALL.captures_iter(text));
    if !tagged.is_empty() {
        let call =
            |body: &str| from_tags(body, tools).unwrap_or_else(|| from_json(leading_json(body)));
        return tagged.iter().map(|found| call(&found[1])).collect();
    }
    let calls = match LIST_MARKS.iter().find_map(|mark| text.split_once(mark)) {
        Some((_, list)) => match leading_json(list) {
            Value::Array(calls) => calls,
            other => vec![other],
        },
        // Other JSON is an answer.
        None => Vec::from_iter(
            Some(leading_json(text.trim_start().trim_start_matches(PYTHON_MARK)))
                .filter(|call| call["name"].is_string() && !arguments(call).is_null()),
        ),
    };
    calls.into_iter().map(from_json).collect()
}

/// Whether it names one of the `tools`, and has an object of arguments.
pub(crate) fn is_sound(call: &Value, tools: &[Value]) -> bool {
    call["arguments"].is_object()
        && call["name"].as_str().is_some_and(|it| schema(it, tools).is_some())
}

/// Null if the text does not begin with a value. An end token may follow it.
fn leading_json(text: &str) -> Value {
    Deserializer::from_str(text).into_iter().next().and_then(Result::ok).unwrap_or_default()
}

fn arguments(call: &Value) -> &Value {
    call.get("arguments").unwrap_or(&call["parameters"])
}

fn from_json(call: Value) -> Value {
    let arguments = match arguments(&call) {
        Value::Null => json!({}),
        Value::String(text) => leading_json(text),
        other => other.clone(),
    };
    json!({"name": call["name"], "arguments": arguments})
}

/// Qwen3-Coder's form, in which only the schema tells a number from a text.
fn from_tags(body: &str, tools: &[Value]) -> Option<Value> {
    let function = FUNCTION.captures(body)?;
    let declared = schema(&function[1], tools).unwrap_or(&Value::Null);
    let argument = |found: regex::Captures<'_>| {
        let is_text = declared["parameters"]["properties"][&found[1]]["type"] == "string";
        let parsed = serde_json::from_str(&found[2]).ok().filter(|_| !is_text);
        (found[1].to_owned(), parsed.unwrap_or_else(|| found[2].into()))
    };
    let arguments = Map::from_iter(PARAMETER.captures_iter(&function[2]).map(argument));
    Some(json!({"name": &function[1], "arguments": arguments}))
}

fn schema<'a>(name: &str, tools: &'a [Value]) -> Option<&'a Value> {
    tools.iter().map(|tool| tool.get("function").unwrap_or(tool)).find(|it| it["name"] == name)
}

fn checked(call: Value, tools: &[Value]) -> Value {
    let (Some(name), Some(arguments)) = (call["name"].as_str(), call["arguments"].as_object())
    else {
        return json!({"error": "a call must be a JSON object with a name and arguments"});
    };
    let Some(declared) = schema(name, tools) else {
        return json!({"error": format!("there is no tool `{name:.80}`")});
    };
    let required = declared["parameters"]["required"].as_array().into_iter().flatten();
    match required.filter_map(Value::as_str).find(|key| !arguments.contains_key(*key)) {
        Some(key) => json!({"error": format!("`{name}` needs the argument `{key}`")}),
        None => call,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(response: &str) -> Vec<Value> {
        let properties = json!({"a": {"type": "integer"}, "unit": {"type": "string"}});
        let parameters = json!({"properties": properties, "required": ["a"]});
        super::read(response, &[json!({"function": {"name": "add", "parameters": parameters}})])
    }

    #[test]
    fn every_form_gives_the_same_call() {
        let call = json!({"name": "add", "arguments": {"a": 1, "unit": "2"}});
        for response in [
            format!("Sure.\n<tool_call>\n{call}\n</tool_call><|im_end|>"),
            format!("<think><tool_call>x</tool_call></think><tool_call>{call}"),
            format!("[TOOL_CALLS] [{call}]</s>"),
            r#"<|python_tag|>{"name": "add", "parameters": {"a": 1, "unit": "2"}}<|eom_id|>"#
                .into(),
            r#"<tool_call>{"name": "add", "arguments": "{\"a\": 1, \"unit\": \"2\"}"}</tool_call>"#
                .into(),
            "<tool_call>\n<function=add>\n<parameter=a>\n1\n</parameter>\n<parameter=unit>\n2\n\
             </parameter>\n</function>\n</tool_call>"
                .into(),
        ] {
            assert_eq!(read(&response), std::slice::from_ref(&call), "{response}");
        }
    }

    #[test]
    fn a_botched_call_is_an_error_and_plain_text_is_no_call() {
        for body in ["{", "[1]", r#"{"name": "sub"}"#, r#"{"name": "add"}"#] {
            assert!(
                read(&format!("<tool_call>{body}</tool_call>"))[0]["error"].is_string(),
                "{body}"
            );
        }
        assert!(["", "4", r#"{"name": "Ada"}"#].iter().all(|text| read(text).is_empty()));
    }
}
