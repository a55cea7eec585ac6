//! The two ways of computing with weights. Neither uses the other.

pub(crate) mod cpu;
pub(crate) mod device;
