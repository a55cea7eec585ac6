//! Batches to new weights.
