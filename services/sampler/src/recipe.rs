//! How one row's columns become a prompt. Errors name the column; the caller adds the place.

use std::collections::BTreeMap;

use reroll_config::{Config, RewardWorker};
use reroll_protocol::{Failure, Inputs, Prompt};
use reroll_text::{ChatTemplate, Number, Tokenizer};
use serde::Serialize;
use serde_json::Value;

use crate::files::{default_template, template_names};
use crate::rows::{Columns, read_text};

const DOMAIN_COLUMN: &str = "domain";
/// Many templates leave out a message of any other role without a word.
const ROLES: [&str; 7] =
    ["system", "user", "assistant", "tool", "developer", "function", "ipython"];
/// Above this a JSON number may have lost digits while it was parsed.
const EXACT_FLOAT_MAX: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// All that a [`Recipe`] knows of the config, so a cache keyed by it cannot go stale.
#[derive(Clone, Serialize)]
pub(crate) struct Settings {
    messages: Option<String>,
    prompt: Option<String>,
    ground_truth: String,
    tag: String,
    id: String,
    /// Empty when no row can be a chat.
    template_names: Vec<String>,
    default_template: String,
    template_of_tag: BTreeMap<String, String>,
    domain_of_tag: BTreeMap<String, String>,
    workers: BTreeMap<String, RewardWorker>,
}

impl Settings {
    pub fn new(config: &Config) -> Self {
        let columns = &config.actor_train.data_args;
        let mut domain_of_tag = BTreeMap::new();
        for (domain, reward) in &config.rewards {
            domain_of_tag
                .extend(reward.tag_included.iter().map(|tag| (tag.clone(), domain.clone())));
        }
        let needed = template_names(config).into_iter().filter(|_| columns.messages.is_some());
        Self {
            messages: columns.messages.clone(),
            prompt: columns.prompt.clone(),
            ground_truth: columns.ground_truth.clone(),
            tag: columns.tag.clone(),
            id: columns.id.clone(),
            template_names: needed.map(str::to_owned).collect(),
            default_template: default_template(config).to_owned(),
            template_of_tag: config.tag_to_template.clone().into_iter().collect(),
            domain_of_tag,
            workers: config
                .rewards
                .iter()
                .map(|(domain, reward)| (domain.clone(), reward.worker_cls))
                .collect(),
        }
    }

    fn domain(&self, columns: &Columns, tag: &str) -> Result<String, String> {
        let domains = || listed(self.workers.keys());
        if self.workers.len() == 1 && self.domain_of_tag.is_empty() {
            return Ok(domains());
        }
        match scalar(columns, DOMAIN_COLUMN)? {
            Some(domain) if self.workers.contains_key(&domain) => Ok(domain),
            Some(domain) => {
                Err(format!("column `{DOMAIN_COLUMN}`: `{domain:.80}` is not a key of rewards, which has {}", domains()))
            }
            None if tag.is_empty() => Err(missing(columns, &self.tag)),
            None => self.domain_of_tag.get(tag).cloned().ok_or_else(|| {
                let known = listed(self.domain_of_tag.keys());
                format!("column `{}`: no reward has `{tag:.80}` in its tag_included (the tags there: {known})", self.tag)
            }),
        }
    }

    fn ground_truth(&self, columns: &Columns, domain: &str) -> Result<String, String> {
        let name = &self.ground_truth;
        let gold = scalar(columns, name)?;
        if self.workers[domain] != RewardWorker::Math {
            return Ok(gold.unwrap_or_default());
        }
        let gold = gold.ok_or_else(|| missing(columns, name))?;
        match Number::parse(&gold) {
            Some(_) => Ok(gold),
            None => Err(format!(
                "column `{name}`: `{gold:.80}` is not a number, which the math reward needs"
            )),
        }
    }

    /// The name and content of the row's chat column, if it has one.
    pub fn chat<'a>(&'a self, columns: &'a Columns) -> Option<(&'a str, &'a Value)> {
        let name = self.messages.as_deref()?;
        Some((name, present(columns, name)?))
    }
}

pub(crate) struct Recipe {
    pub settings: Settings,
    tokenizer: Tokenizer,
    templates: BTreeMap<String, ChatTemplate>,
}

