//! Everything between a model's name and its tokens: hub downloads, tokenizers and chat
//! templates.

mod dialogue;
mod error;
mod export;
mod folder;
mod hub;
mod pieces;
mod policy;
mod resolve;
mod template;
mod tokenizer;

pub use dialogue::{Dialogue, continuation};
pub use error::{Error, Result};
pub use export::export_text;
pub use folder::{
    ADAPTER_CONFIG, ADAPTER_WEIGHTS, class_name, context_length, is_companion_file,
    is_stored_in_bf16, padding_id, vocab_size,
};
pub use hub::{Hub, HubDataset, is_at_hand, is_hub_name, peek_model};
pub use pieces::Pieces;
pub use policy::PolicyText;
pub use resolve::{
    Adapter, find_adapter, model_source, resolve_model, resolve_model_with, source_in,
};
pub use template::{ChatTemplate, Remark, Transcript};
pub use tokenizer::Tokenizer;
