//! Tokenizers, chat templates and hub downloads.
