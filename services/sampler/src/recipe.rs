//! How one row's columns become a prompt. Errors name the column; the caller adds the place.

use std::collections::BTreeMap;

use reroll_config::{AGENT_DOMAIN, Config, DataArgs, RECORDS_DOMAIN, RewardWorker};
use reroll_protocol::{Chat, Failure, Inputs, Message, Prompt, column};
use reroll_text::{PolicyText, Remark};
use serde::Serialize;
use serde_json::Value;

use crate::columns::{listed, messages, missing, present, reference_text, scalar};
use crate::formats::{Answers, Columns, Wanted};
use crate::records::{Encoder, Layout, Record};

/// Where verl's files have what is otherwise in `ground_truth` and in `tag`.
const VERL_COLUMNS: [(&str, &str); 2] =
    [("ground_truth", "reward_model.ground_truth"), ("tag", "data_source")];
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
    default_template: String,
    template_of_tag: BTreeMap<String, String>,
    domain_of_tag: BTreeMap<String, String>,
    workers: BTreeMap<String, RewardWorker>,
    /// Present in an offline run.
    records: Option<Layout>,
    /// An agent makes its own prompts from the row.
    has_agent: bool,
}

impl Settings {
    pub fn new(config: &Config, columns: &DataArgs) -> Self {
        let mut domain_of_tag = BTreeMap::new();
        for (domain, reward) in &config.rewards {
            domain_of_tag
                .extend(reward.tag_included.iter().map(|tag| (tag.clone(), domain.clone())));
        }
        Self {
            records: Layout::new(config, columns),
            has_agent: config.plan().agent().is_some(),
            messages: columns.messages.clone(),
            question: columns.question.clone(),
            prompt: columns.prompt.clone(),
            ground_truth: columns.ground_truth.clone(),
            ground_truth_after: columns.ground_truth_after.clone(),
            tag: columns.tag.clone(),
            id: columns.id.clone(),
            default_template: config.default_template().to_owned(),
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
            other_prompts: &[],
        }
    }

    /// The optional columns that a key names, each after its key. A default is no such name.
    pub fn named_columns(&self) -> Vec<(&'static str, &str)> {
        let with_default =
            [("ground_truth", &self.ground_truth), ("tag", &self.tag), ("id", &self.id)];
        let is_read = |key: &str| self.records.is_none() || key == "id";
        let own = with_default.into_iter().filter(|(key, name)| key != name && is_read(key));
        let of_records = self.records.iter().flat_map(Layout::named_columns);
        own.map(|(key, name)| (key, name.as_str())).chain(of_records).collect()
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
        let tag = scalar(columns, or_verls(columns, &self.tag))?.unwrap_or_default();
        let domain = self.domain(columns, &tag)?;
        Ok(Label { id: scalar(columns, &self.id)?.unwrap_or(default_id), tag, domain })
    }

    fn domain(&self, columns: &Columns, tag: &str) -> Result<String, String> {
        let domains = || listed(self.workers.keys());
        if self.workers.is_empty() {
            return Ok(AGENT_DOMAIN.to_owned());
        }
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
        let name = or_verls(columns, &self.ground_truth);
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
        let (name, worker) = (or_verls(columns, &self.ground_truth), self.workers.get(domain));
        if worker.is_some_and(|it| it.needs_ground_truth()) {
            return self.answer(columns)?.ok_or_else(|| missing(columns, name));
        }
        let text = reference_text(columns, name).unwrap_or_default();
        let cut = worker.is_some_and(|it| it.is_own())
            && self.ground_truth_after.is_some()
            && !text.is_empty();
        if cut { self.answer(columns).map(Option::unwrap_or_default) } else { Ok(text) }
    }

    /// The text of a `question` or `prompt` column, without the answer if it holds that too.
    fn plain_text<'a>(&self, columns: &'a Columns, name: &str) -> Result<&'a str, String> {
        let text = match column(columns, name) {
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

/// A column with its default name may lie where verl has it.
pub(crate) fn or_verls<'a>(columns: &Columns, name: &'a str) -> &'a str {
    let has = |name| column(columns, name).is_some();
    let verls =
        VERL_COLUMNS.into_iter().find(|(usual, verls)| *usual == name && !has(name) && has(verls));
    verls.map_or(name, |(_, verls)| verls)
}

