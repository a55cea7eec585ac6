//! The network on the CPU's own kernels, with a backward pass written by hand. The same inputs and
//! thread count always give the same bits.

pub(crate) mod critic;
pub(crate) mod decode;
mod head;
pub(crate) mod model;
mod network;
mod recall;
pub(crate) mod sizes;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;
