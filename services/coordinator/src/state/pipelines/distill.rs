//! Distillation on fixed data: as SFT, but the teacher reads each record first, and its likeliest
//! tokens are logged.

use super::{OpenRound, Phase, Pipeline, Task, sft};

pub static PIPELINE: Pipeline = Pipeline {
    step,
    timings: &[
        ("train/teacher_forward", Phase::Forward),
        ("train/student_train_step", Phase::Train),
        ("train/step_train", Phase::Total),
    ],
    ..sft::PIPELINE
};

fn step(round: &OpenRound<'_>) -> Vec<Task> {
    round.then_build_batch([round.draw(), round.respond(), round.run_teachers()].concat())
}
