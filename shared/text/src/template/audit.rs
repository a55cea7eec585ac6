//! Whether a template shows all of a chat, and where. Templates drop what they do not know without
//! a word, so each part is changed in turn: if the text stays the same, that part is not in it.

use reroll_protocol::{Chat, Message};
use serde_json::Value;

use super::{ChatTemplate, Remark};
use crate::{Error, Result};

/// A character for private use, which no template looks for.
pub(super) const MARK: &str = "\u{e000}";
const REASONING_END: &str = "</think>";
const USE_ANOTHER: &str = "set global_template to a .jinja file that shows";

#[derive(Default)]
pub(super) struct Audit {
    pub remarks: Vec<Remark>,
    /// Where each message's content begins in the text. None for the assistant's.
    pub starts: Vec<Option<usize>>,
}

impl ChatTemplate {
    /// `text` is what `chat` renders to.
    pub(super) fn audit(
        &self,
        chat: &Chat,
        text: &str,
        add_generation_prompt: bool,
    ) -> Result<Audit> {
        // Where the text changes if the chat is edited so.
        let changes = |edit: &dyn Fn(&mut Chat)| {
            let mut edited = chat.clone();
            edit(&mut edited);
            let other = self.render(&edited, add_generation_prompt)?;
            Ok((other != text).then(|| common_prefix(text, &other)))
        };
        // A template that fails on the edit has read that part too.
        let shows = |edit: &dyn Fn(&mut Chat)| !matches!(changes(edit), Ok::<_, Error>(None));
        if !chat.tools.is_empty() && !shows(&|chat| chat.tools.clear()) {
            return Err(Error::Input(format!(
                "there are `tools`, and the chat template does not show them; {USE_ANOTHER} tools, or to `chatml_tools`"
            )));
        }

        let mut audit = Audit::default();
        for (at, message) in chat.messages.iter().enumerate() {
            let shows = |edit: &dyn Fn(&mut Message)| shows(&|chat| edit(&mut chat.messages[at]));
            let left_out = |what: &str| {
                let (number, role) = (at + 1, message.role());
                Err(Error::Input(format!(
                    "the chat template leaves out {what}message {number}, of the role `{role}`; {USE_ANOTHER} it"
                )))
            };
            let (content, calls) = (message.text(), message.calls().len());
            if !message.is_assistants() {
                let start = changes(&|chat| mark_start(&mut chat.messages[at]))?;
                if start.is_none() && !content.trim().is_empty() {
                    return left_out("");
                }
                audit.starts.push(start);
            } else {
                audit.starts.push(None);
                let rename = |call: usize| {
                    move |it: &mut Message| {
                        it.fields["tool_calls"][call]["function"]["name"] = MARK.into()
                    }
                };
                if !(0..calls).all(|call| shows(&rename(call))) {
                    return left_out("a tool call (`tool_calls`) of ");
                }
                if !content.trim().is_empty() && !shows(&|it| mark_end(it, MARK)) {
                    if calls == 0 {
                        return left_out("");
                    }
                    audit
                        .remarks
                        .push("have text beside a tool call, which the chat template leaves out");
                }
                let inline = content
                    .rsplit_once(REASONING_END)
                    .filter(|(it, _)| !it.replace("<think>", "").trim().is_empty());
                let mark_inline = |it: &mut Message| {
                    let marked =
                        content.replacen(REASONING_END, &format!("{MARK}{REASONING_END}"), 1);
                    it.fields["content"] = marked.into();
                };
                if message.reasoning().is_some() && !shows(&|it| it.set_reasoning(MARK))
                    || inline.is_some() && !shows(&mark_inline)
                {
                    audit.remarks.push(match at + 1 == chat.messages.len() {
                        true => "have reasoning in their last turn that the chat template cuts, so it is not trained on",
                        false => "have reasoning in an earlier turn that the chat template cuts, as it does in transformers",
                    });
                }
            }
            let is_person = message.is_assistants() || message.role() == "user";
            if is_person
                && message.fields.contains_key("name")
                && !shows(&|it| it.fields["name"] = MARK.into())
            {
                audit
                    .remarks
                    .push("have a message with a `name`, which the chat template does not show");
            }
        }
        if chat.variables.keys().any(|name| !self.source.contains(name)) {
            audit.remarks.push("have `chat_template_kwargs` that the chat template does not read");
        }
        audit.remarks.sort_unstable();
        audit.remarks.dedup();
        Ok(audit)
    }
}

/// The message's first or last piece of text.
fn text_of(message: &mut Message, is_last: bool) -> Option<&mut String> {
    let piece = match message.fields.get_mut("content")? {
        Value::Array(parts) => {
            (if is_last { parts.last_mut() } else { parts.first_mut() })?.get_mut("text")?
        }
        whole => whole,
    };
    if let Value::String(text) = piece { Some(text) } else { None }
}

pub(super) fn mark_start(message: &mut Message) {
    // Qwen's templates know a tool's result in a user's message by this beginning.
    const RESULT: &str = "<tool_response>";
    if let Some(text) = text_of(message, false) {
        text.insert_str(if text.starts_with(RESULT) { RESULT.len() } else { 0 }, MARK);
    }
}

pub(super) fn mark_end(message: &mut Message, mark: &str) {
    text_of(message, true).into_iter().for_each(|text| text.push_str(mark));
}

/// In bytes.
pub(super) fn common_prefix(a: &str, b: &str) -> usize {
    a.floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())
}
