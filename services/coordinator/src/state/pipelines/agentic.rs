//! Agentic RL: the policy plays episodes, and environments reward its turns.
//!
//! The prompts that are drawn are seeds. An environment worker plays a shard of them, and asks a
//! rollout worker for each turn. Nothing of that is logged until the whole shard has ended.

use super::{Grading, OpenRound, Pipeline, Queue, Task, rlvr};

pub static PIPELINE: Pipeline = Pipeline {
    step,
    respond: Task::Play,
    grading: Some(Grading {
        score: |round, group| Task::ScoreEpisodes { round, group },
        failure_words: ["the environment failed in", "episodes"],
        responds_again: true,
        keys: &["sequence_length", "reward"],
    }),
    queues: &[Queue::Rollout, Queue::Environment],
    validation_key: "val_env_manager.tags",
    ..rlvr::PIPELINE
};

fn step(round: &OpenRound<'_>) -> Vec<Task> {
    let mut tasks = [round.draw(), round.respond(), round.score()].concat();
    tasks.extend([round.run_reference(), round.run_teachers(), round.run_critic()].concat());
    round.then_build_batch(tasks)
}
