//! Supervised fine-tuning: the policy imitates the data's responses. Nothing is sampled or scored.

use super::{OpenRound, Phase, Pipeline, Task};

pub static PIPELINE: Pipeline = Pipeline {
    step: |round| round.then_build_batch([round.draw(), round.respond()].concat()),
    validation,
    respond: Task::Read,
    grading: None,
    queues: &[],
    validation_key: "validation.data_args.file_name",
    timings: &[("time/val", Phase::Validate)],
};

fn validation(round: &OpenRound<'_>) -> Vec<Task> {
    round.then_take_loss([round.draw(), round.respond()].concat())
}
