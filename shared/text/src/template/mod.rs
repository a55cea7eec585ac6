//! Chat templates: from a [`Chat`] to the text and the tokens that transformers gives for it.

mod audit;
mod habits;
mod jinja;
mod tojson;
mod transcript;

use reroll_config::Config;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use minijinja::value::Serde;
use minijinja::{Environment, Value};
use reroll_protocol::{Chat, Failure, Inputs, Message};
use serde_json::Map;

use crate::{Error, Result, Tokenizer};
use habits::Habits;
use jinja::failure;
pub use transcript::Transcript;

/// The names have no extension, so nothing is escaped.
const DEFAULT: &str = "default";
const TOOL_USE: &str = "tool_use";

const CHATML: &str = "{% for message in messages %}\
    <|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

const ONE_USER_MESSAGE: &str = "{% if messages | length != 1 or messages[0].role != 'user' %}\
    {{ raise_exception('the template `empty` takes exactly one user message') }}{% endif %}";

const OPENS_REASONING: &str = "{% if add_generation_prompt %}{{ '<think>\\n' }}{% endif %}";
const THINKING: &str = "enable_thinking";

pub struct ChatTemplate {
    environment: Environment<'static>,
    source: String,
    /// Variables that hold unless a chat sets them.
    defaults: Map<String, serde_json::Value>,
    /// The tokenizer's end tokens, as text.
    end_tokens: Vec<String>,
    habits: OnceLock<Habits>,
    pub(crate) reads_the_time: bool,
}

/// Something about a chat that its author may not expect. It completes "3 of 100 rows …".
pub type Remark = &'static str;

impl ChatTemplate {
    /// The names that [`ChatTemplate::named`] knows. All but `chatml_tools` are ROLL's.
    pub const NAMES: [&str; 7] =
        ["native", "qwen2_5", "qwen3", "longcot_V3", "chatml", "chatml_tools", "empty"];

    /// The template that a run's config calls `name`, with the run's variables.
    pub fn of_run(
        name: &str,
        (config, inputs): (&Config, &Inputs),
        tokenizer: &Tokenizer,
        now_ms: u64,
    ) -> std::result::Result<Self, Failure> {
        let mut template = match inputs.templates.get(name) {
            Some(file) => {
                let source = String::from_utf8(file.read()?)
                    .map_err(|_| Error::Input("this is not UTF-8; save the file as UTF-8".into()));
                let template =
                    source.and_then(|source| Self::from_jinja(&source, tokenizer, now_ms));
                template.map_err(|error| Error::bad_file(&file.path, error))?
            }
            None => Self::named(name, tokenizer, now_ms)?,
        };
        template.defaults.extend(config.chat_template_kwargs.clone());
        // As in ROLL, a turn of an episode has no reasoning unless that is asked for.
        if config.plan().environments().is_some() {
            template.defaults.entry(THINKING).or_insert(false.into());
        }
        Ok(template)
    }

    /// A template by name. `now_ms`, since the Unix epoch, is the only time that it can see, so a
    /// prompt that mentions the date is the same whenever it is rendered.
    pub fn named(name: &str, tokenizer: &Tokenizer, now_ms: u64) -> Result<Self> {
        let in_folder = |error: Error| Error::bad_file(&tokenizer.folder, error);
        let own = |ending: &str| {
            let source = tokenizer.own_templates.get(DEFAULT).ok_or_else(|| {
                Error::Input(format!("the model has no chat template, which `{name}` needs; use `chatml` or a .jinja file"))
            })?;
            // Jinja drops a template's last newline, which must not come back before the ending.
            let source =
                if ending.is_empty() { source } else { source.trim_end_matches(['\r', '\n']) };
            let mut template = Self::from_jinja(&format!("{source}{ending}"), tokenizer, now_ms)?;
            if let Some(source) = tokenizer.own_templates.get(TOOL_USE) {
                template.add(TOOL_USE, &format!("{source}{ending}"))?;
            }
            Ok(template)
        };
        match name {
            "native" | "qwen2_5" => own("").map_err(in_folder),
            "qwen3" => {
                let defaults = Map::from_iter([(THINKING.into(), true.into())]);
                Ok(Self { defaults, ..own("").map_err(in_folder)? })
            }
            "longcot_V3" => own(OPENS_REASONING).map_err(in_folder),
            "chatml" => Self::from_jinja(CHATML, tokenizer, now_ms),
            "chatml_tools" => {
                Self::from_jinja(include_str!("chatml_tools.jinja"), tokenizer, now_ms)
            }
            "empty" => {
                let mut template = Self::from_jinja(CHATML, tokenizer, now_ms)?;
                // These are found first, since the guard refuses the chats that find them.
                template.habits();
                template.add(DEFAULT, &format!("{ONE_USER_MESSAGE}{CHATML}")).map(|()| template)
            }
            _ => Err(Error::Input(format!(
                "there is no chat template `{name}`; use one of {}, or a .jinja file",
                Self::NAMES.join(", ")
            ))),
        }
    }

