//! The large values that events name by digest. Sequences are ragged and hold no padding.

use crate::{Asked, Chat, Columns, Message, filled_column};
use crate::{Blobs, Digest, Episode, Failure, PolicyVersion, encode, get_blob};
use crate::{Reason, Response, Verdict};
use reroll_config::RecordColumns;
use reroll_config::{Config, DataArgs};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::ops::Range;

/// A prompt is stored twice each time that it is drawn, so larger columns go into a blob.
const INLINE_COLUMNS_BYTES_MAX: usize = 512;

/// The prompts of one rollout task, in sample order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prompts(pub Vec<Prompt>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    /// Position in its round, from 0. It is also the index of the group that answers it.
    pub index: u32,
    pub row_id: String,
    pub domain: String,
    /// Empty when the row has none.
    pub tag: String,
    /// As rendered by the template.
    pub text: String,
    pub ids: Vec<u32>,
    pub ground_truth: String,
    /// Every column of the row. Empty while they are in `stored_columns`.
    pub columns: Columns,
    /// The blob that holds large columns once, however often their row is drawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_columns: Option<Digest>,
}

impl Prompt {
    /// Moves the columns into a blob if they are large.
    pub fn store_columns(&mut self, blobs: &dyn Blobs) -> Result<(), Failure> {
        if self.stored_columns.is_none() {
            let bytes = encode(&self.columns);
            let is_large = bytes.len() > INLINE_COLUMNS_BYTES_MAX;
            self.stored_columns = is_large.then(|| blobs.put(&bytes)).transpose()?;
        }
        if self.stored_columns.is_some() {
            self.columns.clear();
        }
        Ok(())
    }

    /// Whoever reads `columns` or asks for the question calls this first.
    pub fn load_columns(&mut self, blobs: &dyn Blobs) -> Result<(), Failure> {
        if let Some(digest) = self.stored_columns {
            self.columns = get_blob(blobs, digest)?;
        }
        Ok(())
    }

    /// What the row asks, before any template. Its columns have to be loaded.
    pub fn asked(&self, config: &Config) -> Asked {
        let filled = |name: &Option<String>| filled_column(&self.columns, name.as_ref()?);
        let as_user = |value: &Value| Some(vec![Message::new("user", value.as_str()?)]);
        let named = |it: &DataArgs| {
            let chat = filled(&it.messages).or(filled(&it.prompt).filter(|it| it.is_array()));
            filled(&it.question).and_then(as_user).or_else(|| Message::list(chat?).ok())
        };
        let of_record =
            |it: &RecordColumns| filled_column(&self.columns, &it.prompt).and_then(as_user);
        // `reroll score` has no config that names the columns.
        let usual = || {
            let chats =
                ["messages", "prompt"].into_iter().filter_map(|name| self.columns.get(name));
            chats.filter(|_| self.ids.is_empty()).find_map(|chat| Message::list(chat).ok())
        };
        let messages = (config.plan().records().and_then(|(columns, _)| of_record(columns)))
            .or_else(|| named(&config.val_data_args()))
            .or_else(|| named(&config.actor_train.data_args))
            .or_else(usual);
        let chat = messages.and_then(|messages| Chat::of_row(messages, &self.columns).ok());
        chat.map_or_else(|| Asked::Text(self.text.clone()), Asked::Chat)
    }

    /// The last of the user's messages, or else the whole prompt.
    pub fn question(&self, config: &Config) -> String {
        let Asked::Chat(chat) = self.asked(config) else { return self.text.clone() };
        let last = chat.messages.iter().rfind(|message| message.role() == "user");
        last.map_or_else(|| self.text.clone(), Message::text)
    }
}

/// One prompt and its responses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub prompt: Prompt,
    /// The policy that was sampled.
    pub policy: PolicyVersion,
    pub responses: Vec<Response>,
    /// In an agentic run, one for each response, whose text is then its last turn's. The prompt has
    /// no ids, and its text is the first observation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub episodes: Vec<Episode>,
}

