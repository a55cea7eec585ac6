//! A finished chat as training tokens: each assistant turn just as the model would have read and
//! written it.

use serde_json::Value;

use crate::{ChatTemplate, Error, Result, Tokenizer};

/// One assistant turn.
pub struct Exchange {
    /// Everything before it, as the template renders it.
    pub prompt: String,
    /// The ids of `prompt`.
    pub prompt_ids: Vec<u32>,
    /// If `prompt` goes on from the end of the turn before: the ids in between.
    pub joint_ids: Option<Vec<u32>>,
    /// With the end token, and without what the template puts after that.
    pub response_ids: Vec<u32>,
}

/// The turns whose messages lie at these `positions` of the chat.
pub fn exchanges(
    chat: &[Value],
    positions: impl IntoIterator<Item = usize>,
    template: &ChatTemplate,
    tokenizer: &Tokenizer,
) -> Result<Vec<Exchange>> {
    let (mut exchanges, mut so_far) = (Vec::new(), None::<String>);
    for at in positions {
        let prompt = template.render_prompt(&chat[..at])?;
        let (whole, content) = (template.render_chat(&chat[..=at])?, &chat[at]["content"]);
        let content = content.as_str().unwrap_or_default().trim();
        // Some templates open a turn that is asked for differently from one that is finished.
        let by_content =
            || whole.rfind(content).map(|start| &whole[start..]).filter(|_| !content.is_empty());
        let rest =
            whole.strip_prefix(&prompt).or_else(by_content).filter(|rest| rest.contains(content));
        let rest = rest.ok_or_else(|| {
            Error::Input(format!("the chat template leaves out or changes message {}", at + 1))
        })?;
        let (response, response_ids) = closed(rest, content, tokenizer)?;
        let joint = so_far.as_ref().and_then(|so_far| prompt.strip_prefix(so_far));
        let joint_ids = joint.map(|joint| tokenizer.encode(joint)).transpose()?;
        so_far = Some(format!("{prompt}{response}"));
        let prompt_ids = tokenizer.encode_prompt(&prompt)?;
        exchanges.push(Exchange { prompt, prompt_ids, joint_ids, response_ids });
    }
    Ok(exchanges)
}

/// The text and ids of a turn up to the template's closing mark, or the end token if it has none.
fn closed(rest: &str, content: &str, tokenizer: &Tokenizer) -> Result<(String, Vec<u32>)> {
    let ends = tokenizer.eos_ids().iter().map(|&id| tokenizer.decode(&[id]));
    let ends = ends.collect::<Result<Vec<_>>>()?;
    let after_end = |end: &String| Some(rest.rfind(end)? + end.len());
    let text = match ends.iter().filter_map(after_end).max() {
        Some(length) => rest[..length].to_owned(),
        None if rest.trim() == content => {
            format!("{rest}{}", ends.first().map_or("", String::as_str))
        }
        None => rest.strip_suffix('\n').unwrap_or(rest).to_owned(),
    };
    let ids = tokenizer.encode(&text)?;
    Ok((text, ids))
}
