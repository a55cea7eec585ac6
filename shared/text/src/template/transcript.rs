//! A finished chat as training tokens. The whole chat is rendered and tokenized at once, as in
//! transformers, and the assistant's turns are then found in it.

use std::ops::Range;

use reroll_protocol::{Chat, Message};

use super::audit::{MARK, common_prefix, mark_end, mark_start};
use super::habits::last_tag;
use super::jinja::BLOCK_VARIABLES;
use super::{ChatTemplate, Remark};
use crate::{Error, Result, Tokenizer};

/// Unicode keeps these for a program's own use, so no text has them.
const BLOCK_MARKS: [char; 2] = ['\u{fdd0}', '\u{fdd1}'];

#[derive(Debug, Default)]
pub struct Transcript {
    pub ids: Vec<u32>,
    /// The tokens that carry a loss, in order. No two spans touch, and none has the first token.
    pub spans: Vec<Range<usize>>,
    pub remarks: Vec<Remark>,
}

impl Transcript {
    /// Text without a template: a loss on `completion`, and on the end token that is added to it.
    pub fn of_text(prompt: &str, completion: &str, tokenizer: &Tokenizer) -> Result<Self> {
        let text = format!("{prompt}{completion}");
        let mut transcript = Self::new(&text, vec![(prompt.len()..text.len(), true)], tokenizer)?;
        let begin = tokenizer.missing_begin(&transcript.ids);
        transcript.ids.splice(..0, begin.iter().copied());
        let shift =
            |span: &mut Range<usize>| *span = span.start + begin.len()..span.end + begin.len();
        transcript.spans.iter_mut().for_each(shift);
        Ok(transcript.without_first_token())
    }

    /// Each of `spans` is in bytes, and says whether it needs an end token.
    fn new(text: &str, spans: Vec<(Range<usize>, bool)>, tokenizer: &Tokenizer) -> Result<Self> {
        let (mut ids, offsets) = tokenizer.encode_with_offsets(text)?;
        let mut found: Vec<Range<usize>> = Vec::new();
        for (bytes, needs_end) in spans {
            // A token that lies only partly in a span belongs to it.
            let start =
                offsets.partition_point(|token| token.0 < bytes.start && token.1 <= bytes.start);
            let mut end = offsets.partition_point(|token| token.0 < bytes.end).max(start);
            let has_end = end > start && tokenizer.eos_ids().contains(&ids[end - 1]);
            if let Some(end_token) = tokenizer.end_token().filter(|_| needs_end && !has_end) {
                ids.splice(end.., [end_token]);
                end += 1;
            }
            match found.last_mut() {
                Some(last) if last.end >= start => last.end = last.end.max(end),
                _ => found.extend((start < end).then_some(start..end)),
            }
        }
        Ok(Self { ids, spans: found, remarks: Vec::new() })
    }

    /// Nothing comes before it that it could be predicted from.
    fn without_first_token(mut self) -> Self {
        self.spans.iter_mut().for_each(|span| span.start = span.start.max(1));
        self.spans.retain(|span| !span.is_empty());
        self
    }
}

impl ChatTemplate {
    /// The chat's tokens, with a loss on each message that `is_taught`.
    pub fn transcript(&self, chat: &Chat, tokenizer: &Tokenizer) -> Result<Transcript> {
        let chat = self.habits().adapted(chat)?;
        let text = self.render(&chat, false)?;
        let audit = self.audit(&chat, &text, false)?;

        // Where each message begins. The next one's beginning is as far as a turn can reach.
        let mut starts = audit.starts;
        for at in (0..starts.len()).filter(|&at| chat.messages[at].is_assistants()) {
            starts[at] = Some(self.turn_start(&chat, at, &text, &starts)?);
        }
        let (blocks, mut spans) = (self.generation_blocks(&chat, &text), Vec::new());
        for at in (0..starts.len()).filter(|&at| chat.messages[at].is_taught) {
            let start = starts[at].unwrap_or_default();
            let limit =
                starts[at + 1..].iter().flatten().next().map_or(text.len(), |&it| it.max(start));
            if let Some(blocks) = &blocks {
                let next_turn =
                    (at + 1..starts.len()).find(|&it| chat.messages[it].is_assistants());
                let limit = next_turn.and_then(|it| starts[it]).unwrap_or(text.len());
                let own = blocks.iter().filter(|it| it.start < limit && it.end > start);
                spans.extend(own.map(|block| (block.clone(), false)));
            } else {
                // Without a closing mark of the template's, the model would never learn to stop.
                let needs_end = at + 1 == starts.len() && self.habits().closing.is_empty();
                spans.push((start..self.turn_end(&chat, at, &text, start..limit)?, needs_end));
                spans.extend(
                    self.text_after_results(&chat, at, &text, limit)?.map(|it| (it, false)),
                );
            }
        }
        let transcript = Transcript::new(&text, spans, tokenizer)?.without_first_token();
        Ok(Transcript { remarks: audit.remarks, ..transcript })
    }