impl Group {
    /// The group in this blob, with its row's columns.
    pub fn load(blobs: &dyn Blobs, digest: Digest) -> Result<Self, Failure> {
        let mut group: Self = get_blob(blobs, digest)?;
        group.prompt.load_columns(blobs).map(|()| group)
    }
}

/// Another model's log-probs for one group, or the critic's values: a list for each response.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogProbs(pub Vec<Vec<f32>>);

/// What each teacher that covers a group made of it, by the teacher's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lessons(pub std::collections::BTreeMap<String, Lesson>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lesson {
    /// Of the tokens that the policy sampled.
    LogProbs(LogProbs),
    /// The `width` likeliest ids, and their logits, at each token of the group's one response.
    Likeliest { width: usize, ids: Vec<u32>, logits: Vec<f32> },
}

/// What one step trains on. Tokens stay in the group blobs that it names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// In sample order.
    pub groups: Vec<BatchGroup>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchGroup {
    /// A [`Group`].
    pub group: Digest,
    /// The reference model's [`LogProbs`], when the run has one.
    pub reference: Option<Digest>,
    /// One for each response.
    pub rows: Vec<BatchRow>,
    /// Present when the run has a critic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub critic: Option<CriticTargets>,
    /// The [`Lessons`], when the run has teachers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lessons: Option<Digest>,
}

/// What the critic learns from one group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CriticTargets {
    /// Its values when the advantages were computed, as [`LogProbs`].
    pub values: Digest,
    /// A list for each response, which is empty unless the row is kept.
    pub returns: Vec<Vec<f32>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchRow {
    /// None when the grader failed.
    pub score: Option<f64>,
    /// False when a mask drops the row from the policy loss.
    pub kept: bool,
    pub advantages: Advantages,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Advantages {
    /// The same for every response token.
    Uniform(f32),
    PerToken(Vec<f32>),
}

impl Advantages {
    pub fn mean(&self) -> f32 {
        match self {
            Self::Uniform(advantage) => *advantage,
            Self::PerToken(advantages) => advantages.iter().sum::<f32>() / advantages.len() as f32,
        }
    }

    pub fn at(&self, token: usize) -> f32 {
        match self {
            Self::Uniform(advantage) => *advantage,
            Self::PerToken(advantages) => advantages[token],
        }
    }
}

/// The tokens of one training row, as the model saw and sampled them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub ids: Vec<u32>,
    /// Where in `ids` the sampled ones lie. There is at least one span.
    pub spans: Vec<Range<usize>>,
    /// The response that they belong to.
    pub response: usize,
    /// Where they lie in that response's ids, and so in its log-probs and advantages.
    pub sampled: Range<usize>,
}

impl Group {
    /// Whether a response counts towards accuracy.
    pub fn is_correct(&self, verdict: &Verdict) -> bool {
        match self.episodes.is_empty() {
            true => verdict.score == Some(1.0),
            false => verdict.reason == Reason::Correct,
        }
    }

    /// Its training rows, in order.
    pub fn sequences(&self) -> Vec<Sequence> {
        let mut sequences = Vec::new();
        for (index, response) in self.responses.iter().enumerate() {
            let mut taken = 0;
            let mut add = |parts: &mut dyn Iterator<Item = (&Vec<u32>, usize)>| {
                let (mut ids, mut spans, first) = (Vec::new(), Vec::new(), taken);
                for (prompt, tokens) in parts {
                    ids.extend(prompt);
                    spans.push(ids.len()..ids.len() + tokens);
                    ids.extend(&response.ids[taken..taken + tokens]);
                    taken += tokens;
                }
                sequences.push(Sequence { ids, spans, response: index, sampled: first..taken });
            };
            match self.episodes.get(index) {
                None => add(&mut [(&self.prompt.ids, response.ids.len())].into_iter()),
                Some(episode) => episode.rows().for_each(|turns| {
                    add(&mut turns.iter().map(|turn| (&turn.prompt_ids, turn.tokens)))
                }),
            }
        }
        sequences
    }
}
