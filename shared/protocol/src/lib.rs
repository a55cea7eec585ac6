//! What the services say to each other and what a run stores: events, tasks, blobs and their
//! encoding. The types in `event`, `blob`, `episode`, `inputs` and `ids` are the stored format: add
//! fields with `#[serde(default)]`, and never rename or remove one.

mod blob;
mod chat;
mod codec;
mod conversation;
mod digest;
mod episode;
mod event;
mod folder;
mod ids;
mod inputs;
mod message;
mod service;
mod task;

pub use blob::*;
pub use chat::*;
pub use codec::*;
pub use conversation::*;
pub use digest::*;
pub use episode::*;
pub use event::*;
pub use folder::*;
pub use ids::*;
pub use inputs::*;
pub use message::*;
pub use service::*;
pub use task::*;
