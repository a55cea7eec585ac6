//! The reward service: one verdict for each response of a group.

pub mod audit;
mod code;
mod grader;
mod http;
mod ifeval;
mod judge;
mod letter;
mod math;
mod own;
mod reward_model;
mod service;
mod text;
mod workers;

pub use grader::RowCheck;
pub use grader::{Grader, Grading, Outcome};
pub use service::RewardService;
pub use workers::{check_row, hosted_workers};