/// What to add to the question of APPS, TACO or LiveCodeBench. Only their `starter_code` names the
/// function that the tests call.
fn starter_code(columns: &Columns, question: &str, worker: Option<&RewardWorker>) -> String {
    let has = |name| present(columns, name).is_some();
    let is_contest = worker == Some(&RewardWorker::Code)
        && (has("input_output") || has("public_test_cases"))
        && !["test_cases", "test_list", "test"].into_iter().any(has);
    let code = reference_text(columns, "starter_code")
        .filter(|code| is_contest && !question.contains(code));
    code.map(|code| format!("\n\n```python\n{code}\n```")).unwrap_or_default()
}

struct Label {
    id: String,
    tag: String,
    domain: String,
}

pub(crate) struct Recipe {
    settings: Settings,
    text: PolicyText,
}

impl Recipe {
    pub fn new(
        settings: Settings,
        (config, inputs): (&Config, &Inputs),
        now_ms: u64,
        counted_tokens: usize,
    ) -> Result<Self, Failure> {
        let mut text = PolicyText::load(config, inputs, now_ms)?;
        text.tokenizer = text.tokenizer.giving_up_after(counted_tokens);
        // With other columns, it takes a row to show whether a template is needed.
        if settings.messages.is_some() || settings.question.is_some() {
            config.templates().into_iter().try_for_each(|name| text.template(name).map(drop))?;
        }
        Ok(Self { settings, text })
    }

    /// A record's row with its responses, from what [`Recipe::prompt`] gave.
    pub fn record(&self, prompt: Prompt) -> Result<Record, String> {
        let layout = self.settings.records.as_ref().ok_or("the run has no records")?;
        Encoder { layout, text: &self.text, template: &self.settings.default_template }
            .encode(prompt)
    }

    pub fn has_records(&self) -> bool {
        self.settings.records.is_some()
    }

    pub fn reads_the_time(&self) -> bool {
        self.text.reads_the_time()
    }

    pub fn has_agent(&self) -> bool {
        self.settings.has_agent
    }

    /// The prompt's `index` is left at 0. That of a record has no text yet.
    pub fn prompt(
        &self,
        columns: Columns,
        default_id: String,
    ) -> Result<(Prompt, Vec<Remark>), String> {
        // What an agent does with an image's column is its own affair.
        if !self.has_agent() {
            reroll_protocol::check_text_only(&columns)?;
        }
        let Label { id: row_id, tag, domain } = self.settings.label(&columns, default_id)?;
        if self.has_records() {
            return Ok((Prompt { row_id, domain, columns, ..Prompt::default() }, Vec::new()));
        }
        let (text, ids, remarks) =
            if self.has_agent() { Default::default() } else { self.text(&columns, &tag, &domain)? };
        let ground_truth = self.settings.ground_truth(&columns, &domain)?;
        Ok((
            Prompt { row_id, domain, tag, text, ids, ground_truth, columns, ..Prompt::default() },
            remarks,
        ))
    }

    /// An empty prompt gets no tokens, so that the length filter drops it.
    fn text(
        &self,
        columns: &Columns,
        tag: &str,
        domain: &str,
    ) -> Result<(String, Vec<u32>, Vec<Remark>), String> {
        let (settings, tokenizer) = (&self.settings, &self.text.tokenizer);
        let name = settings.prompt_column().ok_or("data_args names no column for the prompt")?;
        let in_column = |cause: &dyn std::fmt::Display| format!("column `{name}`: {cause}");
        let is_list =
            settings.prompt.is_some() && column(columns, name).is_some_and(Value::is_array);
        let messages = if settings.messages.is_some() || is_list {
            messages(columns, name)?
        } else {
            match settings.plain_text(columns, name)? {
                text if text.trim().is_empty() => return Ok(Default::default()),
                text if settings.question.is_some() => {
                    let starter = starter_code(columns, text, settings.workers.get(domain));
                    vec![Message::new("user", format!("{text}{starter}"))]
                }
                text => {
                    let ids = tokenizer.encode_prompt(text).map_err(|error| in_column(&error))?;
                    return Ok((text.to_owned(), ids, Vec::new()));
                }
            }
        };
        let template = settings.template_of_tag.get(tag).unwrap_or(&settings.default_template);
        let template = self.text.template(template).map_err(|failure| failure.message)?;
        let (text, remarks) = template
            .prompt(&Chat::of_row(messages, columns)?)
            .map_err(|error| in_column(&error))?;
        let ids = tokenizer.encode(&text).map_err(|error| in_column(&error))?;
        Ok((text, ids, remarks))
    }
}