    /// A template from Jinja source, written as for transformers.
    pub fn from_jinja(source: &str, tokenizer: &Tokenizer, now_ms: u64) -> Result<Self> {
        let end_tokens = tokenizer.eos_ids().iter().map(|&id| tokenizer.decode(&[id]));
        let mut template = Self {
            environment: jinja::environment(tokenizer, now_ms)?,
            source: source.trim_start_matches('\u{feff}').to_owned(),
            defaults: Map::new(),
            end_tokens: end_tokens
                .filter(|it| !matches!(it.as_deref(), Ok("")))
                .collect::<Result<_>>()?,
            habits: OnceLock::new(),
            reads_the_time: false,
        };
        template.add(DEFAULT, &template.source.clone())?;
        Ok(template)
    }

    fn add(&mut self, name: &'static str, source: &str) -> Result<()> {
        // Python's Jinja reads every line ending as `\n`.
        let source = jinja::translated(&source.replace("\r\n", "\n")).into_owned();
        self.reads_the_time |= source.contains("strftime_now");
        self.environment.add_template_owned(name, source).map_err(failure)
    }

    /// Jinja that renders in transformers as this template does here, with no variables passed.
    /// None if the model's own template does so already.
    pub fn source_for_export(&self, tokenizer: &Tokenizer) -> Option<String> {
        let read = self.defaults.iter().filter(|(name, _)| self.source.contains(*name));
        let mut source = String::from_iter(read.map(|(name, value)| {
            format!(
                "{{%- if {name} is not defined %}}{{%- set {name} = {value} %}}{{%- endif %}}\n"
            )
        }));
        source += &self.source;
        Some(source).filter(|it| Some(it) != tokenizer.own_templates.get(DEFAULT))
    }

    /// The token with which the template closes the assistant's turn, if that is one token.
    pub(crate) fn closing_token(&self, tokenizer: &Tokenizer) -> Option<u32> {
        tokenizer.added_token(habits::last_tag(&self.habits().closing)?)
    }

    /// The chat, ready for the model to go on. If it ends in a message of the assistant's, the model
    /// continues that message.
    pub fn prompt(&self, chat: &Chat) -> Result<(String, Vec<Remark>)> {
        let mut chat = self.habits().adapted(chat)?;
        let is_prefilled = chat.messages.last().is_some_and(Message::is_assistants);
        let text = self.render(&chat, !is_prefilled)?;
        let mut remarks = self.audit(&chat, &text, !is_prefilled)?.remarks;
        let Some(last) = chat.messages.last_mut().filter(|_| is_prefilled) else {
            return Ok((text, remarks));
        };

        let cannot = |why| {
            Error::Input(format!(
                "it ends in a message of the assistant's, which the model cannot continue: {why}"
            ))
        };
        if !last.calls().is_empty() {
            return Err(cannot("it has tool calls, and no results follow"));
        }
        // The space shows whether the template trims a message, as it then would trim this one.
        let mark = format!("{} ", audit::MARK);
        audit::mark_end(last, &mark);
        let marked = self.render(&chat, false)?;
        let end =
            marked.rfind(audit::MARK).ok_or_else(|| cannot("the chat template leaves it out"))?;
        let text = if marked[end..].starts_with(&mark) {
            &marked[..end]
        } else {
            marked[..end].trim_end()
        };
        remarks.push("end in a message of the assistant's, which the model continues; if that is the answer, remove it");
        Ok((text.to_owned(), remarks))
    }

    /// Refuses a chat that the template would not show in full before a new turn.
    pub fn check(&self, chat: &Chat) -> Result<()> {
        let chat = self.habits().adapted(chat)?;
        self.audit(&chat, &self.render(&chat, true)?, true).map(drop)
    }

    /// The chat, followed by the opening of a new turn of the assistant's. Nothing is checked.
    pub fn new_turn(&self, chat: &Chat) -> Result<String> {
        self.render(&self.habits().adapted(chat)?, true)
    }

    /// The finished chat.
    pub fn text(&self, chat: &Chat) -> Result<String> {
        self.render(&self.habits().adapted(chat)?, false)
    }

    fn habits(&self) -> &Habits {
        self.habits
            .get_or_init(|| Habits::of(&|chat| self.render(chat, false).ok(), &self.end_tokens))
    }

    fn render(&self, chat: &Chat, add_generation_prompt: bool) -> Result<String> {
        let variables = self.defaults.iter().chain(&chat.variables);
        let mut context = BTreeMap::from([("documents", Value::from(()))]);
        context.extend(variables.map(|(name, value)| (name.as_str(), Value::from(Serde(value)))));
        let tools = Some(&chat.tools).filter(|tools| !tools.is_empty());
        context.extend([
            ("messages", Value::from(Serde(&chat.messages))),
            ("tools", Value::from(Serde(tools))),
            ("add_generation_prompt", Value::from(add_generation_prompt)),
        ]);
        let for_tools = tools.and_then(|_| self.environment.get_template(TOOL_USE).ok());
        let template = for_tools.map_or_else(|| self.environment.get_template(DEFAULT), Ok);
        template.and_then(|template| template.render(context)).map_err(failure)
    }
}
