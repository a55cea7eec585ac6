//! Every exported metric. Its comment is its HELP line.

macro_rules! catalogue {
    ($(#[doc = $help:literal] $describe:ident $constant:ident = $name:literal;)*) => {
        $(#[doc = $help] pub const $constant: &str = $name;)*

        pub(crate) fn describe() {
            use metrics::{describe_counter as counter, describe_gauge as gauge};
            use metrics::describe_histogram as histogram;
            $($describe!($name, $help.trim());)*
        }
    };
}

catalogue! {
    /// Always 1; the label gives the version.
    gauge BUILD_INFO = "reroll_build_info";
    /// 1 while the health route answers 200.
    gauge HEALTHY = "reroll_healthy";
    /// Time that this process spent on each task.
    histogram TASK_DURATION = "reroll_task_duration_seconds";

    /// Tasks without a result, by the queue's full name.
    gauge PENDING_TASKS = "reroll_pending_tasks";
    /// Tasks that wait in the queue, or that a worker holds.
    gauge QUEUE_TASKS = "reroll_queue_tasks";
    /// How long the queue's oldest task has been without a result.
    gauge QUEUE_OLDEST_TASK_AGE = "reroll_queue_oldest_task_age_seconds";
    /// Workers that serve the queue.
    gauge QUEUE_WORKERS = "reroll_queue_workers";
    /// Attempts that failed, passed their deadline or lost their worker.
    counter TASK_FAILURES = "reroll_task_failures_total";
    /// Attempts after a task's first.
    counter TASK_RETRIES = "reroll_task_retries_total";
    /// Graded responses, those of validations included.
    counter VERDICTS = "reroll_verdicts_total";
    /// Response tokens, those of validations included.
    counter GENERATED_TOKENS = "reroll_generated_tokens_total";

    /// Steps trained.
    gauge STEPS_DONE = "reroll_steps_done";
    /// Steps that the run will have when it finishes.
    gauge STEPS_PLANNED = "reroll_steps_planned";
    /// 1 for the state that the run is in, and 0 for the others.
    gauge RUN_STATE = "reroll_run_state";
    /// When a result was last logged, or the run launched or resumed.
    gauge LAST_PROGRESS = "reroll_last_progress_timestamp_seconds";
    /// When the run finished or was stopped; 0 before that.
    gauge RUN_END = "reroll_run_end_timestamp_seconds";
    /// Free space on the file system of the run's folder.
    gauge DISK_AVAILABLE = "reroll_disk_available_bytes";
    /// Size of the file system of the run's folder.
    gauge DISK_SIZE = "reroll_disk_size_bytes";

    /// The latest step's time on the clock.
    gauge STEP_DURATION = "reroll_step_duration_seconds";
    /// The latest step's response tokens, divided by its time on the clock.
    gauge TOKENS_PER_SECOND = "reroll_step_tokens_per_second";
    /// Mean age of the policies that generated the latest step's responses.
    gauge STALENESS = "reroll_staleness_steps";
    /// Mean distance between the sampler's and the trainer's log-probs in the latest step.
    gauge SAMPLER_TRAINER_GAP = "reroll_sampler_trainer_gap";
    /// The latest step's whole loss.
    gauge LOSS = "reroll_loss";
    /// The latest step's KL term against the reference model, before its weight.
    gauge REFERENCE_KL = "reroll_reference_kl";
    /// Approximate KL between the policy and the latest step's old log-probs.
    gauge UPDATE_KL = "reroll_update_kl";
    /// The policy's entropy per token in the latest step.
    gauge ENTROPY = "reroll_entropy";
    /// The latest step's gradient norm, before clipping.
    gauge GRADIENT_NORM = "reroll_gradient_norm";
    /// The next update's learning rate.
    gauge LEARNING_RATE = "reroll_learning_rate";
    /// The grader's mean score in the latest step.
    gauge REWARD = "reroll_reward";
    /// The mean of reroll_reward over the last 10 steps that had the domain.
    gauge REWARD_RECENT = "reroll_reward_recent";
    /// The highest reroll_reward_recent of the run; NaN before 10 steps.
    gauge REWARD_BEST = "reroll_reward_best";
    /// The mean of a named part of the reward in the latest step, before its weight.
    gauge REWARD_COMPONENT = "reroll_reward_component";
    /// The share of the latest step's responses that scored 1.
    gauge ACCURACY = "reroll_accuracy_ratio";
    /// Mean length of the latest step's responses.
    gauge RESPONSE_LENGTH = "reroll_response_length_tokens";
    /// The share of the latest validation's responses that scored 1.
    gauge VALIDATION_ACCURACY = "reroll_validation_accuracy_ratio";
    /// The latest validation's mean score.
    gauge VALIDATION_SCORE = "reroll_validation_score";
}
