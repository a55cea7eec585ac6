//! An offline run's rows as groups, whose responses are the data's.

mod layouts;

use reroll_protocol::{Episode, EpisodeEnd, Finish, Group, PolicyVersion, Prompt, Response, Turn};
use reroll_text::{ChatTemplate, Exchange, Tokenizer, exchanges};
use serde_json::Value;

use layouts::Content;
pub(crate) use layouts::Layout;

pub(crate) struct Record {
    pub group: Group,
    /// Of its longest row. 0 if it has none, and then the remark says why.
    pub tokens: usize,
    pub remark: Option<&'static str>,
}

pub(crate) struct Encoder<'a> {
    pub layout: &'a Layout,
    pub template: &'a ChatTemplate,
    pub tokenizer: &'a Tokenizer,
}

impl Encoder<'_> {
    /// `prompt` has its row's columns and names, and gets its text and ids.
    pub fn encode(&self, prompt: Prompt) -> Result<Record, String> {
        let content = self.layout.read(&prompt.columns)?;
        let (responses, episodes) = Default::default();
        let mut group = Group { prompt, policy: PolicyVersion(0), responses, episodes };
        let mut remark = match content {
            Content::Unfit(why) => Some(why),
            Content::Chats(chats) => {
                chats
                    .iter()
                    .try_for_each(|chat| self.add(&mut group, chat))
                    .map_err(|error| error.to_string())?;
                (group.responses.len() < chats.len()).then_some("without a response")
            }
        };
        if remark.is_some() {
            return Ok(Record { group, tokens: 0, remark });
        }
        if self.layout.distils_prompt.is_some() {
            remark = self.fit(&mut group);
        }
        let tokens = group.sequences().iter().map(|row| row.ids.len()).max().unwrap_or(0);
        Ok(Record { group, tokens, remark })
    }

    fn add(&self, group: &mut Group, chat: &[Value]) -> reroll_text::Result<()> {
        let is_pair = self.layout.rejected.is_some();
        let is_taught = |&at: &usize| {
            let is_empty = content(&chat[at]).trim().is_empty() && chat[at]["tool_calls"].is_null();
            // Saying nothing is a response that can be rejected.
            if is_pair {
                at + 1 == chat.len()
            } else {
                chat[at]["role"] == "assistant" && !is_empty
            }
        };
        let positions = Vec::from_iter((1..chat.len()).filter(is_taught));
        let turns = exchanges(chat, positions.iter().copied(), self.template, self.tokenizer)?;
        let (Some(first), Some(&last)) = (turns.first(), positions.last()) else { return Ok(()) };
        if first.prompt_ids.is_empty() {
            return Ok(());
        }
        (group.prompt.text, group.prompt.ids) = (first.prompt.clone(), first.prompt_ids.clone());
        group.responses.push(Response {
            ids: turns.iter().flat_map(|turn| &turn.response_ids).copied().collect(),
            log_probs: Vec::new(),
            text: content(&chat[last]).to_owned(),
            finish: Finish::EndToken,
        });
        if turns.len() > 1 {
            group.prompt.ids.clear();
            group.episodes.push(episode(chat, &positions, turns));
        }
        Ok(())
    }

    /// Cuts a record that is too long on the right, if that leaves a label.
    fn fit(&self, group: &mut Group) -> Option<&'static str> {
        let (prompt, response) = (&mut group.prompt.ids, &mut group.responses[0]);
        if self.layout.distils_prompt == Some(true) {
            response.ids.splice(..0, prompt.drain(1..));
        }
        let room = self.layout.tokens_max.saturating_sub(prompt.len());
        (1..response.ids.len()).contains(&room).then(|| {
            response.ids.truncate(room);
            response.finish = Finish::Length;
            "are cut at sequence_length"
        })
    }
}

fn content(message: &Value) -> &str {
    message["content"].as_str().unwrap_or_default()
}

/// One row, unless the template rewrites earlier turns; each turn is then a row of its own.
fn episode(chat: &[Value], positions: &[usize], exchanges: Vec<Exchange>) -> Episode {
    let is_stepwise = exchanges[1..].iter().any(|turn| turn.joint_ids.is_none());
    let turn = |(exchange, &at): (Exchange, &usize)| Turn {
        observation: content(&chat[at - 1]).to_owned(),
        prompt_ids: exchange.joint_ids.filter(|_| !is_stepwise).unwrap_or(exchange.prompt_ids),
        tokens: exchange.response_ids.len(),
        response: content(&chat[at]).to_owned(),
        finish: Finish::EndToken,
        action: None,
        reward: 0.0,
    };
    let turns = exchanges.into_iter().zip(positions).map(turn).collect();
    let (final_observation, metrics) = Default::default();
    Episode {
        member: 0,
        is_stepwise,
        turns,
        final_observation,
        end: EpisodeEnd::Terminated,
        metrics,
    }
}
