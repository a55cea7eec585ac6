//! DPO: as SFT, but a record is a pair of responses, which the reference model reads first.

use super::{OpenRound, Phase, Pipeline, Task, sft};

pub static PIPELINE: Pipeline = Pipeline {
    step,
    timings: &[
        ("time/cal_ref_log_probs", Phase::Forward),
        ("time/actor_train", Phase::Train),
        ("time/val_step", Phase::Validate),
    ],
    ..sft::PIPELINE
};

fn step(round: &OpenRound<'_>) -> Vec<Task> {
    round.then_build_batch([round.draw(), round.respond(), round.run_reference()].concat())
}
