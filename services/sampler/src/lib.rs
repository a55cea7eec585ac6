//! Data sets to tokenized prompts.
