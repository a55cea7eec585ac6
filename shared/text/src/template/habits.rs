//! What a template expects of a message, and how it closes a turn. Templates do not declare that,
//! so it is found by rendering small chats.

use std::sync::LazyLock;

use regex::Regex;
use reroll_protocol::{Chat, Message, decoded};
use serde_json::{Value, json};

use super::tojson::dumps;
use crate::{Error, Result};

/// Text that no template has by itself.
const SAMPLE: &str = "Zq7sample";

/// How special tokens are spelt, such as `<|im_end|>` and `[/INST]`.
static TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"<[^<>\s]+>|\[/?[A-Za-z_]+\]").expect("the pattern is valid"));

pub(super) struct Habits {
    /// The roles whose content it can show as a string, and as a list of parts.
    roles_with_text: Vec<&'static str>,
    roles_with_parts: Vec<&'static str>,
    /// Otherwise it wants a call's arguments as JSON text.
    takes_objects: bool,
    /// Whether it fails on arguments that are an object.
    needs_text: bool,
    /// Whether it shows the calls of a message whose content is null, and of one whose content is "".
    shows_calls_with: [bool; 2],
    /// What closes the assistant's turn at the end of a chat.
    pub closing: String,
    /// What it adds after that only at the end of a chat.
    pub epilogue: String,
    /// The first tag after a turn that is not the last, if the last is closed differently.
    pub early_closing: Option<String>,
}

type Render<'a> = &'a dyn Fn(&Chat) -> Option<String>;

impl Habits {
    pub fn of(render: Render<'_>, end_tokens: &[String]) -> Self {
        let has_parts_only =
            !render(&chat([Message::new("user", SAMPLE)])).is_some_and(|it| it.contains(SAMPLE));
        let usual = |text: &str| if has_parts_only { parts(text) } else { text.into() };
        let user = || Message::new("user", usual("Hello"));
        let calling = |content: Value, arguments: Value| {
            let function = json!({"name": "look_up", "arguments": arguments});
            let mut message = Message::new("assistant", content);
            let calls = json!([{"type": "function", "id": "call12345", "function": function}]);
            message.fields.insert("tool_calls".into(), calls);
            message
        };
        let with_call = |content, arguments| render(&chat([user(), calling(content, arguments)]));
        let (object, text) =
            (json!({"word": SAMPLE}), Value::from(json!({"word": SAMPLE}).to_string()));
        let shows =
            |rendered: &Option<String>| rendered.as_ref().is_some_and(|it| it.contains(SAMPLE));
        let either =
            |arguments: &Value| [Value::Null, usual("")].map(|it| with_call(it, arguments.clone()));
        let needs_text = !either(&object).iter().any(shows) && either(&text).iter().any(shows);
        let arguments = if needs_text { &text } else { &object };
        let calls = either(arguments);
        let has = |part: &str, rendered: &Option<String>| {
            rendered.as_ref().is_some_and(|it| it.contains(part))
        };
        let prints_none = has("None", &calls[0]) && !has("None", &calls[1]);
        let shows_calls_with = [shows(&calls[0]) && !prints_none, shows(&calls[1])];

        let roles_taking = |content: Value| {
            let takes = |role: &&str| {
                let mut own = Message::new(role, content.clone());
                let messages = match *role {
                    "system" | "developer" => vec![own, user()],
                    "user" => vec![own],
                    "assistant" => vec![user(), own],
                    _ => {
                        own.fields.extend([
                            ("name".into(), "look_up".into()),
                            ("tool_call_id".into(), "call12345".into()),
                        ]);
                        let content = if shows_calls_with[0] { Value::Null } else { usual("") };
                        vec![
                            user(),
                            calling(content, if needs_text { "{}".into() } else { json!({}) }),
                            own,
                        ]
                    }
                };
                // A template that knows no parts prints the list as it is.
                let rendered = render(&chat(messages));
                shows(&rendered) && !has("'text'", &rendered) && !has("\"text\"", &rendered)
            };
            ["system", "developer", "user", "assistant", "tool", "ipython"]
                .into_iter()
                .filter(takes)
                .collect()
        };

        let after_answer = |later: &[Message]| {
            let messages = [&[user(), Message::new("assistant", usual(SAMPLE))], later].concat();
            render(&chat(messages))
                .and_then(|it| Some(it.split_once(SAMPLE)?.1.to_owned()))
                .unwrap_or_default()
        };
        let (last, early) = (after_answer(&[]), after_answer(&[user()]));
        let by_end_token = end_tokens.iter().filter_map(|it| Some(last.find(it)? + it.len())).min();
        let length = match early.starts_with(last.trim_end()) {
            true => last.len(),
            false => by_end_token.or(TAG.find(&last).map(|tag| tag.end())).unwrap_or(last.len()),
        };
        let (closing, epilogue) = last.split_at(length);
        Self {
            roles_with_text: roles_taking(SAMPLE.into()),
            roles_with_parts: roles_taking(parts(SAMPLE)),
            takes_objects: !needs_text && !calls.iter().any(|it| has("{'word'", it)),
            needs_text,
            shows_calls_with,
            early_closing: TAG
                .find(&early)
                .filter(|_| !early.starts_with(closing.trim_end()))
                .map(|it| it.as_str().to_owned()),
            closing: closing.trim_end().to_owned(),
            epilogue: epilogue.to_owned(),
        }
    }

