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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// What the environment showed. Turns with equal observations count as the same state.
    pub observation: String,
    /// The tokens between the previous turn's sampled ids and this one's. In a stepwise episode,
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
    /// Scores the episode by the sum of its rewards. It is correct if its `success` metric, or
    /// without one that sum, is at least 1.
    pub fn verdict(&self) -> Verdict {
        if let EpisodeEnd::Failed(_) = self.end {
            return Verdict::GRADER_ERROR;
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
        self.turns.chunks(if self.is_stepwise { 1 } else { self.turns.len().max(1) })
    }
}
