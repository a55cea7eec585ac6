//! What a [`Group`](crate::Group) stores of its episodes.

use crate::{Finish, Metrics, Reason, Verdict};
use serde::{Deserialize, Serialize};

/// The column of an episode's [`Prompt`](crate::Prompt) that holds its seed.
pub const SEED_COLUMN: &str = "seed";
/// The column that holds `roll_math`'s problem.
pub const QUESTION_COLUMN: &str = "question";
/// The metric by which an environment says that an episode was won.
pub const SUCCESS_METRIC: &str = "success";

/// One played episode. Its [`Response`](crate::Response) holds the sampled ids of all its turns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    /// The episode's number within its group, counting the spare members too.
    pub member: u32,
    /// Whether each turn is a conversation, and a training row, of its own.
    pub is_stepwise: bool,
    pub turns: Vec<Turn>,
    /// What the last turn led to, which the model never saw.
    pub final_observation: String,
    pub end: EpisodeEnd,
    /// The metrics that the environment reported, aggregated over all turns.
    pub metrics: Metrics,
    /// What an agent made of its own episode, in place of rewards for its turns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// What the environment showed. Turns with equal observations count as the same state.
    pub observation: String,
    /// The tokens between the previous turn's sampled ids and this one's. In a row's first turn,
    /// the whole prompt.
    pub prompt_ids: Vec<u32>,
    /// How many ids were sampled.
    pub tokens: usize,
    /// The sampled text, without the end token.
    pub response: String,
    pub finish: Finish,
    /// The action that the environment read from the response, if it reported one.
    pub action: Option<String>,
    pub reward: f64,
    /// Present if it is an agent's call. An agent's turns lie row by row, not in the order of time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<CallPlace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallPlace {
    /// In the order of the answers, from 0.
    pub number: usize,
    /// The episode's training row that it belongs to, from 0.
    pub row: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EpisodeEnd {
    Terminated,
    TurnLimit,
    ContextFull,
    /// Why its last attempt failed. It has no score.
    Failed(String),
}

impl Episode {
    pub fn failure(&self) -> Option<&str> {
        if let EpisodeEnd::Failed(cause) = &self.end { Some(cause) } else { None }
    }

    /// Scores the episode by the sum of its rewards. It is correct if its `success` metric, or
    /// without one that sum, is at least 1.
    pub fn verdict(&self) -> Verdict {
        if self.failure().is_some() {
            return Verdict::GRADER_ERROR;
        }
        if let Some(verdict) = &self.verdict {
            return verdict.clone();
        }
        let score = self.turns.iter().fold(0.0, |sum, turn| sum + turn.reward);
        let is_won = self.metrics.get(SUCCESS_METRIC).unwrap_or(&score) >= &1.0;
        Verdict::new(score, if is_won { Reason::Correct } else { Reason::Wrong })
    }

    /// Sampled tokens per row.
    pub fn response_length(&self) -> f64 {
        let tokens: usize = self.turns.iter().map(|turn| turn.tokens).sum();
        tokens as f64 / self.rows().count().max(1) as f64
    }

    /// The turns of each of its rows.
    pub fn rows(&self) -> impl Iterator<Item = &[Turn]> {
        let row = |turn: &Turn| turn.call.map(|call| call.row);
        self.turns.chunk_by(move |a, b| !self.is_stepwise && row(a) == row(b))
    }
}
