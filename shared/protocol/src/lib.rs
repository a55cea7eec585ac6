//! What the services say to each other and what a run stores: events, tasks, blobs and their
//! encoding. The types in `event`, `verdict`, `blob`, `response`, `episode`, `call`, `inputs` and `ids`
//! are the stored format: add fields with `#[serde(default)]`, and never rename or remove one.

mod blob;
mod blob_store;
mod call;
mod chat;
mod codec;
mod columns;
mod conversation;
mod digest;
mod episode;
mod event;
mod failure;
mod folder;
mod followed;
mod ids;
mod inputs;
mod local_model;
mod message;
mod own_result;
mod queue;
mod response;
mod service;
mod task;
mod verdict;

pub use blob::*;
pub use blob_store::*;
pub use call::*;
pub use chat::*;
pub use codec::*;
pub use columns::*;
pub use conversation::*;
pub use digest::*;
pub use episode::*;
pub use event::*;
pub use failure::*;
pub use folder::*;
pub use followed::*;
pub use ids::*;
pub use inputs::*;
pub use local_model::*;
pub use message::*;
pub use own_result::*;
pub use queue::*;
pub use response::*;
pub use service::*;
pub use task::*;
pub use verdict::*;
