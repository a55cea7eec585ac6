//! The transformer, its KV cache and its weights.
