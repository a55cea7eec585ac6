//! A request's choices, as far as their tokens have come.

use crate::reply::Reading;
use crate::request::Request;
use crate::{Begun, Desk, Order, Outbox, Reply, Token, Update};
use reroll_protocol::{Digest, Finish, Refusal, encode};
use serde_json::{Value, json};
use std::time::UNIX_EPOCH;
use tokio::sync::mpsc::UnboundedReceiver;

/// Dropping it tells the sampler that nobody waits any more.
pub struct Choices {
    pub request: Request,
    pub model: String,
    /// In seconds since the Unix epoch.
    pub created: u64,
    pub all: Vec<Choice>,
    inbox: UnboundedReceiver<(usize, Update)>,
}

#[derive(Clone, Default)]
pub struct Choice {
    pub begun: Begun,
    pub tokens: Vec<Token>,
    pub finish: Option<Finish>,
    text: String,
}

impl Choices {
    /// Returns once every prompt is accepted, so that a refusal can still have its status.
    pub async fn order(request: Request, model: String, desk: Desk) -> Result<Self, Refusal> {
        let ((outbox, inbox), count) = (Outbox::new(), request.count);
        for (at, call) in request.calls.iter().enumerate() {
            let (wishes, outbox) = (request.wishes.clone(), outbox.starting_at(at * count));
            desk(Order { call: call.clone(), count, wishes, outbox });
        }
        drop(outbox);
        let all = vec![Choice::default(); request.calls.len() * count];
        let created = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut choices = Self { request, model, created, all, inbox };
        while choices.all.iter().any(|choice| choice.begun.prompt_ids.is_empty()) {
            choices.advance().await?;
        }
        Ok(choices)
    }

    pub fn is_finished(&self) -> bool {
        self.all.iter().all(|choice| choice.finish.is_some())
    }

    /// Waits for the next update, and says which choice it was for.
    pub async fn advance(&mut self) -> Result<usize, Refusal> {
        let gone = || Refusal::Unavailable("the request was given up".to_owned());
        let (index, update) = self.inbox.recv().await.ok_or_else(gone)?;
        let choice = &mut self.all[index];
        match update {
            Update::Begun(begun) => choice.begun = begun,
            Update::Token(token) => {
                choice.text += if token.is_end { "" } else { &token.text };
                choice.tokens.push(token);
            }
            Update::Finished(finish) => choice.finish = Some(finish),
            Update::Refused(refusal) => return Err(refusal),
        }
        Ok(index)
    }

    pub fn reply(&self, index: usize) -> Reply {
        let (choice, request) = (&self.all[index], &self.request);
        let reading = Reading {
            call: &request.calls[index / request.count],
            starts_in_reasoning: choice.begun.starts_in_reasoning,
            tool_calls_max: request.tool_calls_max,
        };
        reading.read(&choice.text, choice.finish.is_some())
    }

    /// An id for a part of a choice. Mistral's templates take only nine letters or digits.
    pub fn id(&self, index: usize, part: usize) -> String {
        format!(
            "{:.9}",
            Digest::of(&encode(&(self.all[index].begun.salt, index, part))).to_string()
        )
    }

    /// The tokens of the prompts, and those that were sampled.
    pub fn token_counts(&self) -> (usize, usize) {
        let prompts =
            self.all.iter().step_by(self.request.count).map(|it| it.begun.prompt_ids.len());
        (prompts.sum(), self.all.iter().map(|choice| choice.tokens.len()).sum())
    }

    pub fn usage(&self) -> Value {
        let (prompt, sampled) = self.token_counts();
        json!({"prompt_tokens": prompt, "completion_tokens": sampled, "total_tokens": prompt + sampled})
    }
}
