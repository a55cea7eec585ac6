//! The ways in which a row may hold a record: ROLL's keys, and the layouts of TRL, OpenAI, ShareGPT
//! and Alpaca. A row that has the columns that the keys name is read by those.

use reroll_config::{Config, DataArgs, Plan, RecordColumns};
use reroll_protocol::{Chat, Message, column, decoded};
use reroll_text::Remark;
use serde::Serialize;
use serde_json::{Value, json};

use crate::columns::{messages, missing, present};
use crate::formats::{Columns, Wanted};

const CHAT_COLUMNS: [&str; 3] = ["messages", "conversations", "conversation"];
const PROMPT_COLUMN: &str = "prompt";
/// Where a pair's prompt may be, besides those.
const PAIR_PROMPT_COLUMNS: [&str; 3] = [PROMPT_COLUMN, "input.messages", "question"];
const OPENAI_SIDES: [&str; 2] = ["preferred_output", "non_preferred_output"];
const EMPTY_PROMPT: Remark = "with an empty prompt";

/// All that a run's records depend on.
#[derive(Clone, Serialize)]
pub(crate) struct Layout {
    columns: RecordColumns,
    /// The worse response of a pair.
    pub rejected: Option<String>,
    /// Present in distillation: whether the prompt's tokens carry a loss too.
    pub distils_prompt: Option<bool>,
    /// Text gets no template.
    is_raw: bool,
    pub tokens_max: usize,
}

pub(crate) enum Example {
    Chat(Chat),
    /// Without a template.
    Text {
        prompt: String,
        completion: String,
    },
}

pub(crate) enum Content {
    /// One, or the chosen and the rejected one.
    Examples(Vec<Example>),
    /// Completes "dropped 3 of 100 rows …".
    Unfit(Remark),
}

impl Layout {
    /// None if the run has no records.
    pub fn new(config: &Config, data: &DataArgs) -> Option<Self> {
        let (columns, rejected, distils_prompt) = match config.plan() {
            Plan::Sft(columns) => (columns, None, None),
            Plan::Dpo(columns, rejected, _) => (columns, Some(rejected.to_owned()), None),
            Plan::Distill(columns, keys) => (columns, None, Some(keys.distill_on_prompt)),
            Plan::Rlvr(..) | Plan::Agent(..) | Plan::Agentic(..) => return None,
        };
        let columns = RecordColumns { chat: data.messages.clone(), ..columns };
        let (is_raw, tokens_max) = (config.default_template() == "empty", config.sequence_length());
        Some(Self { columns, rejected, distils_prompt, is_raw, tokens_max })
    }

    pub fn wanted<'a>(&'a self, id: &'a str) -> Wanted<'a> {
        let RecordColumns { chat, system, prompt, query, response } = &self.columns;
        if let Some(answer) = &self.rejected {
            return Wanted {
                prompt: response,
                answer,
                optional: [prompt, PROMPT_COLUMN, id],
                other_prompts: &[],
            };
        }
        let optional =
            [system.as_deref().unwrap_or("system"), query.as_deref().unwrap_or("input"), id];
        let other_prompts = match chat {
            None => &[PROMPT_COLUMN, "completion", "messages", "conversations", "text"][..],
            Some(_) => &[],
        };
        Wanted {
            prompt: chat.as_ref().unwrap_or(prompt),
            answer: response,
            optional,
            other_prompts,
        }
    }

    /// The optional columns that a key names, each after its key.
    pub fn named_columns(&self) -> impl Iterator<Item = (&'static str, &str)> {
        const DEFAULTS: [&str; 6] =
            ["instruction", "question", "output", "answer", "chosen", "rejected"];
        let RecordColumns { chat, system, query, prompt, response } = &self.columns;
        let named = [
            ("system_key", system.as_ref()),
            ("query_key", query.as_ref()),
            ("the prompt's key", Some(prompt)),
            ("the response's key", Some(response)),
            ("rejected_key", self.rejected.as_ref()),
        ];
        let is_named = move |name: &&String| chat.is_none() && !DEFAULTS.contains(&name.as_str());
        named
            .into_iter()
            .filter_map(move |(key, name)| Some((key, name.filter(is_named)?.as_str())))
    }

    pub fn read(&self, columns: &Columns) -> Result<Content, String> {
        if let Some(rejected) = &self.rejected {
            return self.pair(columns, rejected);
        }
        // Unpaired preference data marks the responses that must not be imitated.
        if ["label", "kto_tag"].iter().any(|it| column(columns, it) == Some(&false.into())) {
            return Ok(Content::Unfit("whose `label` or `kto_tag` is false"));
        }
        let unfit = self.distils_prompt.and_then(|_| unfit_for_distilling(columns));
        unfit.map_or_else(|| self.single(columns), Ok)
    }