    /// What the template itself marks as the assistant's, if it marks anything.
    fn generation_blocks(&self, chat: &Chat, text: &str) -> Option<Vec<Range<usize>>> {
        let mut chat = self.source.contains("endgeneration").then(|| chat.clone())?;
        let marks = BLOCK_VARIABLES.into_iter().zip(BLOCK_MARKS);
        chat.variables.extend(marks.map(|(name, mark)| (name.into(), mark.to_string().into())));
        let (mut plain, mut blocks, mut start) = (String::new(), Vec::new(), 0);
        for character in self.render(&chat, false).ok()?.chars() {
            match BLOCK_MARKS.iter().position(|mark| *mark == character) {
                Some(0) => start = plain.len(),
                Some(_) => blocks.push(start..plain.len()),
                None => plain.push(character),
            }
        }
        (plain == text && !blocks.is_empty()).then_some(blocks)
    }

    /// Where the model would have begun to write message `at`: at the end of the generation prompt.
    fn turn_start(
        &self,
        chat: &Chat,
        at: usize,
        text: &str,
        starts: &[Option<usize>],
    ) -> Result<usize> {
        let mut before = Chat { messages: chat.messages[..at].to_vec(), ..chat.clone() };
        let Ok(prompt) = self.render(&before, true) else {
            // Some templates have no prompt without a message of the user's. The content has to do.
            let mut marked = chat.clone();
            mark_start(&mut marked.messages[at]);
            return Ok(common_prefix(text, &self.render(&marked, false)?));
        };
        if text.starts_with(&prompt) {
            return Ok(prompt.len());
        }
        // Earlier turns may look different once they are past, so the two texts are compared only
        // from the last message before this one that is not the assistant's.
        let (mut in_text, mut in_prompt) = (0, 0);
        if let Some(anchor) =
            (0..at).rfind(|&it| !chat.messages[it].is_assistants() && starts[it].is_some())
        {
            mark_start(&mut before.messages[anchor]);
            in_text = starts[anchor].unwrap_or_default();
            in_prompt = common_prefix(&prompt, &self.render(&before, true)?);
        }
        let mut shared =
            &text[in_text..in_text + common_prefix(&text[in_text..], &prompt[in_prompt..])];
        if in_prompt + shared.len() < prompt.len() {
            // The prompt opens the turn in another way. A tag that both only begin alike, and the
            // opening of the reasoning, are then the assistant's to write.
            let unclosed = shared.rfind('<').filter(|&it| !shared[it..].contains(['>', ' ', '\n']));
            shared = &shared[..unclosed.unwrap_or(shared.len())];
            shared = shared.trim_end().strip_suffix("<think>").unwrap_or(shared);
        }
        Ok(in_text + shared.len())
    }

    /// Some templates show the text of a message that calls tools only after the tools' results,
    /// which begin at `results`.
    fn text_after_results(
        &self,
        chat: &Chat,
        at: usize,
        text: &str,
        results: usize,
    ) -> Result<Option<Range<usize>>> {
        let message = &chat.messages[at];
        if message.calls().is_empty() || message.text().trim().is_empty() {
            return Ok(None);
        }
        let place = |mark: &dyn Fn(&mut Message)| {
            let mut marked = chat.clone();
            mark(&mut marked.messages[at]);
            self.render(&marked, false).map(|marked| common_prefix(text, &marked))
        };
        let (start, end) = (place(&mark_start)?, place(&|it| mark_end(it, MARK))?);
        let closing = Some(&self.habits().closing).filter(|it| text[end..].starts_with(*it));
        Ok((results < start && start < end).then(|| start..end + closing.map_or(0, String::len)))
    }

    /// The end of the mark that closes message `at`, which lies `within` this part of the text.
    fn turn_end(&self, chat: &Chat, at: usize, text: &str, within: Range<usize>) -> Result<usize> {
        let habits = self.habits();
        let finished =
            self.render(&Chat { messages: chat.messages[..=at].to_vec(), ..chat.clone() }, false)?;
        let finished = finished.strip_suffix(&habits.epilogue).unwrap_or(&finished).trim_end();
        let end_tokens = || self.end_tokens.iter().map(String::as_str);
        if text.starts_with(finished) && finished.len() <= within.end {
            // Where the next role's tag is what ends a turn, the model has to write that tag.
            let is_closed = end_tokens().any(|it| finished.ends_with(it));
            let next = end_tokens()
                .find(|it| !is_closed && text[finished.len()..within.end].starts_with(it));
            return Ok((finished.len() + next.map_or(0, str::len)).max(within.start));
        }
        let last_words =
            &finished[finished.floor_char_boundary(finished.len().saturating_sub(8))..];
        let closing = last_tag(finished).unwrap_or(last_words);
        let marks = end_tokens().chain(habits.early_closing.as_deref()).chain([closing]);
        let end =
            marks.filter_map(|mark| Some(text[within.clone()].rfind(mark)? + mark.len())).max();
        end.map(|end| within.start + end).ok_or_else(|| {
            Error::Input(format!(
                "cannot tell where the chat template ends message {}; put {{% generation %}} and {{% endgeneration %}} around the assistant's text in it",
                at + 1
            ))
        })
    }
}
