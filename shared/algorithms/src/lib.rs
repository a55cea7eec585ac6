//! Rewards to advantages, and losses with their gradients.