    /// The same chat, respelt wherever the template cannot read it as it is.
    pub fn adapted(&self, chat: &Chat) -> Result<Chat> {
        let mut chat = chat.clone();
        for (message, number) in chat.messages.iter_mut().zip(1..) {
            self.adapt_content(message);
            let calls = message.fields.get_mut("tool_calls").and_then(Value::as_array_mut);
            for call in calls.into_iter().flatten() {
                let arguments = &mut call["function"]["arguments"];
                *arguments = match (&*arguments, decoded(arguments)) {
                    (Value::Object(_), object) if self.needs_text => dumps(&object).into(),
                    (Value::String(text), Value::Object(_))
                        if !self.takes_objects && text.trim_start().starts_with('{') =>
                    {
                        text.as_str().into()
                    }
                    (Value::String(_), object @ Value::Object(_)) if !self.takes_objects => {
                        dumps(&object).into()
                    }
                    (_, object @ Value::Object(_)) => object,
                    _ => {
                        return Err(Error::Input(format!(
                            "message {number} has a tool call whose `arguments` are not an object, or JSON text of one"
                        )));
                    }
                };
            }
        }
        Ok(chat)
    }

    fn adapt_content(&self, message: &mut Message) {
        let takes = |role: &str| {
            [&self.roles_with_text, &self.roles_with_parts].map(|it| it.contains(&role))
        };
        // OpenAI's newer name for the same role.
        if message.role() == "developer" && takes("developer") == [false; 2] {
            message.fields["role"] = "system".into();
        }
        let ([takes_text, takes_parts], text) = (takes(message.role()), message.text());
        let [with_null, with_empty] = self.shows_calls_with;
        let only_calls = text.is_empty() && !message.calls().is_empty();
        let content = match message.content() {
            Value::Null if only_calls && with_null && message.fields.contains_key("content") => {
                return;
            }
            _ if only_calls && with_null && !with_empty => Value::Null,
            Value::Array(_) if takes_parts => return,
            _ if takes_parts && !takes_text => parts(&text),
            _ => text.into(),
        };
        message.fields.insert("content".into(), content);
    }
}

fn chat(messages: impl Into<Vec<Message>>) -> Chat {
    Chat { messages: messages.into(), ..Chat::default() }
}

fn parts(text: &str) -> Value {
    json!([{"type": "text", "text": text}])
}

/// The tag that `text` ends in.
pub(super) fn last_tag(text: &str) -> Option<&str> {
    TAG.find_iter(text).last().filter(|tag| tag.end() == text.len()).map(|tag| tag.as_str())
}
