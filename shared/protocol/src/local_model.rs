//! How a grader reaches a language model in its own process.

use crate::{Asked, Failure, Job};

/// A domain's local judge or reward model, as the job's config and inputs name it.
pub trait LocalModel: Send + Sync {
    /// The greedy reply to each request, which is one user message. `None` stands for a request
    /// that leaves no room for a reply in the model's context.
    ///
    /// If there are `choices`, the reply is the one that the model is likeliest to begin with,
    /// unless it is a model that reasons first.
    fn replies(
        &self,
        job: &Job<'_>,
        domain: &str,
        requests: &[String],
        choices: &[String],
    ) -> Result<Vec<Option<ChatReply>>, Failure>;

    /// The reward model's output for each response to what was `asked`. `None` stands for a chat that
    /// does not fit in the model's context.
    fn ratings(
        &self,
        job: &Job<'_>,
        domain: &str,
        asked: &Asked,
        responses: &[&str],
    ) -> Result<Vec<Option<f32>>, Failure>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChatReply {
    pub text: String,
    /// The prompt opened a reasoning block, so the text starts inside it.
    pub starts_in_reasoning: bool,
    /// It reached its limit of tokens.
    pub is_cut_off: bool,
}
