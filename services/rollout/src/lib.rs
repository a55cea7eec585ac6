//! Prompts to responses.
