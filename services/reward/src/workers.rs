//! From `worker_cls` to the module that implements it.

use crate::grader::RowCheck;
use crate::{Grader, Grading, code, ifeval, judge, letter, math, own};
use reroll_config::{Reward, RewardWorker};
use reroll_protocol::{Failure, Prompt};

/// Graders that mostly wait for something else may outnumber the cores by this much.
const WAITING_WORKERS_PER_CORE: usize = 16;

pub(crate) fn open(grading: &Grading<'_>) -> Result<Box<dyn Grader>, Failure> {
    use RewardWorker::*;
    match grading.settings.worker_cls {
        Math => math::open(grading),
        Code => code::open(grading),
        Judge => judge::open(grading),
        RewardModel => crate::reward_model::open(grading),
        Ifeval => ifeval::open(grading),
        Crossthinkqa | MultipleChoice | GeneralVal => letter::open(grading),
        Remote | Python | Command => own::open(grading),
    }
}

/// Whether responses to this row can be graded. It runs on all data before a run starts.
pub fn check_row(settings: &Reward, prompt: &Prompt) -> RowCheck {
    use RewardWorker::*;
    match settings.worker_cls {
        Math => math::check_row(settings, prompt),
        Code => code::check_row(prompt),
        Judge => judge::check_row(settings, prompt),
        Ifeval => ifeval::check_row(prompt),
        Crossthinkqa | MultipleChoice | GeneralVal => letter::check_row(prompt),
        RewardModel | Remote | Python | Command => Ok(None),
    }
}

/// How many workers to start for a domain: its `world_size`, within the means of `cores`.
pub fn hosted_workers(settings: &Reward, cores: usize) -> usize {
    if settings.has_local_judge() {
        return 0;
    }
    let runs_code = settings.worker_cls == RewardWorker::Code && settings.use_local;
    let waits = settings.worker_cls.is_own()
        || settings.asks_judge()
        || settings.worker_cls == RewardWorker::Code && !runs_code;
    let most = if waits { cores * WAITING_WORKERS_PER_CORE } else { cores };
    settings.world_size.unwrap_or(if runs_code { cores } else { 1 }).clamp(1, most)
}
