//! Chats, read from the forms that data sets have them in into the one that chat templates take.

use crate::{Columns, filled_column};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// Each message costs a rendering of the whole chat, to find where the template puts it.
const MESSAGES_MAX: usize = 2000;
const ROLES: [&str; 6] = ["system", "developer", "user", "assistant", "tool", "ipython"];
/// ShareGPT's names for the roles, and OpenAI's earlier one.
const OTHER_ROLE_NAMES: [(&str, &[&str]); 3] = [
    ("user", &["human"]),
    ("assistant", &["gpt", "chatgpt", "bard", "bing", "bot", "model", "function_call"]),
    ("tool", &["observation", "function", "function_response"]),
];
/// Fields by which OpenAI's files and other trainers keep a message out of the loss.
const WEIGHT_FIELDS: [&str; 5] = ["weight", "train", "training", "loss", "step_loss_mask"];
/// In the order in which transformers prefers them.
const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];
const MEDIA_COLUMNS: [&str; 6] = ["image", "images", "video", "videos", "audio", "audios"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chat {
    pub messages: Vec<Message>,
    /// JSON schemas of the functions that the assistant may call.
    pub tools: Vec<Value>,
    /// Variables for the template, such as `enable_thinking`.
    pub variables: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// What the template sees: `role`, `content`, and whatever else the message had.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
    /// Whether it carries a loss. Only the assistant's can.
    #[serde(skip)]
    pub is_taught: bool,
}

/// What a row puts to the model.
#[derive(Clone, Debug, PartialEq)]
pub enum Asked {
    Chat(Chat),
    /// It gets no template.
    Text(String),
}

impl Chat {
    /// The messages, with what their row says about them in other columns.
    pub fn of_row(messages: Vec<Message>, columns: &Columns) -> Result<Self, String> {
        let filled = |name: &&'static str| {
            Some((*name, filled_column(columns, name).filter(|it| **it != json!([]))?))
        };
        check_text_only(columns)?;
        let mut chat = Self { messages, ..Self::default() };
        if let Some((name, tools)) = ["tools", "functions", "input.tools"].iter().find_map(filled) {
            let tools = objects(tools).map_err(|cause| format!("column `{name}` {cause}"))?;
            let in_form =
                |tool| if name == "functions" { as_function(tool) } else { Value::Object(tool) };
            chat.tools = tools.into_iter().map(in_form).collect();
        }
        if let Some((name, variables)) = filled(&"chat_template_kwargs") {
            let Value::Object(variables) = decoded(variables) else {
                return Err(format!("column `{name}` has to be an object"));
            };
            chat.variables = variables.into_iter().filter(|(_, value)| !value.is_null()).collect();
        }
        // verl's files have this one as a column of its own.
        if let Some((name, is_on @ Value::Bool(_))) = filled(&"enable_thinking") {
            chat.variables.entry(name).or_insert(is_on.clone());
        }
        Ok(chat)
    }

    /// With the model's `response` at its end. That continues a last message of the assistant's.
    pub fn answered(mut self, response: &str) -> Self {
        let start = self.messages.pop_if(|last| last.is_assistants()).map(|it| it.text());
        self.messages.push(Message::new("assistant", start.unwrap_or_default() + response));
        self
    }
}

impl Message {
    pub fn new(role: &str, content: impl Into<Value>) -> Self {
        let fields = [("role".into(), role.into()), ("content".into(), content.into())];
        Self { fields: Map::from_iter(fields), is_taught: role == "assistant" }
    }

    /// A list of messages or a single one, or JSON text of either.
    pub fn list(chat: &Value) -> Result<Vec<Self>, String> {
        let chat = match chat {
            Value::String(text) => serde_json::from_str(text).map_err(|error| {
                let advice = match text.starts_with("[{'") {
                    true => "this is how Python prints a list, so write it with json.dumps",
                    false => "name a column of plain text in data_args.question",
                };
                format!("the string is not a list of messages in JSON ({error}); {advice}")
            })?,
            other => other.clone(),
        };
        let list = match chat {
            Value::Array(list) if list.len() > MESSAGES_MAX => {
                return Err(format!("it has more than the limit of {MESSAGES_MAX} messages"));
            }
            Value::Array(list) if !list.is_empty() => list,
            Value::Object(_) => vec![chat],
            _ => return Err("it has to be a list of one or more messages".to_owned()),
        };
        let read = |(message, number): (Value, usize)| {
            Self::read(message).map_err(|cause| format!("message {number} {cause}"))
        };
        list.into_iter().zip(1..).map(read).collect()
    }

    fn read(message: Value) -> Result<Self, String> {
        let mut fields = if let Value::Object(fields) = message { fields } else { Map::new() };
        // A table gives every message the fields of all, and templates ask whether a field is there.
        fields.retain(|name, value| name == "content" || !(value.is_null() || *value == json!([])));
        for (of_sharegpt, name) in [("from", "role"), ("value", "content")] {
            if let Some(value) = fields.shift_remove(of_sharegpt) {
                fields.entry(name).or_insert(value);
            }
        }
        let written = fields.get("role").cloned().unwrap_or_default();
        let role = role_named(written.as_str().unwrap_or_default()).ok_or_else(|| {
            format!("needs a `role` among {}, not {:.80}", ROLES.join(", "), written.to_string())
        })?;
        fields["role"] = role.into();

        let in_content =
            (written == "function_call").then(|| fields.insert("content".into(), "".into()));
        let calls = in_content.flatten().or_else(|| fields.shift_remove("function_call"));
        if let Some(calls) = calls.or_else(|| fields.get("tool_calls").cloned()) {
            fields.insert("tool_calls".into(), tool_calls(&calls)?.into());
        }
        if let Some(reasoning) = REASONING_FIELDS.iter().find_map(|name| fields.get(*name).cloned())
        {
            fields.entry("thinking").or_insert(reasoning.clone());
            fields.insert("reasoning_content".into(), reasoning);
        }
        let is_taught = is_taught(&mut fields, role)?;
        let message = Self { fields, is_taught };
        message.check_content().map(|()| message)
    }

