//! The reward service: one verdict for each response of a group.

mod math;

use reroll_config::{Reward, RewardWorker};
use reroll_protocol::{
    Event, Failure, Group, Job, Prompt, Reason, Response, Service, Task, Verdict,
};

pub use math::MathGrader;

const RETRIES: usize = 3;

/// Grades one response.
pub trait Grader: Send {
    /// Whatever the response itself caused, such as an unreadable answer, is a verdict. An error
    /// is a fault of the grader: it is retried, and never becomes a reward.
    fn grade(
        &mut self,
        settings: &Reward,
        prompt: &Prompt,
        response: &Response,
    ) -> Result<Verdict, String>;
}

/// Serves score tasks with the grader that the config names for the group's domain.
#[derive(Default)]
pub struct RewardService {
    replacement: Option<Box<dyn Grader>>,
}

impl RewardService {
    /// A service that grades every domain with `grader`.
    pub fn with_grader(grader: impl Grader + 'static) -> Self {
        Self { replacement: Some(Box::new(grader)) }
    }
}

impl Service for RewardService {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        let task = &job.assignment.task;
        let Task::Score { round, group: reference } = task else {
            return Err(job.misrouted());
        };
        let domain = &reference.domain;
        let Some(settings) = job.assignment.config().rewards.get(domain) else {
            return Err(Failure::invalid(format!(
                "rewards has no entry for the domain `{domain}`"
            )));
        };
        let grader: &mut dyn Grader = match (&mut self.replacement, settings.worker_cls) {
            (Some(grader), _) => grader.as_mut(),
            (None, RewardWorker::Math) => &mut MathGrader,
            (None, _) => {
                return Err(Failure::invalid(format!(
                    "rewards.{domain}.worker_cls: only `math` is supported"
                )));
            }
        };

        let Group { prompt, responses, .. } = job.get(reference.blob)?;
        let (mut verdicts, mut errors) = (Vec::new(), Vec::new());
        for response in &responses {
            job.check_cancelled()?;
            let outcome =
                with_retries(|| grader.grade(settings, &prompt, response).and_then(usable));
            verdicts.push(*outcome.as_ref().unwrap_or(&Verdict::GRADER_ERROR));
            errors.extend(outcome.err());
        }

        let failure = errors.first().map(|first| Event::TaskFailed {
            step: round.step,
            task: task.to_string(),
            // The precision keeps the event small, whatever the grader said.
            reason: format!(
                "the grader of `{domain}` failed on {} of {} responses to row {:.200}: {first:.1000}",
                errors.len(),
                responses.len(),
                prompt.row_id
            ),
        });
        let scored = Event::GroupScored { round: *round, group: reference.index, verdicts };
        Ok(failure.into_iter().chain([scored]).collect())
    }
}

fn with_retries(mut attempt: impl FnMut() -> Result<Verdict, String>) -> Result<Verdict, String> {
    (0..RETRIES).fold(attempt(), |outcome, _| outcome.or_else(|_| attempt()))
}

fn usable(verdict: Verdict) -> Result<Verdict, String> {
    match verdict.score {
        Some(score) if !score.is_finite() => Err(format!("its score is {score}")),
        Some(_) if verdict.reason != Reason::GraderError => Ok(verdict),
        _ => Err("it gave no score".to_owned()),
    }
}
