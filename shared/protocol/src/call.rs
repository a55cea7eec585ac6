//! A call to the model through OpenAI's API, in the form that is left once its wording is read.

use crate::{Chat, Digest, EpisodeId, Response};
use serde::{Deserialize, Serialize};

/// Two calls are identical if all of this is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub input: Input,
    pub max_tokens: Option<usize>,
    /// Texts that end the reply.
    pub stop: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Input {
    /// The assistant takes a new turn.
    Chat(Chat),
    /// The assistant goes on with the last message, which is its own.
    Unfinished(Chat),
    Text(String),
    Ids(Vec<u32>),
}

impl Input {
    pub fn chat(&self) -> Option<&Chat> {
        if let Self::Chat(chat) | Self::Unfinished(chat) = self { Some(chat) } else { None }
    }
}

/// Why a call gets no reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    /// Frameworks know this refusal by OpenAI's opening words, and shorten their history.
    #[error(
        "This model's maximum context length is {limit} tokens, and the request needs {needed}"
    )]
    TooLong { needed: usize, limit: usize },
    /// Asking again may help.
    #[error("{0}")]
    Unavailable(String),
}

/// Names an agent's call within its round, whenever and in whatever order it is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallId {
    pub episode: EpisodeId,
    /// Of the [`Call`].
    pub digest: Digest,
    /// How many identical calls the episode has made before.
    pub repeat: u32,
}

/// An agent's call on its way to a rollout worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentCall {
    pub id: CallId,
    /// The row's tag, which selects the chat template.
    pub tag: String,
    pub call: Call,
    pub extends: Option<Extension>,
}

/// The earlier call that a call goes on from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extension {
    /// That call's prompt and sampled ids.
    pub ids: Vec<u32>,
    /// Where the new part begins: a message's index in a chat, and a byte's in a text.
    pub rest: usize,
}

/// The model's reply to an [`AgentCall`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub prompt_ids: Vec<u32>,
    /// Whether the prompt has opened the model's reasoning.
    pub starts_in_reasoning: bool,
    pub response: Response,
    /// What each sampled id adds to the text.
    pub pieces: Vec<String>,
}

/// The blob of a `CallsAnswered` event: the calls that were sampled together, in their order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AnsweredCalls(pub Vec<AnsweredCall>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AnsweredCall {
    pub id: CallId,
    /// A call whose prompt and sampled ids come before `prompt_ids`, and are not stored again.
    pub after: Option<CallId>,
    pub answer: Result<Answer, Refusal>,
}
