//! OpenAI's API, as a server. It turns each request into [`Order`]s, and their tokens into a reply.
//! `reroll api` gives the orders to an engine, and an environment worker to an agent's episode.

mod choices;
mod completions;
mod order;
mod reply;
mod request;
mod responses;
mod server;
pub mod tool_calls;

pub use order::{Begun, Order, Outbox, Token, Update, Wishes};
pub use reply::Reply;
pub use server::{Desk, Reception, serve};
