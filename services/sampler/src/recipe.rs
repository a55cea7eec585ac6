//! How one row's columns become a prompt. Errors name the column; the caller adds the place.

use std::collections::BTreeMap;

use reroll_config::{Config, DataArgs, RECORDS_DOMAIN, RewardWorker};
use reroll_protocol::{Failure, Inputs, Prompt};
use reroll_text::{ChatTemplate, Tokenizer};
use serde::Serialize;
use serde_json::{Value, json};

use crate::columns::{listed, messages, missing, present, reference_text, scalar};
use crate::files::{default_template, template_names};
use crate::formats::{Answers, Columns, Wanted};
use crate::records::{Encoder, Layout, Record};
use crate::rows::read_text;

const DOMAIN_COLUMN: &str = "domain";
/// GSM8K's worked solutions end in this and the answer.
const GSM8K_MARKER: &str = "####";

/// All that a [`Recipe`] knows of the config, so a cache keyed by it cannot go stale.
#[derive(Clone, Serialize)]
pub(crate) struct Settings {
    messages: Option<String>,
    question: Option<String>,
    prompt: Option<String>,
    ground_truth: String,
    ground_truth_after: Option<String>,
    tag: String,
    id: String,
    /// Empty when no row can be a chat.
    template_names: Vec<String>,
    default_template: String,
    template_of_tag: BTreeMap<String, String>,
    domain_of_tag: BTreeMap<String, String>,
    workers: BTreeMap<String, RewardWorker>,
    /// Present in an offline run.
    records: Option<Layout>,
}

impl Settings {
    pub fn new(config: &Config, columns: &DataArgs) -> Self {
        let mut domain_of_tag = BTreeMap::new();
        for (domain, reward) in &config.rewards {
            domain_of_tag
                .extend(reward.tag_included.iter().map(|tag| (tag.clone(), domain.clone())));
        }
        let records = Layout::new(config, columns);
        let has_chats =
            records.is_some() || columns.messages.is_some() || columns.question.is_some();
        let needed = template_names(config).into_iter().filter(|_| has_chats);
        Self {
            records,
            messages: columns.messages.clone(),
            question: columns.question.clone(),
            prompt: columns.prompt.clone(),
            ground_truth: columns.ground_truth.clone(),
            ground_truth_after: columns.ground_truth_after.clone(),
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

    fn prompt_column(&self) -> Option<&str> {
        self.messages.as_deref().or(self.question.as_deref()).or(self.prompt.as_deref())
    }

    pub fn wanted(&self) -> Wanted<'_> {
        if let Some(layout) = &self.records {
            return layout.wanted(&self.id);
        }
        Wanted {
            prompt: self.prompt_column().unwrap_or_default(),
            answer: &self.ground_truth,
            optional: [&self.tag, &self.id, DOMAIN_COLUMN],
        }
    }

    /// How an answer is compared, if it is.
    pub fn answers(&self) -> Answers {
        Answers::of(self.workers.values().copied())
    }

    /// What names and routes a row.
    fn label(&self, columns: &Columns, default_id: String) -> Result<Label, String> {
        if self.records.is_some() {
            let id = scalar(columns, &self.id)?.unwrap_or(default_id);
            return Ok(Label { id, tag: String::new(), domain: RECORDS_DOMAIN.to_owned() });
        }
        let tag = scalar(columns, &self.tag)?.unwrap_or_default();
        let domain = self.domain(columns, &tag)?;
        Ok(Label { id: scalar(columns, &self.id)?.unwrap_or(default_id), tag, domain })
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

    /// The answer's column, from the marker on.
    fn answer(&self, columns: &Columns) -> Result<Option<String>, String> {
        let name = &self.ground_truth;
        let Some(text) = scalar(columns, name)? else { return Ok(None) };
        let Some(marker) = &self.ground_truth_after else {
            let last_line = text.rsplit_once('\n').map(|(_, last)| last);
            if last_line.is_some_and(|line| line.starts_with(GSM8K_MARKER)) {
                return Err(format!(
                    "column `{name}` holds a worked solution; to take the answer at its end, set `ground_truth_after: \"{GSM8K_MARKER}\"` (with the quotes) in data_args"
                ));
            }
            return Ok(Some(text));
        };
        match text.rsplit_once(marker).map(|(_, answer)| answer.trim()) {
            Some("") | None => {
                Err(format!("column `{name}` has no answer after `{marker}` (ground_truth_after)"))
            }
            Some(answer) => Ok(Some(answer.to_owned())),
        }
    }

    fn ground_truth(&self, columns: &Columns, domain: &str) -> Result<String, String> {
        let (name, worker) = (&self.ground_truth, self.workers[domain]);
        if worker.needs_ground_truth() {
            return self.answer(columns)?.ok_or_else(|| missing(columns, name));
        }
        let text = reference_text(columns, name).unwrap_or_default();
        let cut = worker.is_own() && self.ground_truth_after.is_some() && !text.is_empty();
        if cut { self.answer(columns).map(Option::unwrap_or_default) } else { Ok(text) }
    }

    /// The text of a `question` or `prompt` column, without the answer if it holds that too.
    fn plain_text<'a>(&self, columns: &'a Columns, name: &str) -> Result<&'a str, String> {
        let text = match columns.get(name) {
            Some(Value::String(text)) => text,
            Some(Value::Null) => "",
            Some(_) => {
                return Err(format!(
                    "column `{name}` has to be a string; if it holds a chat, name it in data_args.messages"
                ));
            }
            None => return Err(missing(columns, name)),
        };
        let marker = self.ground_truth_after.as_ref().filter(|_| name == self.ground_truth);
        let before = marker.and_then(|marker| text.rsplit_once(marker));
        Ok(before.map_or(text, |(question, _)| question.trim_end()))
    }
}

