//! The ways in which a row may hold a chat, or a pair of them.

use reroll_config::{Config, DataArgs, Pipeline};
use serde::Serialize;
use serde_json::{Value, json};

use crate::columns::{messages, missing, present};
use crate::formats::{Columns, Wanted};

const CHAT_COLUMN: &str = "messages";
const PROMPT_COLUMN: &str = "prompt";

/// All that an offline run's records depend on.
#[derive(Clone, Serialize)]
pub(crate) struct Layout {
    pub pipeline: Pipeline,
    chat: Option<String>,
    system: Option<String>,
    prompt: String,
    query: Option<String>,
    response: String,
    rejected: String,
    pub labels_prompt: bool,
    pub tokens_max: usize,
}

pub(crate) enum Content {
    /// One chat, or the chosen and the rejected one.
    Chats(Vec<Vec<Value>>),
    /// Completes "dropped 3 of 100 rows …".
    Unfit(&'static str),
}

impl Layout {
    pub fn new(config: &Config, columns: &DataArgs) -> Self {
        let (prompt, response) = match config.pipeline {
            Pipeline::Dpo => (&config.prompt_key, &config.chosen_key),
            Pipeline::Distill => (&config.question_key, &config.answer_key),
            _ => (&config.prompt_key, &config.response_key),
        };
        Self {
            pipeline: config.pipeline,
            chat: columns.messages.clone(),
            system: config.system_key.clone(),
            prompt: prompt.clone(),
            query: config.query_key.clone(),
            response: response.clone(),
            rejected: config.rejected_key.clone(),
            labels_prompt: config.distill_on_prompt,
            tokens_max: config.sequence_length(),
        }
    }

    pub fn wanted<'a>(&'a self, id: &'a str) -> Wanted<'a> {
        match self.pipeline {
            Pipeline::Dpo => Wanted {
                prompt: &self.response,
                answer: &self.rejected,
                optional: [&self.prompt, PROMPT_COLUMN, id],
            },
            _ => {
                let [system, query] =
                    [&self.system, &self.query].map(|it| it.as_deref().unwrap_or(id));
                let prompt = self.chat.as_ref().unwrap_or(&self.prompt);
                Wanted { prompt, answer: &self.response, optional: [system, query, id] }
            }
        }
    }

    pub fn read(&self, columns: &Columns) -> Result<Content, String> {
        match self.pipeline {
            Pipeline::Dpo => self.pair(columns),
            Pipeline::Distill => {
                unfit_for_distilling(columns).map_or_else(|| self.single(columns), Ok)
            }
            _ => self.single(columns),
        }
    }

    fn single(&self, columns: &Columns) -> Result<Content, String> {
        let is_evident = self.pipeline == Pipeline::Sft
            && !columns.contains_key(&self.prompt)
            && columns.contains_key(CHAT_COLUMN);
        if let Some(name) = self.chat.as_deref().or(is_evident.then_some(CHAT_COLUMN)) {
            let chat = messages(present(columns, name).ok_or_else(|| missing(columns, name))?);
            return Ok(Content::Chats(vec![
                chat.map_err(|cause| format!("column `{name}`: {cause}"))?,
            ]));
        }
        let optional = |name: &Option<String>| {
            let name = name.as_ref().filter(|name| present(columns, name).is_some());
            name.map(|name| text(columns, name)).transpose()
        };
        let (prompt, response) = (text(columns, &self.prompt)?, text(columns, &self.response)?);
        let user = match optional(&self.query)? {
            Some(query) => format!("{prompt}\n{query}"),
            None => prompt,
        };
        if user.trim().is_empty() {
            return Ok(Content::Unfit("with an empty prompt"));
        }
        let system = optional(&self.system)?.map(|text| message("system", text));
        let turns = [message("user", user), message("assistant", response)];
        Ok(Content::Chats(vec![system.into_iter().chain(turns).collect()]))
    }

    fn pair(&self, columns: &Columns) -> Result<Content, String> {
        let name =
            [&self.prompt, PROMPT_COLUMN].into_iter().find(|name| columns.contains_key(*name));
        let mut sides = Vec::new();
        for side in [&self.response, &self.rejected] {
            let mut chat = turns(columns, side, "assistant")?;
            // A side may hold the whole chat, whether or not the row repeats its prompt.
            if chat[0]["role"] == "assistant" {
                let name = name.ok_or_else(|| missing(columns, &self.prompt))?;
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
            let (chosen, rejected) = (&self.response, &self.rejected);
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
