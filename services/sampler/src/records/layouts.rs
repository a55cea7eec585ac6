//! The ways in which a row may hold a chat, or a pair of them.

use reroll_config::{Config, DataArgs, Plan, RecordColumns};
use serde::Serialize;
use serde_json::{Value, json};

use crate::columns::{messages, missing, present};
use crate::formats::{Columns, Wanted};

const CHAT_COLUMN: &str = "messages";
const PROMPT_COLUMN: &str = "prompt";

/// All that an offline run's records depend on.
#[derive(Clone, Serialize)]
pub(crate) struct Layout {
    columns: RecordColumns,
    /// The worse response of a pair.
    pub rejected: Option<String>,
    /// Present in distillation: whether the prompt's tokens carry a loss too.
    pub distils_prompt: Option<bool>,
    pub tokens_max: usize,
}

pub(crate) enum Content {
    /// One chat, or the chosen and the rejected one.
    Chats(Vec<Vec<Value>>),
    /// Completes "dropped 3 of 100 rows …".
    Unfit(&'static str),
}

impl Layout {
    /// None if the run has no records.
    pub fn new(config: &Config, data: &DataArgs) -> Option<Self> {
        let (columns, rejected, distils_prompt) = match config.plan() {
            Plan::Sft(columns) => (columns, None, None),
            Plan::Dpo(columns, rejected, _) => (columns, Some(rejected.to_owned()), None),
            Plan::Distill(columns, keys) => (columns, None, Some(keys.distill_on_prompt)),
            Plan::Rlvr(..) | Plan::Agentic(..) => return None,
        };
        let columns = RecordColumns { chat: data.messages.clone(), ..columns };
        Some(Self { columns, rejected, distils_prompt, tokens_max: config.sequence_length() })
    }

    pub fn wanted<'a>(&'a self, id: &'a str) -> Wanted<'a> {
        let RecordColumns { chat, system, prompt, query, response } = &self.columns;
        if let Some(answer) = &self.rejected {
            return Wanted { prompt: response, answer, optional: [prompt, PROMPT_COLUMN, id] };
        }
        let [system, query] = [system, query].map(|it| it.as_deref().unwrap_or(id));
        let prompt = chat.as_ref().unwrap_or(prompt);
        Wanted { prompt, answer: response, optional: [system, query, id] }
    }

    pub fn read(&self, columns: &Columns) -> Result<Content, String> {
        if let Some(rejected) = &self.rejected {
            return self.pair(columns, rejected);
        }
        let unfit = self.distils_prompt.and_then(|_| unfit_for_distilling(columns));
        unfit.map_or_else(|| self.single(columns), Ok)
    }

    fn single(&self, columns: &Columns) -> Result<Content, String> {
        let is_evident = self.distils_prompt.is_none()
            && !columns.contains_key(&self.columns.prompt)
            && columns.contains_key(CHAT_COLUMN);
        if let Some(name) = self.columns.chat.as_deref().or(is_evident.then_some(CHAT_COLUMN)) {
            let chat = messages(present(columns, name).ok_or_else(|| missing(columns, name))?);
            return Ok(Content::Chats(vec![
                chat.map_err(|cause| format!("column `{name}`: {cause}"))?,
            ]));
        }
        let optional = |name: &Option<String>| {
            let name = name.as_ref().filter(|name| present(columns, name).is_some());
            name.map(|name| text(columns, name)).transpose()
        };
        let (prompt, response) =
            (text(columns, &self.columns.prompt)?, text(columns, &self.columns.response)?);
        let user = match optional(&self.columns.query)? {
            Some(query) => format!("{prompt}\n{query}"),
            None => prompt,
        };
        if user.trim().is_empty() {
            return Ok(Content::Unfit("with an empty prompt"));
        }
        let system = optional(&self.columns.system)?.map(|text| message("system", text));
        let turns = [message("user", user), message("assistant", response)];
        Ok(Content::Chats(vec![system.into_iter().chain(turns).collect()]))
    }

    fn pair(&self, columns: &Columns, worse: &String) -> Result<Content, String> {
        let name = [&self.columns.prompt, PROMPT_COLUMN]
            .into_iter()
            .find(|name| columns.contains_key(*name));
        let mut sides = Vec::new();
        for side in [&self.columns.response, worse] {
            let mut chat = turns(columns, side, "assistant")?;
            // A side may hold the whole chat, whether or not the row repeats its prompt.
            if chat[0]["role"] == "assistant" {
                let name = name.ok_or_else(|| missing(columns, &self.columns.prompt))?;
                if present(columns, name).is_none() {
                    return Ok(Content::Unfit("with an empty prompt"));
                }
                chat = [turns(columns, name, "user")?, chat].concat();
            }
            if chat.last().is_some_and(|last| last["role"] != "assistant") {
                return Err(format!("column `{side}` has to end with the assistant's message"));
            }
            sides.push(chat);
        }
        let [chosen, rejected] = [0, 1].map(|side| &sides[side][..sides[side].len() - 1]);
        if chosen != rejected {
            let (chosen, rejected) = (&self.columns.response, worse);
            return Err(format!(
                "columns `{chosen}` and `{rejected}` may differ only in their last message"
            ));
        }
        Ok(Content::Chats(sides))
    }
}

fn unfit_for_distilling(columns: &Columns) -> Option<Content> {
    if present(columns, "split").is_some_and(|split| split != "train") {
        return Some(Content::Unfit("whose `split` is not `train`"));
    }
    let is_empty = |part: &Value| part.as_str().is_none_or(str::is_empty);
    let mut turns = columns.get("conversation")?.as_array()?.iter();
    let has_gap = turns.any(|turn| is_empty(&turn["role"]) || is_empty(&turn["content"]));
    has_gap.then_some(Content::Unfit("with an empty message in `conversation`"))
}

fn message(role: &str, content: String) -> Value {
    json!({"role": role, "content": content})
}

/// Untrimmed, since all of a response is learnt.
fn text(columns: &Columns, name: &str) -> Result<String, String> {
    match columns.get(name) {
        Some(Value::String(text)) => Ok(text.clone()),
        Some(Value::Number(number)) => Ok(number.to_string()),
        Some(Value::Null) => Ok(String::new()),
        Some(_) => Err(format!("column `{name}` has to be a string")),
        None => Err(missing(columns, name)),
    }
}

/// The column's messages. Plain text is one, of this `role`.
fn turns(columns: &Columns, name: &str, role: &str) -> Result<Vec<Value>, String> {
    match columns.get(name) {
        Some(list @ Value::Array(_)) => {
            messages(list).map_err(|cause| format!("column `{name}`: {cause}"))
        }
        // A table holds a chat as JSON, and other JSON is a text like any.
        other => other
            .and_then(|it| messages(it).ok())
            .map_or_else(|| Ok(vec![message(role, text(columns, name)?)]), Ok),
    }
}
