//! The rows of SFT, DPO and distillation as groups, whose responses are the data's.

mod layouts;

use reroll_protocol::{Episode, EpisodeEnd, Finish, Group, PolicyVersion, Prompt, Response, Turn};
use reroll_text::{PolicyText, Remark, Transcript};

pub(crate) use layouts::Layout;
use layouts::{Content, Example};

pub(crate) struct Record {
    pub group: Group,
    /// The length of its longest row. 0 if it has none, and then the first remark says why.
    pub tokens: usize,
    pub remarks: Vec<Remark>,
}

pub(crate) struct Encoder<'a> {
    pub layout: &'a Layout,
    pub text: &'a PolicyText,
    /// The chat template's name.
    pub template: &'a str,
}

impl Encoder<'_> {
    /// `prompt` has its row's columns and names, and gets its text and ids.
    pub fn encode(&self, prompt: Prompt) -> Result<Record, String> {
        let content = self.layout.read(&prompt.columns)?;
        let (responses, episodes) = Default::default();
        let group = Group { prompt, policy: PolicyVersion(0), responses, episodes };
        let unfit = |group, tokens, why| Ok(Record { group, tokens, remarks: vec![why] });
        let mut rows = match content {
            Content::Unfit(why) => return unfit(group, 0, why),
            Content::Examples(all) => {
                all.into_iter().map(|it| self.tokenize(it)).collect::<Result<Vec<_>, _>>()?
            }
        };
        if rows.iter().any(|row| row.spans.is_empty()) {
            // The tokenizer gives up on a very long text, perhaps before the response.
            let length = rows.iter().map(|row| row.ids.len()).max().unwrap_or(0);
            return unfit(
                group,
                if length > self.layout.tokens_max { length } else { 0 },
                "without a response",
            );
        }
        let finish = self
            .layout
            .distils_prompt
            .map_or(Finish::EndToken, |whole| self.fit(&mut rows[0], whole));
        let mut remarks = Vec::from_iter(rows.iter().flat_map(|row| row.remarks.iter().copied()));
        remarks.sort_unstable();
        remarks.dedup();
        let tokens = rows.iter().flat_map(|row| &row.spans).map(|span| span.end).max().unwrap_or(0);
        let group = self.fill(group, &rows, finish).map_err(|error| error.to_string())?;
        Ok(Record { group, tokens, remarks })
    }

    fn tokenize(&self, example: Example) -> Result<Transcript, String> {
        // Saying nothing is a response that can be rejected, but not one to imitate.
        let (tokenizer, keeps_empty) = (&self.text.tokenizer, self.layout.rejected.is_some());
        let transcript = match example {
            Example::Text { completion, .. } if completion.trim().is_empty() && !keeps_empty => {
                Ok(Transcript::default())
            }
            Example::Text { prompt, completion } => {
                Transcript::of_text(&prompt, &completion, tokenizer)
            }
            Example::Chat(mut chat) => {
                chat.messages
                    .iter_mut()
                    .for_each(|it| it.is_taught &= keeps_empty || !it.is_empty());
                let template =
                    self.text.template(self.template).map_err(|failure| failure.message)?;
                template.transcript(&chat, tokenizer)
            }
        };
        transcript.map_err(|error| error.to_string())
    }

    /// Gives a row for distillation its one span, and cuts it on the right if that leaves a label.
    fn fit(&self, row: &mut Transcript, distils_prompt: bool) -> Finish {
        if row.spans.drain(..row.spans.len() - 1).len() > 0 && !distils_prompt {
            row.remarks
                .push("have several turns of the assistant's, of which only the last is distilled");
        }
        let (span, most) = (&mut row.spans[0], self.layout.tokens_max);
        if distils_prompt {
            span.start = 1;
        }
        if !(span.start + 1..span.end).contains(&most) {
            return Finish::EndToken;
        }
        span.end = most;
        row.remarks.push("are cut at sequence_length");
        Finish::Length
    }

    /// Rows that are one response to the same prompt are stored so. Others are stored as episodes,
    /// with a turn for each span.
    fn fill(
        &self,
        mut group: Group,
        rows: &[Transcript],
        finish: Finish,
    ) -> reroll_text::Result<Group> {
        let tokenizer = &self.text.tokenizer;
        let prompt = &rows[0].ids[..rows[0].spans[0].start];
        let is_plain =
            rows.iter().all(|row| row.spans.len() == 1 && row.ids[..row.spans[0].start] == *prompt);
        group.prompt.text = tokenizer.decode(prompt)?;
        group.prompt.ids = if is_plain { prompt.to_vec() } else { Vec::new() };
        for row in rows {
            let (mut turns, mut end) = (Vec::new(), 0);
            for span in &row.spans {
                let prompt_ids = row.ids[end..span.start].to_vec();
                let (observation, response) = (
                    tokenizer.decode(&prompt_ids)?,
                    tokenizer.decode_response(&row.ids[span.clone()])?,
                );
                turns.push(Turn {
                    observation,
                    prompt_ids,
                    tokens: span.len(),
                    response,
                    finish,
                    action: None,
                    reward: 0.0,
                    call: None,
                });
                end = span.end;
            }
            let ids = row.spans.iter().flat_map(|span| &row.ids[span.clone()]).copied().collect();
            let text = turns.last().map(|turn| turn.response.clone()).unwrap_or_default();
            group.responses.push(Response {
                ids,
                log_probs: Vec::new(),
                text,
                finish,
                routes: Vec::new(),
            });
            let (final_observation, metrics) = Default::default();
            let (member, end) = (group.episodes.len() as u32, EpisodeEnd::Terminated);
            let episode = Episode {
                member,
                is_stepwise: false,
                turns,
                final_observation,
                end,
                metrics,
                verdict: None,
            };
            group.episodes.extend((!is_plain).then_some(episode));
        }
        Ok(group)
    }
}
