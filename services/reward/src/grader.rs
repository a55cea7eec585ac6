//! What every grader implements, and the retries that they share.

use reroll_config::{Reward, Variables};
use reroll_protocol::{Failure, Job, LocalModel, Prompt, Response, Verdict};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

const RETRIES: usize = 3;

/// Whatever the response itself caused, such as an unreadable answer, is a verdict. An error is a
/// fault of the grader, and never becomes a reward.
pub type Outcome = Result<Verdict, String>;

/// Grades one domain. It is kept, with its connections and children, until its settings change.
pub trait Grader: Send {
    /// One outcome for each response. A failure concerns the whole task: see
    /// [`FailureKind`](reroll_protocol::FailureKind).
    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure>;

    /// The columns that every row must have, if they are known only once the grader is open.
    fn required_columns(&self) -> Vec<String> {
        Vec::new()
    }

    /// Refuses a program or a server that does not answer. What it would answer does not matter.
    fn try_out(&mut self, _example: &Grading<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

/// One prompt's responses, and the settings to grade them under.
pub struct Grading<'a> {
    pub job: &'a Job<'a>,
    pub domain: &'a str,
    pub settings: &'a Reward,
    pub prompt: &'a Prompt,
    pub responses: &'a [Response],
    /// The way to ask a local judge. Only workers that can run models have one.
    pub chat: Option<&'a dyn LocalModel>,
}

impl<'a> Grading<'a> {
    pub(crate) fn variables(&self) -> Variables<'a> {
        let is_own = |role: &str| role.strip_prefix("rewards.") == Some(self.domain);
        self.job.assignment.config().variables(is_own)
    }

    /// Grades the responses in turn, and tries again after an error.
    pub fn each(
        &self,
        mut grade: impl FnMut(&Response) -> Outcome,
    ) -> Result<Vec<Outcome>, Failure> {
        let one = |response| {
            self.job.check_cancelled()?;
            Ok(retried(|| grade(response).and_then(usable)))
        };
        self.responses.iter().map(one).collect()
    }

    /// Grades up to `max_open_requests` responses at a time. Retries are left to `grade`, since a
    /// server needs pauses between them.
    pub(crate) fn concurrently<T: Send>(
        &self,
        grade: impl Fn(&Response) -> T + Sync,
    ) -> Result<Vec<T>, Failure> {
        let next = AtomicUsize::new(0);
        let take_turns = || {
            let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let open =
                |index: &usize| *index < self.responses.len() && self.job.check_cancelled().is_ok();
            Vec::from_iter(
                turns.take_while(open).map(|index| (index, grade(&self.responses[index]))),
            )
        };
        let mut outcomes: Vec<_> = thread::scope(|scope| {
            let count = self.settings.max_open_requests.min(self.responses.len());
            let threads: Vec<_> = (0..count).map(|_| scope.spawn(take_turns)).collect();
            let ended = threads.into_iter().map(|thread| thread.join());
            ended
                .flat_map(|ended| ended.unwrap_or_else(|cause| panic::resume_unwind(cause)))
                .collect()
        });
        self.job.check_cancelled()?;
        outcomes.sort_by_key(|(index, _)| *index);
        Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
    }

    /// The same error for every response.
    pub(crate) fn fail_all(&self, cause: String) -> Vec<Outcome> {
        vec![Err(cause); self.responses.len()]
    }

    /// The refusal of a setting that this worker cannot serve.
    pub(crate) fn invalid(&self, key: &str, cause: impl std::fmt::Display) -> Failure {
        Failure::invalid(format!("rewards.{}.{key}: {cause}", self.domain))
    }
}

pub(crate) fn retried<T>(mut attempt: impl FnMut() -> Result<T, String>) -> Result<T, String> {
    (0..RETRIES).fold(attempt(), |outcome, _| outcome.or_else(|_| attempt()))
}

pub(crate) fn usable(verdict: Verdict) -> Outcome {
    match verdict.score {
        _ if verdict.is_usable() => Ok(verdict),
        Some(score) if !score.is_finite() => Err(format!("its score is {score}")),
        Some(_) if verdict.reward().is_some_and(|reward| !reward.is_finite()) => {
            Err("its reward is not finite".to_owned())
        }
        _ => Err("it gave no score".to_owned()),
    }
}

/// An error says which column no response could be graded against, and why. A remark completes
/// "3 of 100 rows …" about a row that is graded, but perhaps not as its author expects.
pub type RowCheck = Result<Option<&'static str>, String>;
