//! RLVR: the policy answers prompts, and graders score the answers.

use super::{Grading, OpenRound, Pipeline, Queue, Task};

pub static PIPELINE: Pipeline = Pipeline {
    step,
    validation,
    respond: Task::Generate,
    grading: Some(Grading {
        score: |round, group| Task::Score { round, group },
        failure_words: ["the grader failed on", "responses"],
        responds_again: false,
        keys: &[],
    }),
    queues: &[Queue::Rollout],
    validation_key: "validation.data_args.file_name",
    timings: &[],
};

fn step(round: &OpenRound<'_>) -> Vec<Task> {
    // A group is scored, and read by the other models, while later shards are still generated.
    let mut tasks = [round.draw(), round.respond(), round.score()].concat();
    tasks.extend([round.run_reference(), round.run_teachers(), round.run_critic()].concat());
    // Groups that fail the query filter are replaced by a further draw.
    tasks.extend(round.draw_replacements());
    round.then_build_batch(tasks)
}

fn validation(round: &OpenRound<'_>) -> Vec<Task> {
    round.then_sum_up_scores([round.draw(), round.respond(), round.score()].concat())
}