    fn check_content(&self) -> Result<(), String> {
        match self.content() {
            Value::String(_) => Ok(()),
            Value::Null if !self.calls().is_empty() || self.reasoning().is_some() => Ok(()),
            Value::Array(parts) => match parts.iter().find(|it| !it["text"].is_string()) {
                Some(other) => Err(format!(
                    "has a part of type {:.80} in its `content`, and only text can be trained on",
                    other["type"].to_string()
                )),
                None => Ok(()),
            },
            _ => Err("needs a string as its `content`, or a list of text parts".to_owned()),
        }
    }

    pub fn role(&self) -> &str {
        self.fields.get("role").and_then(Value::as_str).unwrap_or_default()
    }

    pub fn is_assistants(&self) -> bool {
        self.role() == "assistant"
    }

    pub fn content(&self) -> &Value {
        self.fields.get("content").unwrap_or(&Value::Null)
    }

    /// The content, with its parts joined.
    pub fn text(&self) -> String {
        match self.content() {
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            other => other.as_str().unwrap_or_default().to_owned(),
        }
    }

    /// Each has `function.name` and `function.arguments`.
    pub fn calls(&self) -> &[Value] {
        self.fields.get("tool_calls").and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    pub fn reasoning(&self) -> Option<&str> {
        self.fields.get(REASONING_FIELDS[0])?.as_str().filter(|text| !text.trim().is_empty())
    }

    /// Gives every field that holds the reasoning this text.
    pub fn set_reasoning(&mut self, text: &str) {
        let held =
            self.fields.iter_mut().filter(|(name, _)| REASONING_FIELDS.contains(&name.as_str()));
        held.for_each(|(_, value)| *value = text.into());
    }

    pub fn is_empty(&self) -> bool {
        self.text().trim().is_empty() && self.calls().is_empty() && self.reasoning().is_none()
    }
}

/// Refuses a row with images, video or sound.
pub fn check_text_only(columns: &Columns) -> Result<(), String> {
    let is_filled = |name: &&str| filled_column(columns, name).is_some_and(|it| *it != json!([]));
    let found = MEDIA_COLUMNS.into_iter().find(is_filled);
    found.map_or(Ok(()), |name| Err(format!("column `{name}`: only text can be trained on")))
}

fn role_named(name: &str) -> Option<&'static str> {
    let name = &*name.trim().to_lowercase();
    let renamed =
        || OTHER_ROLE_NAMES.iter().find(|(_, names)| names.contains(&name)).map(|it| it.0);
    ROLES.into_iter().find(|role| *role == name).or_else(renamed)
}

/// Takes the message's weight out of its `fields`.
fn is_taught(fields: &mut Map<String, Value>, role: &str) -> Result<bool, String> {
    let mut is_taught = role == "assistant";
    for name in WEIGHT_FIELDS {
        let Some(weight) = fields.shift_remove(name) else { continue };
        match weight.as_f64().or(weight.as_bool().map(f64::from)) {
            Some(0.0) => is_taught = false,
            // Some data sets give every message the weight 1, whoever wrote it.
            Some(1.0) if role == "assistant" || name == "weight" => {}
            Some(1.0) => {
                return Err(format!(
                    "has `{name}` set, but only the assistant's messages are trained on"
                ));
            }
            _ => {
                return Err(format!(
                    "has the `{name}` {:.80}, which has to be 0 or 1",
                    weight.to_string()
                ));
            }
        }
    }
    Ok(is_taught)
}

fn tool_calls(calls: &Value) -> Result<Vec<Value>, String> {
    let calls = objects(calls).map_err(|cause| format!("has `tool_calls`, which {cause}"))?;
    let in_form = |call: Map<String, Value>| {
        let mut call =
            if call.contains_key("function") { Value::Object(call) } else { as_function(call) };
        let function = call["function"]
            .as_object_mut()
            .filter(|it| it.get("name").is_some_and(Value::is_string));
        let arguments = function
            .ok_or("has a tool call without a `name`")?
            .entry("arguments")
            .or_insert(Value::Null);
        if arguments.is_null() || *arguments == "" {
            *arguments = json!({});
        }
        Ok(call)
    };
    calls.into_iter().map(in_form).collect()
}

/// OpenAI's wrapper around a function or a call of one.
fn as_function(mut function: Map<String, Value>) -> Value {
    let id = function.shift_remove("id");
    let mut wrapped = json!({"type": "function", "function": function});
    id.into_iter().for_each(|id| wrapped["id"] = id);
    wrapped
}

/// One object or a list of them. Tables often hold the list, or each item, as JSON text.
fn objects(value: &Value) -> Result<Vec<Map<String, Value>>, &'static str> {
    let items = match decoded(value) {
        Value::Array(items) => items.iter().map(decoded).collect(),
        single => vec![single],
    };
    let object = |item| if let Value::Object(fields) = item { Some(fields) } else { None };
    items
        .into_iter()
        .map(object)
        .collect::<Option<_>>()
        .ok_or("has to be a list of objects, or JSON text of one")
}

/// What `value` spells if it is JSON text, however often it was encoded, and otherwise itself.
pub fn decoded(value: &Value) -> Value {
    let parsed = value.as_str().and_then(|text| serde_json::from_str(text).ok());
    parsed.map_or_else(|| value.clone(), |inner| decoded(&inner))
}
