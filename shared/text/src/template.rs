//! Chats into prompt text, with the Jinja settings and helpers that transformers uses.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Value};
use regex::Regex;

use crate::tojson::{raised, tojson};
use crate::{Error, Result, Tokenizer};

/// The name has no extension, so nothing is escaped.
const ENTRY: &str = "chat template";

const CHATML: &str = "{% for message in messages %}\
    <|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

const ONE_USER_MESSAGE: &str = "{% if messages | length != 1 or messages[0].role != 'user' %}\
    {{ raise_exception('the template `empty` takes exactly one user message') }}{% endif %}";

/// These tags only mark the assistant's text for transformers' masks.
static GENERATION_TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(\{%[-+]?)\s*(end)?generation\s*([-+]?%\})").expect("the pattern is valid")
});

pub struct ChatTemplate {
    environment: Environment<'static>,
    after_generation_prompt: &'static str,
}

impl ChatTemplate {
    /// The names that [`ChatTemplate::named`] knows, which are ROLL's.
    pub const NAMES: [&str; 6] = ["native", "qwen2_5", "qwen3", "longcot_V3", "chatml", "empty"];

    /// A template by name. `now_ms`, since the Unix epoch, is the only time that it can see, so a
    /// prompt that mentions the date is the same whenever it is rendered.
    pub fn named(name: &str, tokenizer: &Tokenizer, now_ms: u64) -> Result<Self> {
        let own = || match &tokenizer.own_template {
            Some(source) => Self::from_jinja(source, tokenizer, now_ms)
                .map_err(|error| Error::bad_file(&tokenizer.folder, error)),
            None => Err(Error::bad_file(
                &tokenizer.folder,
                format!(
                    "the model has no chat template, which `{name}` needs; use `chatml` or a .jinja file"
                ),
            )),
        };
        match name {
            "native" | "qwen2_5" => own(),
            "qwen3" => own().map(|mut template| {
                template.environment.add_global("enable_thinking", true);
                template
            }),
            "longcot_V3" => Ok(Self { after_generation_prompt: "<think>\n", ..own()? }),
            "chatml" => Self::from_jinja(CHATML, tokenizer, now_ms),
            "empty" => Self::from_jinja(&format!("{ONE_USER_MESSAGE}{CHATML}"), tokenizer, now_ms),
            _ => Err(Error::Input(format!(
                "there is no chat template `{name}`; use one of {}, or a .jinja file",
                Self::NAMES.join(", ")
            ))),
        }
    }

    /// A template from Jinja source, written as for transformers.
    pub fn from_jinja(source: &str, tokenizer: &Tokenizer, now_ms: u64) -> Result<Self> {
        let now = Timestamp::try_from(UNIX_EPOCH + Duration::from_millis(now_ms))
            .map_err(|error| {
                Error::Input(format!("the time for chat templates is out of range: {error}"))
            })?
            .to_zoned_datetime(TimeZone::UTC);
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .build()
                .map_err(failure)?,
        );
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", tojson);
        // Templates guard `tools` with this test, which in Python is false for none.
        environment
            .add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment
            .add_function("raise_exception", |message: String| Err::<Value, _>(raised(message)));
        environment.add_function("strftime_now", move |format: String| {
            jiff::fmt::strtime::format(format, &now).map_err(|error| raised(error.to_string()))
        });
        for (name, token) in &tokenizer.named_tokens {
            environment.add_global(*name, token.clone());
        }
        // Python's Jinja reads every line ending as `\n`.
        let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let source = GENERATION_TAG.replace_all(&source, |tag: &regex::Captures| {
            format!(
                "{} {} {}",
                &tag[1],
                if tag.get(2).is_some() { "endif" } else { "if true" },
                &tag[3]
            )
        });
        environment.add_template_owned(ENTRY, source.into_owned()).map_err(failure)?;
        Ok(Self { environment, after_generation_prompt: "" })
    }

    /// The chat, followed by the opening of the assistant's turn.
    pub fn render_prompt(&self, messages: &[serde_json::Value]) -> Result<String> {
        Ok(self.render(context(messages, true))? + self.after_generation_prompt)
    }

    /// As [`ChatTemplate::render_prompt`] for a turn of an episode: with tools, and without
    /// reasoning unless the template's name asks for it.
    pub(crate) fn render_turn(
        &self,
        messages: &[serde_json::Value],
        tools: &[serde_json::Value],
    ) -> Result<String> {
        let mut context = context(messages, true);
        if self.environment.globals().all(|(name, _)| name != "enable_thinking") {
            context.insert("enable_thinking", Value::from(false));
        }
        if !tools.is_empty() {
            context.insert("tools", Value::from(Serde(tools)));
        }
        Ok(self.render(context)? + self.after_generation_prompt)
    }

    /// The chat alone.
    pub fn render_chat(&self, messages: &[serde_json::Value]) -> Result<String> {
        self.render(context(messages, false))
    }

    fn render(&self, context: Context) -> Result<String> {
        self.environment
            .get_template(ENTRY)
            .and_then(|template| template.render(context))
            .map_err(failure)
    }
}

type Context = BTreeMap<&'static str, Value>;

fn context(messages: &[serde_json::Value], add_generation_prompt: bool) -> Context {
    BTreeMap::from([
        ("messages", Value::from(Serde(messages))),
        ("add_generation_prompt", Value::from(add_generation_prompt)),
        ("tools", Value::from(())),
        ("documents", Value::from(())),
    ])
}

fn failure(error: minijinja::Error) -> Error {
    let cause = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
    let place = error.line().map(|line| format!(" on its line {line}")).unwrap_or_default();
    Error::Input(format!("the chat template fails{place}: {cause}"))
}
