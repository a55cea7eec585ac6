//! From a call through OpenAI's API to the tokens that the model reads.

use reroll_protocol::{Chat, Extension, Input, Refusal};
use reroll_text::{ChatTemplate, Tokenizer, continuation};

pub const REASONING_START: &str = "<think>";
/// More than enough to spell [`REASONING_START`] and the space after it.
const OPENING_TOKENS: usize = 16;

pub fn opens_reasoning(prompt: &str) -> bool {
    prompt.trim_end().ends_with(REASONING_START)
}

pub struct Prompted {
    pub ids: Vec<u32>,
    pub starts_in_reasoning: bool,
}

/// The tokens of `input`, which leave room for at least one more within `context`. If it `extends`
/// an earlier call, they begin with that one's. The template is an error if the model lacks it.
pub fn tokenize(
    (input, extends): (&Input, Option<&Extension>),
    context: usize,
    template: Result<&ChatTemplate, String>,
    tokenizer: &mut Tokenizer,
) -> Result<Prompted, Refusal> {
    let invalid = |error: reroll_text::Error| Refusal::Invalid(error.to_string());
    let template = template.map_err(Refusal::Invalid);
    let ids = match (input, extends) {
        (Input::Chat(chat), _) => new_turn((chat, extends), template?, tokenizer),
        (Input::Unfinished(chat), _) => {
            template?.prompt(chat).and_then(|it| tokenizer.encode(&it.0))
        }
        (Input::Text(text), Some(Extension { ids, rest })) => {
            tokenizer.encode(&text[*rest..]).map(|added| [&ids[..], &added].concat())
        }
        (Input::Text(text), None) => tokenizer.encode_prompt(text),
        (Input::Ids(ids), _) => Ok(ids.clone()),
    };
    let ids = ids.map_err(invalid)?;
    match ids.iter().max() {
        None => return Err(Refusal::Invalid("the prompt has no tokens".to_owned())),
        Some(&id) if matches!(input, Input::Ids(_)) && id as usize >= tokenizer.id_count() => {
            return Err(Refusal::Invalid(format!("the model has no token with the id {id}")));
        }
        Some(_) if ids.len() >= context => {
            return Err(Refusal::TooLong { needed: ids.len() + 1, limit: context });
        }
        Some(_) => {}
    }
    let ending =
        tokenizer.decode(&ids[ids.len().saturating_sub(OPENING_TOKENS)..]).map_err(invalid)?;
    Ok(Prompted { starts_in_reasoning: input.chat().is_some() && opens_reasoning(&ending), ids })
}

fn new_turn(
    (chat, extends): (&Chat, Option<&Extension>),
    template: &ChatTemplate,
    tokenizer: &mut Tokenizer,
) -> reroll_text::Result<Vec<u32>> {
    template.check(chat)?;
    // Where the template cannot be cut after a reply, the call becomes a row of its own.
    if let Some(Extension { ids, rest }) = extends
        && let Ok(added) = continuation(ids, (chat, rest - 1), template, tokenizer)
    {
        return Ok([&ids[..], &added].concat());
    }
    tokenizer.encode_chat(chat, |chat| template.new_turn(chat))
}
