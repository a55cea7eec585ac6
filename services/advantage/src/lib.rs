//! Scored groups to a training batch.
