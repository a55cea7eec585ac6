//! One response, as it was sampled or as the data has it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Response {
    /// As sampled, the end token included. Empty only in an episode that failed at once.
    pub ids: Vec<u32>,
    /// The sampler's, one for each id. Empty if the response is the data's.
    pub log_probs: Vec<f32>,
    /// Decoded, without the end token.
    pub text: String,
    pub finish: Finish,
    /// For each id, a checksum of the experts that the built-in sampler went through, if there are any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<u32>,
}

impl Response {
    /// Adds an episode's next turn, whose text and finish become the episode's.
    pub fn append(&mut self, turn: &Self) {
        self.ids.extend(&turn.ids);
        self.log_probs.extend(&turn.log_probs);
        self.routes.extend(&turn.routes);
        (self.text, self.finish) = (turn.text.clone(), turn.finish);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    #[default]
    EndToken,
    StopString,
    /// Cut off at the response limit.
    Length,
}
