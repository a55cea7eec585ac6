//! How many GPUs this process can use.

#[cfg(feature = "torch")]
pub fn gpus() -> usize {
    reroll_model::Site::gpus().unwrap_or(0)
}

#[cfg(not(feature = "torch"))]
pub fn gpus() -> usize {
    0
}
