//! How a cohort of episodes reaches the policy. The environment's side has only text; the rollout
//! service keeps each episode's tokens and cache, so sampled ids are never tokenized again.

use crate::{AgentCall, Answer, Refusal, Response};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PolicyRequest {
    /// Comes first, and is answered by `Begun`.
    Begin,
    /// Answered by `Moves`. `ended` are the episodes that have ended since the last such request.
    Turn {
        cues: Vec<Cue>,
        ended: Vec<EpisodeId>,
    },
    /// As `Turn`, for agents. Answered by `Answers`.
    Calls {
        calls: Vec<AgentCall>,
        ended: Vec<EpisodeId>,
    },
    /// One user message to the `reward` role's judge, answered by `Judgement`.
    Judge(String),
    End,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PolicyReply {
    /// An exact worker repeats its results only if it is sent the same cues together.
    Begun {
        is_exact: bool,
    },
    /// The model's move for each cue, or None if that episode's context is full.
    Moves(Vec<Option<Move>>),
    Answers(Vec<Result<Answer, Refusal>>),
    /// None if the request does not fit in the judge's context.
    Judgement(Option<String>),
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EpisodeId {
    /// [`Prompt::index`](crate::Prompt::index).
    pub group: u32,
    pub member: u32,
}

/// What one episode says to the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cue {
    pub episode: EpisodeId,
    pub tag: String,
    /// The turn's number, from 0. Repeating a number discards that turn and all later ones.
    pub turn: usize,
    pub words: Words,
    pub max_new_tokens: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Words {
    /// Starts a new conversation. `tools` are JSON schemas, for the chat template.
    Opening {
        system: Option<String>,
        user: String,
        tools: Vec<Value>,
    },
    User(String),
    Tool(String),
}

/// The model's answer to a [`Cue`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    /// As [`Turn::prompt_ids`](crate::Turn::prompt_ids).
    pub prompt_ids: Vec<u32>,
    pub response: Response,
    /// The response's text with its end token, which is what an environment reads.
    pub spoken: String,
}
