//! Keeps a faulty worker from logging anything but the answer to its own task.

use reroll_protocol::{Event, Failure, Role, Task};

/// Whether the last event is the task's result, and any before it are side events that it allows.
pub fn is_answer(task: &Task, events: &[Event]) -> bool {
    let Some((result, side_events)) = events.split_last() else { return false };
    let allowed = |event: &Event| match event {
        Event::Rebased { .. } => task.lineage().is_some(),
        Event::TaskFailed { .. } => matches!(
            task,
            Task::Score { .. } | Task::ScoreEpisodes { .. } | Task::Generate(_) | Task::Play(_)
        ),
        _ => false,
    };
    let asked = task.round();
    let is_result = match (task, result) {
        (Task::Sample { .. }, Event::PromptsSampled { round, shards, .. }) => {
            *round == asked && !shards.is_empty()
        }
        (
            Task::Generate(of) | Task::Play(of) | Task::Read(of),
            Event::GroupsGenerated { round, shard, policy, .. },
        ) => (*round, *shard, *policy) == (asked, of.shard, of.policy.version),
        (
            Task::Score { group: asked_group, .. } | Task::ScoreEpisodes { group: asked_group, .. },
            Event::GroupScored { round, group, .. },
        ) => (*round, *group) == (asked, asked_group.index),
        (
            Task::LogProbs { shard: asked_shard, .. },
            Event::LogProbsComputed { shard, role: Role::Reference, .. },
        )
        | (
            Task::Values { shard: asked_shard, .. },
            Event::LogProbsComputed { shard, role: Role::Critic, .. },
        )
        | (
            Task::Teach { shard: asked_shard, .. },
            Event::LogProbsComputed { shard, role: Role::Teacher, .. },
        ) => shard == asked_shard,
        (Task::Advantages { .. }, Event::AdvantagesComputed { .. })
        | (Task::Evaluate { .. } | Task::Validate { .. }, Event::Evaluated { .. })
        | (Task::Train { .. }, Event::StepTrained { .. })
        | (Task::Publish { .. }, Event::WeightsPublished { .. })
        | (Task::Checkpoint { .. }, Event::CheckpointSaved(_)) => true,
        _ => false,
    };
    is_result && result.step() == Some(asked.step) && side_events.iter().all(allowed)
}

/// The cause, if a grader or an environment has failed on all of a task. That is a result, but it
/// may be due to the worker's machine, and another may do better.
pub fn total_failure(events: &[Event]) -> Option<Failure> {
    let [Event::TaskFailed { reason, .. }, result] = events else { return None };
    let is_total = match result {
        Event::GroupScored { verdicts, .. } => verdicts.iter().all(|it| !it.is_usable()),
        Event::GroupsGenerated { tokens, .. } => *tokens == 0,
        _ => false,
    };
    is_total.then(|| Failure::transient(reason))
}