struct Label {
    id: String,
    tag: String,
    domain: String,
}

pub(crate) struct Recipe {
    settings: Settings,
    tokenizer: Tokenizer,
    templates: BTreeMap<String, ChatTemplate>,
}

impl Recipe {
    pub fn new(
        settings: Settings,
        inputs: &Inputs,
        now_ms: u64,
        counted_tokens: usize,
    ) -> Result<Self, Failure> {
        let tokenizer = Tokenizer::load_verified(&inputs.model)?.giving_up_after(counted_tokens);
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

    /// An offline run's row with its responses, from what [`Recipe::prompt`] gave.
    pub fn record(&self, prompt: Prompt) -> Result<Record, String> {
        let layout = self.settings.records.as_ref().ok_or("the run has no records")?;
        let template = &self.templates[&self.settings.default_template];
        Encoder { layout, template, tokenizer: &self.tokenizer }.encode(prompt)
    }

    pub fn has_records(&self) -> bool {
        self.settings.records.is_some()
    }

    /// The prompt's `index` is left at 0. That of a record has no text yet.
    pub fn prompt(&self, columns: Columns, default_id: String) -> Result<Prompt, String> {
        let Label { id: row_id, tag, domain } = self.settings.label(&columns, default_id)?;
        if self.has_records() {
            return Ok(Prompt { row_id, domain, columns, ..Prompt::default() });
        }
        let text = self.text(&columns, &tag)?;
        let ground_truth = self.settings.ground_truth(&columns, &domain)?;
        // A begin token must not carry an empty prompt past the length filter.
        let ids = match text.is_empty() {
            true => Vec::new(),
            false => self.tokenizer.encode_prompt(&text).map_err(|error| error.to_string())?,
        };
        Ok(Prompt {
            index: 0,
            row_id,
            domain,
            tag,
            text,
            ids,
            ground_truth,
            columns,
            stored_columns: None,
        })
    }

    fn text(&self, columns: &Columns, tag: &str) -> Result<String, String> {
        let settings = &self.settings;
        let name = settings.prompt_column().ok_or("data_args names no column for the prompt")?;
        let chat = if settings.messages.is_some() {
            messages(present(columns, name).ok_or_else(|| missing(columns, name))?)
        } else {
            match settings.plain_text(columns, name)? {
                text if text.trim().is_empty() => return Ok(String::new()),
                text if settings.question.is_none() => return Ok(text.to_owned()),
                text => Ok(vec![json!({"role": "user", "content": text})]),
            }
        };
        let template = &self.templates
            [settings.template_of_tag.get(tag).unwrap_or(&settings.default_template)];
        chat.and_then(|chat| template.render_prompt(&chat).map_err(|error| error.to_string()))
            .map_err(|cause| format!("column `{name}`: {cause}"))
    }
}