    fn single(&self, columns: &Columns) -> Result<Content, String> {
        let RecordColumns { chat, prompt, response, .. } = &self.columns;
        let has = |name: &str| column(columns, name).is_some();
        let is_keyed = has(prompt) && has(response);
        let evident =
            CHAT_COLUMNS.into_iter().find(|name| !is_keyed && present(columns, name).is_some());
        let example = if let Some(name) = chat.as_deref().or(evident) {
            self.chat(columns, messages(columns, name)?)?
        } else if !is_keyed && has(PROMPT_COLUMN) && has("completion") {
            // TRL and OpenAI give such text no template.
            let Some(example) = self.answered(columns, PROMPT_COLUMN, "completion", true)? else {
                return Ok(Content::Unfit(EMPTY_PROMPT));
            };
            example
        } else if !has(prompt) && !has(response) && has("text") {
            Example::Text { prompt: String::new(), completion: text(columns, "text")? }
        } else {
            let Some(example) = self.answered(columns, prompt, response, self.is_raw)? else {
                return Ok(Content::Unfit(EMPTY_PROMPT));
            };
            example
        };
        Ok(Content::Examples(vec![example]))
    }

    /// A prompt and its response, each text or messages. None if the prompt is empty.
    fn answered(
        &self,
        columns: &Columns,
        prompt: &str,
        response: &str,
        is_raw: bool,
    ) -> Result<Option<Example>, String> {
        let (mut asked, mut answer) = (cell(columns, prompt)?, cell(columns, response)?);
        // The answer to a plain question may well be a whole chat, written as JSON.
        if let (Cell::Text(_), Cell::Messages(chat), Some(Value::String(json))) =
            (&asked, &answer, column(columns, response))
            && !chat[0].is_assistants()
        {
            answer = Cell::Text(json.clone());
        }
        // Alpaca's layout has more of the question in `input`.
        let query = self.columns.query.as_deref().or((prompt == "instruction").then_some("input"));
        if let (Cell::Text(asked), Some(query)) =
            (&mut asked, query.filter(|it| present(columns, it).is_some()))
        {
            *asked = format!("{asked}\n{}", text(columns, query)?);
        }
        Ok(Some(match (asked, answer) {
            (Cell::Text(asked), _) if asked.trim().is_empty() => return Ok(None),
            (Cell::Text(prompt), Cell::Text(completion)) if is_raw => {
                let system = self.columns.system.as_deref().unwrap_or("system");
                let is_filled = |it: &&str| present(columns, it).is_some_and(|it| *it != json!([]));
                if let Some(name) = [system, "tools", "history"].into_iter().find(is_filled) {
                    return Err(format!(
                        "column `{name}` needs a chat template, and this row is text that gets none; write its prompt as messages"
                    ));
                }
                Example::Text { prompt, completion }
            }
            (asked, answer) => {
                let mut chat = [history(columns)?, asked.into_messages("user")].concat();
                chat.iter_mut().for_each(|message| message.is_taught = false);
                let answer = answer.into_messages("assistant");
                if chat.last().is_some_and(Message::is_assistants) && answer[0].is_assistants() {
                    return Err(format!(
                        "column `{prompt}` ends in a message of the assistant's, which `{response}` would follow as a second answer; move that beginning into `{response}`"
                    ));
                }
                chat.extend(answer);
                self.chat(columns, chat)?
            }
        }))
    }

    fn chat(&self, columns: &Columns, mut messages: Vec<Message>) -> Result<Example, String> {
        let name = self.columns.system.as_deref().unwrap_or("system");
        let has_own =
            messages.first().is_some_and(|it| ["system", "developer"].contains(&it.role()));
        if !has_own && present(columns, name).is_some() {
            messages.insert(0, Message::new("system", text(columns, name)?));
        }
        Chat::of_row(messages, columns).map(Example::Chat)
    }

    fn pair(&self, columns: &Columns, worse: &str) -> Result<Content, String> {
        let has = |name: &&str| column(columns, name).is_some();
        let keyed = [self.columns.response.as_str(), worse];
        let names = if !keyed.iter().any(has) && OPENAI_SIDES.iter().all(has) {
            OPENAI_SIDES
        } else {
            keyed
        };
        let others = PAIR_PROMPT_COLUMNS.into_iter().chain(CHAT_COLUMNS);
        let prompt = [self.columns.prompt.as_str()].into_iter().chain(others).find(has);
        let sides = [cell(columns, names[0])?, cell(columns, names[1])?];
        if let ([Cell::Text(chosen), Cell::Text(rejected)], None, true) =
            (&sides, prompt, self.is_raw)
        {
            return Ok(with_implicit_prompt([chosen, rejected]));
        }
        let mut examples = Vec::new();
        for (name, side) in names.into_iter().zip(sides) {
            examples.push(match side {
                // A side may hold the whole chat, whether or not the row repeats its prompt.
                Cell::Messages(whole) if !whole[0].is_assistants() => {
                    self.chat(columns, after_prompt(columns, prompt, whole))?
                }
                _ => {
                    let prompt = prompt.ok_or_else(|| missing(columns, &self.columns.prompt))?;
                    let Some(example) = self.answered(columns, prompt, name, self.is_raw)? else {
                        return Ok(Content::Unfit(EMPTY_PROMPT));
                    };
                    example
                }
            });
        }
        if let [Example::Chat(chosen), Example::Chat(rejected)] = &mut examples[..] {
            compare_only_endings([chosen, rejected], names)?;
        }
        Ok(Content::Examples(examples))
    }
}