impl Recipe {
    pub fn new(settings: Settings, inputs: &Inputs, now_ms: u64) -> Result<Self, Failure> {
        let tokenizer = Tokenizer::load_verified(&inputs.model)?;
        let mut templates = BTreeMap::new();
        for name in &settings.template_names {
            let template = match inputs.templates.get(name) {
                Some(file) => ChatTemplate::from_jinja(&read_text(file)?, &tokenizer, now_ms)
                    .map_err(|error| {
                        Failure::invalid(format!("{}: {error}", file.path.display()))
                    })?,
                None => ChatTemplate::named(name, &tokenizer, now_ms)?,
            };
            templates.insert(name.clone(), template);
        }
        Ok(Self { settings, tokenizer, templates })
    }

    /// The prompt's `index` is left at 0.
    pub fn prompt(
        &self,
        columns: Columns,
        default_id: impl FnOnce() -> String,
    ) -> Result<Prompt, String> {
        let settings = &self.settings;
        let tag = scalar(&columns, &settings.tag)?.unwrap_or_default();
        let text = self.text(&columns, &tag)?;
        let domain = settings.domain(&columns, &tag)?;
        let ground_truth = settings.ground_truth(&columns, &domain)?;
        let row_id = scalar(&columns, &settings.id)?.unwrap_or_else(default_id);
        // A begin token must not carry an empty prompt past the length filter.
        let ids = match text.is_empty() {
            true => Vec::new(),
            false => self.tokenizer.encode_prompt(&text).map_err(|error| error.to_string())?,
        };
        Ok(Prompt { index: 0, row_id, domain, tag, text, ids, ground_truth, columns })
    }

    fn text(&self, columns: &Columns, tag: &str) -> Result<String, String> {
        let settings = &self.settings;
        if let Some((name, chat)) = settings.chat(columns) {
            let template = &self.templates
                [settings.template_of_tag.get(tag).unwrap_or(&settings.default_template)];
            let text = messages(chat)
                .and_then(|chat| template.render_prompt(&chat).map_err(|error| error.to_string()));
            return text.map_err(|cause| format!("column `{name}`: {cause}"));
        }
        match settings.prompt.as_ref().and_then(|name| Some((name, columns.get(name)?))) {
            Some((_, Value::String(text))) => Ok(text.clone()),
            Some((name, _)) => Err(format!(
                "column `{name}` has to be a string; if it holds a chat, name it in actor_train.data_args.messages"
            )),
            None => Err(match settings.messages.as_ref().or(settings.prompt.as_ref()) {
                Some(name) => missing(columns, name),
                None => "actor_train.data_args names neither a `messages` nor a `prompt` column"
                    .to_owned(),
            }),
        }
    }
}

fn messages(chat: &Value) -> Result<Vec<Value>, String> {
    let chat = match chat {
        Value::String(text) => serde_json::from_str(text).map_err(|error| {
            format!("the string is not a list of messages in JSON ({error}); plain text belongs in the `prompt` column")
        })?,
        other => other.clone(),
    };
    let messages = match chat {
        Value::Array(messages) if !messages.is_empty() => messages,
        _ => return Err("it has to be a list of one or more messages".to_owned()),
    };
    for (message, number) in messages.iter().zip(1..) {
        if !message["role"].as_str().is_some_and(|role| ROLES.contains(&role)) {
            return Err(format!(
                "message {number} needs a `role` among {}, not {:.80}",
                ROLES.join(", "),
                message["role"].to_string()
            ));
        }
        let only_calls_tools = message["content"].is_null() && message["tool_calls"].is_array();
        if !message["content"].is_string() && !only_calls_tools {
            return Err(format!("message {number} needs a string as its `content`"));
        }
    }
    Ok(messages)
}

/// Tables fill unused columns with null or with an empty string.
fn present<'a>(columns: &'a Columns, name: &str) -> Option<&'a Value> {
    columns.get(name).filter(|value| {
        !value.is_null() && value.as_str().is_none_or(|text| !text.trim().is_empty())
    })
}

fn scalar(columns: &Columns, name: &str) -> Result<Option<String>, String> {
    match present(columns, name) {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.trim().to_owned())),
        Some(Value::Number(number))
            if number.is_f64() && number.as_f64().map(f64::abs) >= Some(EXACT_FLOAT_MAX) =>
        {
            Err(format!(
                "column `{name}`: the number is too large to be read exactly; write it as a string"
            ))
        }
        Some(Value::Number(number)) => Ok(Some(number.to_string())),
        Some(_) => Err(format!("column `{name}` has to be a string or a number")),
    }
}

fn missing(columns: &Columns, name: &str) -> String {
    if columns.contains_key(name) {
        return format!("column `{name}` is empty");
    }
    format!("column `{name}` is missing (the row has: {:.300})", listed(columns.keys()))
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.map(String::as_str).collect::<Vec<_>>().join(", ")
}
