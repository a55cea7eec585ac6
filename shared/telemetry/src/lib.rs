//! Prometheus metrics and the health route.

mod health;
pub mod names;
mod probe;
mod server;

pub use health::{Pulse, Watch};
pub use probe::probe;
pub use server::{await_last_scrape, serve};
