//! Everything between a model's name and its tokens: hub downloads, tokenizers and chat
//! templates.

mod dialogue;
mod error;
mod folder;
mod hub;
mod resolve;
mod template;
mod tojson;
mod tokenizer;
mod transcript;

pub use dialogue::Dialogue;
pub use error::{Error, Result};
pub use folder::{COMPANION_FILES, context_length, vocab_size};
pub use hub::{Hub, is_at_hand, peek_model};
pub use resolve::{model_source, resolve_model, resolve_model_with};
pub use template::ChatTemplate;
pub use tokenizer::Tokenizer;
pub use transcript::{Exchange, exchanges};
