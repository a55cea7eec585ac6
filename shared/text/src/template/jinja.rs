//! Jinja as transformers sets it up, which is Python's in the details that end up in a prompt.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Value};
use regex::Regex;

use super::tojson::{raised, tojson};
use crate::{Error, Result, Tokenizer};

/// The variables that stand where a `{% generation %}` block begins and ends. They are undefined,
/// and so print nothing, unless the blocks are being looked for.
pub(super) const BLOCK_VARIABLES: [&str; 2] = ["reroll_block_start", "reroll_block_end"];

static GENERATION_TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(\{%[-+]?)\s*(end)?generation\s*([-+]?%\})").expect("the pattern is valid")
});

pub(super) fn environment(tokenizer: &Tokenizer, now_ms: u64) -> Result<Environment<'static>> {
    let now = Timestamp::try_from(UNIX_EPOCH + Duration::from_millis(now_ms))
        .map_err(|error| {
            Error::Input(format!("the time for chat templates is out of range: {error}"))
        })?
        .to_zoned_datetime(TimeZone::UTC);
    let mut environment = Environment::new();
    environment.set_syntax(
        SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failure)?,
    );
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", tojson);
    // Templates guard `tools` with this test, which in Python is false for none.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_function("raise_exception", |message: String| Err::<Value, _>(raised(message)));
    environment.add_function("strftime_now", move |format: String| {
        jiff::fmt::strtime::format(format, &now).map_err(|error| raised(error.to_string()))
    });
    for (name, token) in &tokenizer.named_tokens {
        environment.add_global(name.clone(), token.clone());
    }
    Ok(environment)
}

/// The template in the Jinja that minijinja reads.
pub(super) fn translated(source: &str) -> Cow<'_, str> {
    GENERATION_TAG.replace_all(source, |tag: &regex::Captures| {
        // Block tags on both sides keep the template's handling of white space as it was.
        let variable = BLOCK_VARIABLES[usize::from(tag.get(2).is_some())];
        format!("{} if true %}}{{{{ {variable} }}}}{{% endif {}", &tag[1], &tag[3])
    })
}

pub(super) fn failure(error: minijinja::Error) -> Error {
    let cause = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
    let place = error.line().map(|line| format!(" on its line {line}")).unwrap_or_default();
    Error::Input(format!("the chat template fails{place}: {cause}"))
}
