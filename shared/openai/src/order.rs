//! What the server asks of whoever samples, and what it gets back.

use reroll_protocol::{Call, Digest, Finish, Refusal};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// `count` samples for one prompt.
pub struct Order {
    pub call: Call,
    pub count: usize,
    pub wishes: Wishes,
    pub outbox: Outbox,
}

/// How the client would like it sampled. In training, the run's settings win.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<usize>,
    pub repetition_penalty: Option<f64>,
    pub seed: Option<u64>,
    /// A field that asks for a way of sampling which no engine here has.
    pub unsupported: Option<&'static str>,
    /// How many of the likeliest tokens to list beside each one.
    pub alternatives: usize,
    /// Whether the prompt's tokens are wanted too, and if so, whether with their log-probs.
    pub echo: Option<bool>,
}

/// Each sample gets `Begun`, its tokens and `Finished`, unless the order is `Refused`.
#[derive(Clone, Debug)]
pub enum Update {
    Begun(Begun),
    Token(Token),
    Finished(Finish),
    Refused(Refusal),
}

#[derive(Clone, Debug, Default)]
pub struct Begun {
    pub prompt_ids: Vec<u32>,
    pub starts_in_reasoning: bool,
    /// The prompt's tokens, if they were asked for.
    pub echo: Vec<Token>,
    /// The reply's ids derive from it, so that a recorded answer gets the same ones again.
    pub salt: Digest,
}

#[derive(Clone, Debug, Default)]
pub struct Token {
    pub id: u32,
    /// What it adds to the text. An end token is spelled out here, but is no part of a reply.
    pub text: String,
    pub is_end: bool,
    pub log_prob: Option<f32>,
    /// The likeliest tokens in its place, in order.
    pub alternatives: Vec<(String, f32)>,
}

/// Takes an order's updates. The orders of one request share a channel.
#[derive(Clone)]
pub struct Outbox {
    first_choice: usize,
    updates: UnboundedSender<(usize, Update)>,
}

impl Outbox {
    pub fn new() -> (Self, UnboundedReceiver<(usize, Update)>) {
        let (updates, inbox) = unbounded_channel();
        (Self { first_choice: 0, updates }, inbox)
    }

    pub(crate) fn starting_at(&self, first_choice: usize) -> Self {
        Self { first_choice, ..self.clone() }
    }

    /// False if the client has gone.
    pub fn send(&self, sample: usize, update: Update) -> bool {
        self.updates.send((self.first_choice + sample, update)).is_ok()
    }

    pub fn refuse(&self, refusal: Refusal) {
        self.send(0, Update::Refused(refusal));
    }

    pub fn is_closed(&self) -> bool {
        self.updates.is_closed()
    }
}
