//! What the model wrote, in OpenAI's parts: reasoning, content and tool calls.

use crate::tool_calls::{self, MARKS};
use reroll_protocol::{Call, Message, decoded};
use serde_json::Value;

const REASONING: [&str; 2] = ["<think>", "</think>"];

#[derive(Debug, Default, PartialEq)]
pub struct Reply {
    pub reasoning: String,
    pub content: String,
    /// Each as `{"name", "arguments"}`.
    pub calls: Vec<Value>,
}

/// How the text of one choice is read.
#[derive(Clone, Copy)]
pub(crate) struct Reading<'a> {
    pub call: &'a Call,
    pub starts_in_reasoning: bool,
    pub tool_calls_max: usize,
}

impl Reply {
    /// All that `text` says in answer to `call`.
    pub fn of(call: &Call, text: &str, starts_in_reasoning: bool) -> Self {
        Reading { call, starts_in_reasoning, tool_calls_max: usize::MAX }.read(text, true)
    }

    /// Whether a client has put this reply into its chat as `message`. Clients drop the reasoning,
    /// trim the content, and write the arguments anew.
    pub fn is_repeated_in(&self, message: &Message) -> bool {
        let is_same = |(own, theirs): (&Value, &Value)| {
            let theirs = &theirs["function"];
            own["name"] == theirs["name"] && own["arguments"] == decoded(&theirs["arguments"])
        };
        message.is_assistants()
            && message.text().trim() == self.content.trim()
            && message.calls().len() == self.calls.len()
            && self.calls.iter().zip(message.calls()).all(is_same)
    }
}

impl Reading<'_> {
    /// Of a text that is not yet whole, it gives only what no later token can take back.
    pub fn read(&self, text: &str, is_whole: bool) -> Reply {
        let stops = self.call.stop.iter().map(String::as_str);
        let mut text = before(text, stops, is_whole);
        let Some(chat) = self.call.input.chat() else {
            return Reply { content: text.to_owned(), ..Reply::default() };
        };

        let ([opening, closing], mut reply) = (REASONING, Reply::default());
        let opened = text.trim_start().strip_prefix(opening);
        if let Some(inside) = opened.or(self.starts_in_reasoning.then_some(text)) {
            if is_whole || opened.is_some() || !opening.starts_with(text.trim_start()) {
                reply.reasoning = before(inside, [closing], is_whole).trim().to_owned();
            }
            text = inside.split_once(closing).map_or("", |(_, rest)| rest.trim_start());
        } else if !is_whole && opening.starts_with(text.trim_start()) {
            text = "";
        }

        if !chat.tools.is_empty() && self.tool_calls_max > 0 {
            let calls = if is_whole { tool_calls::written(text, &chat.tools) } else { Vec::new() };
            // A botched call stays text. Agents would crash on it, and the model would never learn.
            if calls.iter().all(|call| tool_calls::is_sound(call, &chat.tools)) {
                reply.calls = calls.into_iter().take(self.tool_calls_max).collect();
            }
            if !is_whole || !reply.calls.is_empty() {
                let may_be_a_call = text.trim_start().starts_with('{');
                text = if may_be_a_call { "" } else { before(text, MARKS, is_whole).trim_end() };
            }
        }
        Reply { content: text.to_owned(), ..reply }
    }
}

/// The text up to the first of the `marks`, or up to where one may be about to begin.
fn before<'a, 'b>(
    text: &'a str,
    marks: impl IntoIterator<Item = &'b str>,
    is_whole: bool,
) -> &'a str {
    let end = |mark: &str| {
        let mut starts = (text.len().saturating_sub(mark.len())..text.len()).filter(|_| !is_whole);
        let begins_at = |&start: &usize| text.get(start..).is_some_and(|it| mark.starts_with(it));
        text.find(mark).or_else(|| starts.find(begins_at))
    };
    &text[..marks.into_iter().filter_map(end).min().unwrap_or(text.len())]
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
    use reroll_protocol::{Chat, Input};
    use serde_json::json;

    const ADD: &str = r#"{"name": "add", "arguments": {"a": 1}}"#;

    fn call() -> Call {
        let tools = vec![json!({"type": "function", "function": {"name": "add"}})];
        let input = Input::Chat(Chat { tools, ..Chat::default() });
        Call { input, max_tokens: None, stop: vec!["END".into(), "é!".into()] }
    }

    #[test]
    fn reasoning_content_and_calls_are_told_apart_and_a_botched_call_stays_text() {
        let text = format!("<think> hm </think>\nSure.\n<tool_call>{ADD}</tool_call>END more");
        let reply = Reply::of(&call(), &text, false);
        assert_eq!((&*reply.reasoning, &*reply.content), ("hm", "Sure."));
        assert_eq!(reply.calls, [json!({"name": "add", "arguments": {"a": 1}})]);
        for botched in ["<tool_call>{\"name\": </tool_call>", &ADD.replace("add", "sub")] {
            let as_text = Reply { content: botched.to_owned(), ..Reply::default() };
            assert_eq!(Reply::of(&call(), botched, false), as_text);
        }
        assert!(Reply::of(&call(), &format!("<tool_call>{ADD}"), true).calls.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn a_stream_never_shows_what_the_whole_reply_lacks(
            parts in vec(select(&[
                "<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", ADD, " ", "\n",
                "a", "é", "!", "<", "EN", "D", "{",
            ][..]), 0..8),
            starts_in_reasoning: bool,
        ) {
            let (call, text) = (call(), parts.concat());
            let reading = Reading { call: &call, starts_in_reasoning, tool_calls_max: 9 };
            let partial = text.char_indices().map(|(end, _)| reading.read(&text[..end], false));
            let stages = Vec::from_iter(partial.chain([reading.read(&text, true)]));
            for [earlier, later] in stages.array_windows() {
                prop_assert!(later.content.starts_with(&earlier.content), "{earlier:?} {later:?}");
                prop_assert!(later.reasoning.starts_with(&earlier.reasoning), "{earlier:?} {later:?}");
            }
        }
    }
}
