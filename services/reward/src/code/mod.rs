//! The code reward: 1 if the response's code passes all of the row's tests, else 0.

mod columns;
mod contests;
mod extract;
mod harness;
mod local;
mod output;
mod packed;
mod server;
mod suite;

use crate::{Grader, Grading, Outcome, RowCheck};
use extract::Solution;
use reroll_protocol::{Failure, Prompt, Reason, Response, Verdict};
use suite::Suite;

enum CodeGrader {
    Local(local::Runner),
    Server(server::Runner),
}

pub fn open(grading: &Grading<'_>) -> Result<Box<dyn Grader>, Failure> {
    Ok(Box::new(if grading.settings.use_local {
        CodeGrader::Local(local::Runner::open(grading)?)
    } else {
        CodeGrader::Server(server::Runner::open(grading)?)
    }))
}

pub fn check_row(prompt: &Prompt) -> RowCheck {
    Suite::read(&prompt.columns).map(|_| None)
}

impl Grader for CodeGrader {
    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure> {
        let suite = match Suite::read(&group.prompt.columns) {
            Ok(suite) => suite,
            Err(cause) => return Ok(group.fail_all(cause)),
        };
        let grade = |response: &Response| -> Outcome {
            let reason = match (Solution::find(&group.prompt.text, response, &suite), &*self) {
                (None, _) => Reason::NoAnswer,
                (Some(solution), Self::Local(runner)) => runner.run(group, &suite, &solution)?,
                (Some(solution), Self::Server(runner)) => runner.run(group, &suite, &solution)?,
            };
            Ok(Verdict::binary(reason))
        };
        let outcomes = match self {
            Self::Local(_) => group.each(grade),
            Self::Server(_) => group.concurrently(grade),
        };
        group.job.check_cancelled()?;
        outcomes
    }
}
