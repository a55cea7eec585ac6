//! Serves score tasks with the grader that the config names for the group's domain.

use crate::grader::usable;
use crate::{Grader, Grading, Outcome, workers};
use reroll_protocol::FailureKind;
use reroll_protocol::{
    Digest, Event, Failure, Group, Job, LocalModel, Prompt, Response, Service, Task, Verdict,
    encode,
};
use std::sync::Arc;

/// The most graders kept open. A worker has one domain, but may serve it for several runs.
const OPEN_GRADERS_MAX: usize = 8;

#[derive(Default)]
pub struct RewardService {
    /// The open graders, keyed by a digest of their settings, with the most recently used last.
    open: Vec<(Digest, Box<dyn Grader>)>,
    replacement: Option<Box<dyn Grader>>,
    chat: Option<Arc<dyn LocalModel>>,
}

impl RewardService {
    /// A service that grades every domain with `grader`.
    pub fn with_grader(grader: impl Grader + 'static) -> Self {
        Self { replacement: Some(Box::new(grader)), ..Self::default() }
    }

    /// A service that can also grade with local judges.
    pub fn with_chat(chat: impl LocalModel + 'static) -> Self {
        Self { chat: Some(Arc::new(chat)), ..Self::default() }
    }

    /// One outcome for each response, under the job's settings for `domain`.
    pub fn grade(
        &mut self,
        job: &Job<'_>,
        domain: &str,
        group: &Group,
    ) -> Result<Vec<Outcome>, Failure> {
        self.with_grader_of(job, domain, (&group.prompt, &group.responses), |grader, grading| {
            let is_empty = grading.responses.is_empty();
            let outcomes = if is_empty { Vec::new() } else { grader.grade(grading)? };
            Ok(outcomes.into_iter().map(|outcome| outcome.and_then(usable)).collect())
        })
    }

    /// Opens the domain's grader, which shows whether this machine can run it, and gives the
    /// columns that every row needs for it.
    pub fn required_columns(
        &mut self,
        job: &Job<'_>,
        domain: &str,
    ) -> Result<Vec<String>, Failure> {
        let nothing = (&Prompt::default(), &[][..]);
        self.with_grader_of(job, domain, nothing, |grader, _| Ok(grader.required_columns()))
    }

    /// Refuses a grader that gives no answer of any kind about this row.
    pub fn try_out(&mut self, job: &Job<'_>, row: &Prompt) -> Result<(), Failure> {
        self.with_grader_of(job, &row.domain, (row, &[]), |grader, example| grader.try_out(example))
    }

    fn with_grader_of<T>(
        &mut self,
        job: &Job<'_>,
        domain: &str,
        (prompt, responses): (&Prompt, &[Response]),
        call: impl FnOnce(&mut dyn Grader, &Grading<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Some(settings) = job.assignment.config().rewards.get(domain) else {
            return Err(Failure::invalid(format!(
                "rewards has no entry for the domain `{domain}`"
            )));
        };
        let chat = self.chat.clone();
        let grading = Grading { job, domain, settings, prompt, responses, chat: chat.as_deref() };
        call(self.grader(&grading)?, &grading)
    }

    fn grader(&mut self, grading: &Grading<'_>) -> Result<&mut dyn Grader, Failure> {
        if let Some(grader) = &mut self.replacement {
            return Ok(grader.as_mut());
        }
        let file = grading.job.assignment.inputs().graders.get(grading.domain);
        let key = Digest::of(&encode(&(grading.settings, file, grading.variables().written())));
        let grader = match self.open.iter().position(|(known, _)| *known == key) {
            Some(position) => self.open.remove(position).1,
            None => workers::open(grading)?,
        };
        if self.open.len() == OPEN_GRADERS_MAX {
            self.open.remove(0);
        }
        Ok(self.open.push_mut((key, grader)).1.as_mut())
    }
}

impl Service for RewardService {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        let task = &job.assignment.task;
        let Task::Score { round, group: reference } = task else {
            return Err(job.misrouted());
        };
        let (domain, mut group) = (&reference.domain, Group::load(job.blobs, reference.blob)?);
        // What an agent said before it crashed is not graded.
        let crashes =
            Vec::from_iter((0..group.responses.len()).map(|at| {
                Some(format!("the agent failed: {}", group.episodes.get(at)?.failure()?))
            }));
        let mut has_crashed = crashes.iter().map(Option::is_some);
        group.responses.retain(|_| has_crashed.next() == Some(false));
        let is_own = job
            .assignment
            .config()
            .rewards
            .get(domain)
            .is_some_and(|reward| reward.worker_cls.is_own());
        let outcomes = match self.grade(job, domain, &group) {
            // A logged file that cannot start would end every restart. This pauses the run
            // instead, so that `set` can replace it.
            Err(Failure { kind: FailureKind::Invalid, message }) if is_own => {
                vec![Err(message); group.responses.len()]
            }
            other => other?,
        };

        let mut graded = outcomes.into_iter();
        let outcomes = Vec::from_iter(
            crashes.into_iter().filter_map(|it| it.map(Err).or_else(|| graded.next())),
        );

        let errors: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
        let failure = errors.first().map(|first| Event::TaskFailed {
            step: round.step,
            task: task.to_string(),
            // The precision keeps the event small, whatever the grader said.
            reason: format!(
                "the grader of `{domain}` failed on {} of {} responses to row {:.200}: {first:.1000}",
                errors.len(),
                outcomes.len(),
                group.prompt.row_id
            ),
        });
        let verdicts = outcomes.into_iter().map(|outcome| outcome.unwrap_or(Verdict::GRADER_ERROR));
        let scored = Event::GroupScored {
            round: *round,
            group: reference.index,
            verdicts: verdicts.collect(),
        };
        Ok(failure.into_iter().chain([scored]).collect())
    }
}
