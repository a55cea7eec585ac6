//! One file for each pipeline, which tells its step from the draw of prompts to the batch. What
//! follows the batch is the same for all, and is in `pending.rs`: train, and save when it is due.
//!
//! A step is a function from how far its round has come to the tasks that can run now. It is called
//! again after every event, so it never waits and never remembers.

mod agent;
mod agentic;
mod distill;
mod dpo;
mod rlvr;
mod sft;

use super::open_round::OpenRound;
use reroll_config::{Config, Plan};
use reroll_protocol::{GroupRef, Queue, Round, Shard, Task};

#[derive(Debug)]
pub(crate) struct Pipeline {
    pub step: fn(&OpenRound<'_>) -> Vec<Task>,
    pub validation: fn(&OpenRound<'_>) -> Vec<Task>,
    /// The task that finds the responses to a shard of prompts.
    pub respond: fn(Shard) -> Task,
    /// None if the responses are the data's own.
    pub grading: Option<Grading>,
    /// Its queues besides the common ones: sampler, advantage, trainer and reward.
    pub queues: &'static [Queue],
    /// The key that names its held-out data.
    pub validation_key: &'static str,
    /// ROLL's further names for the durations of a step.
    pub timings: &'static [(&'static str, Phase)],
}

/// How responses get their scores, and what can be done when that fails.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grading {
    pub score: fn(Round, GroupRef) -> Task,
    /// Who failed, and on what: both go into the reason for a pause.
    pub failure_words: [&'static str; 2],
    /// Whether a new score needs a new response.
    pub responds_again: bool,
    /// The keys, besides a domain's own, that change scores. A map stands for all keys in it.
    pub keys: &'static [&'static str],
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Phase {
    /// The reference model's or the teacher's pass.
    Forward,
    Train,
    Validate,
    Total,
}

impl Pipeline {
    pub fn of(config: &Config) -> &'static Self {
        match config.plan() {
            Plan::Rlvr(..) => &rlvr::PIPELINE,
            Plan::Agent(..) if config.rewards.is_empty() => &agent::SELF_SCORED,
            Plan::Agent(..) => &agent::GRADED,
            Plan::Agentic(..) => &agentic::PIPELINE,
            Plan::Sft(..) => &sft::PIPELINE,
            Plan::Dpo(..) => &dpo::PIPELINE,
            Plan::Distill(..) => &distill::PIPELINE,
        }
    }
}
