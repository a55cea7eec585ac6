//! RLVR with an agent in place of a response: each sample of a row is one run of the user's program.
//!
//! An environment worker runs the agents of a shard. It logs their calls as they are answered, so
//! a shard that is played again samples only what is new.

use super::{Grading, Pipeline, Queue, Task, rlvr};

/// The agent's last line is its score.
pub static SELF_SCORED: Pipeline = Pipeline {
    grading: Some(Grading {
        score: |round, group| Task::ScoreEpisodes { round, group },
        failure_words: ["the agent failed in", "episodes"],
        ..GRADING
    }),
    ..GRADED
};

/// The config's `rewards` grade the model's last reply.
pub static GRADED: Pipeline = Pipeline {
    respond: Task::Play,
    grading: Some(GRADING),
    queues: &[Queue::Rollout, Queue::Environment],
    ..rlvr::PIPELINE
};

const GRADING: Grading = Grading {
    score: |round, group| Task::Score { round, group },
    failure_words: ["the agent or its grader failed in", "episodes"],
    responds_again: true,
    keys: &["sequence_length", "agent"],
};
