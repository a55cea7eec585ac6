//! The page behind `reroll view`.