/// As in TRL, the messages of a pair's `prompt` go before a `side` that does not repeat them.
fn after_prompt(columns: &Columns, prompt: Option<&str>, side: Vec<Message>) -> Vec<Message> {
    let own = prompt.filter(|name| !CHAT_COLUMNS.contains(name));
    let mut earlier = own.and_then(|name| messages(columns, name).ok()).unwrap_or_default();
    earlier.retain(|message| side.iter().all(|it| it.text() != message.text()));
    [earlier, side].concat()
}

/// Takes the loss off the messages that both sides begin with.
fn compare_only_endings(sides: [&mut Chat; 2], names: [&str; 2]) -> Result<(), String> {
    let [chosen, rejected] = sides.each_ref().map(|side| &side.messages[..side.messages.len() - 1]);
    let shared = chosen.iter().zip(rejected).take_while(|(a, b)| a.fields == b.fields).count();
    for (side, name) in sides.into_iter().zip(names) {
        if !side.messages.last().is_some_and(Message::is_assistants) {
            return Err(format!("column `{name}` has to end with the assistant's message"));
        }
        if !side.messages[shared].is_assistants() {
            let [chosen, rejected] = names;
            return Err(format!(
                "columns `{chosen}` and `{rejected}` may differ only from a message of the assistant's on"
            ));
        }
        side.messages[..shared].iter_mut().for_each(|message| message.is_taught = false);
    }
    Ok(())
}

/// Two whole texts, whose prompt is the words that both begin with.
fn with_implicit_prompt(sides: [&String; 2]) -> Content {
    let same = sides[0].char_indices().zip(sides[1].chars()).take_while(|((_, a), b)| a == b);
    let Some(((length, _), _)) = same.filter(|(_, it)| it.is_whitespace()).last() else {
        return Content::Unfit(EMPTY_PROMPT);
    };
    let side = |text: &String| Example::Text {
        prompt: text[..length].into(),
        completion: text[length..].into(),
    };
    Content::Examples(sides.map(side).into())
}

/// Alpaca's earlier exchanges, as pairs of texts.
fn history(columns: &Columns) -> Result<Vec<Message>, String> {
    let pairs = present(columns, "history").map(decoded).unwrap_or(Value::Array(Vec::new()));
    let pairs: Vec<[String; 2]> = serde_json::from_value(pairs)
        .map_err(|_| "column `history` has to be a list of [question, answer] pairs")?;
    let exchange =
        |[asked, said]: [String; 2]| [Message::new("user", asked), Message::new("assistant", said)];
    Ok(pairs.into_iter().flat_map(exchange).collect())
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

enum Cell {
    Text(String),
    Messages(Vec<Message>),
}

impl Cell {
    /// Text is one message, of this `role`.
    fn into_messages(self, role: &str) -> Vec<Message> {
        match self {
            Self::Text(text) => vec![Message::new(role, text)],
            Self::Messages(messages) => messages,
        }
    }
}

fn cell(columns: &Columns, name: &str) -> Result<Cell, String> {
    match column(columns, name) {
        Some(Value::Array(_) | Value::Object(_)) => messages(columns, name).map(Cell::Messages),
        // A table holds a chat as JSON, and other JSON is a text like any.
        Some(Value::String(json))
            if json.starts_with('[')
                && let Ok(chat) = messages(columns, name) =>
        {
            Ok(Cell::Messages(chat))
        }
        _ => text(columns, name).map(Cell::Text),
    }
}

/// Untrimmed, since all of a response is learnt.
fn text(columns: &Columns, name: &str) -> Result<String, String> {
    match column(columns, name) {
        Some(Value::String(text)) => Ok(text.clone()),
        Some(Value::Number(number)) => Ok(number.to_string()),
        Some(Value::Null) => Ok(String::new()),
        Some(_) => Err(format!("column `{name}` has to be a string")),
        None => Err(missing(columns, name)),
    }
}
