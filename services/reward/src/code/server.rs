//! Runs a response's tests on a server that speaks SandboxFusion's `run_code`, a request for each.

use super::extract::{PYTHON, Solution};
use super::harness;
use super::suite::{Suite, Test};
use crate::Grading;
use crate::http::Endpoint;
use reroll_protocol::{Failure, Reason};
use serde_json::{Value, json};
use std::slice;
use std::time::Duration;

const COMPILE_SECONDS: u64 = 30;
const QUEUE_SECONDS: u64 = 30;

pub struct Runner {
    endpoint: Endpoint,
    harness: String,
}

enum Run {
    TimedOut,
    Ended { is_success: bool, stdout: String, stderr: String },
}

impl Runner {
    pub fn open(grading: &Grading<'_>) -> Result<Self, Failure> {
        let is_http = |url: &&str| url.starts_with("http://") || url.starts_with("https://");
        let Some(url) = grading.settings.code_url.as_deref().filter(is_http) else {
            return Err(grading.invalid("code_url", "`use_local: false` needs an HTTP address"));
        };
        let seconds = grading.settings.code_timeout + COMPILE_SECONDS + QUEUE_SECONDS;
        Ok(Self {
            endpoint: Endpoint::new(url, None, Duration::from_secs(seconds)),
            harness: format!("{}boot({})\n", harness::BOOT, harness::modules()),
        })
    }

    pub fn run(
        &self,
        group: &Grading<'_>,
        suite: &Suite,
        solution: &Solution<'_>,
    ) -> Result<Reason, String> {
        for test in &suite.tests {
            group.job.check_cancelled().map_err(|failure| failure.message)?;
            let reason = self.run_test(group, suite, solution, test)?;
            if reason != Reason::Correct {
                return Ok(reason);
            }
        }
        Ok(Reason::Correct)
    }

    fn run_test(
        &self,
        Grading { job, settings, .. }: &Grading<'_>,
        suite: &Suite,
        solution: &Solution<'_>,
        test: &Test,
    ) -> Result<Reason, String> {
        let (code, stdin) = match test {
            Test::Program { stdin, .. } => {
                let prelude = if solution.language == PYTHON { harness::PRELUDE } else { "" };
                (format!("{prelude}{}\n", solution.code), stdin.clone())
            }
            _ => {
                let input = harness::input(settings, suite, solution, slice::from_ref(test));
                (self.harness.clone(), input)
            }
        };
        let request = json!({
            "code": code,
            "language": solution.language,
            "stdin": stdin,
            "compile_timeout": COMPILE_SECONDS,
            "run_timeout": settings.code_timeout,
            "memory_limit_MB": settings.code_memory_mib,
        });
        let Run::Ended { is_success, stdout, stderr } = self.endpoint.post(job, &request, read)?
        else {
            return Ok(Reason::OverBudget);
        };
        if (stdout.len() + stderr.len()) as u64 > settings.code_output_kib << 10 {
            return Ok(Reason::OverBudget);
        }
        if let Test::Program { expected, .. } = test {
            return Ok(if is_success {
                harness::compare(&stdout, expected, suite)
            } else {
                Reason::Wrong
            });
        }
        let mut lines = stdout.lines().skip_while(|line| *line != harness::READY);
        if lines.next().is_none() {
            let cause = stderr.lines().next_back().unwrap_or("it printed nothing");
            return Err(format!("the server could not start the tests: {cause:.300}"));
        }
        let reason = harness::read_report(lines.next().unwrap_or_default(), suite, test, solution)?;
        // Another process on the server may hold the same output, but not the exit status.
        Ok(if reason == Reason::Correct && !is_success { Reason::Wrong } else { reason })
    }
}

fn read(reply: Value) -> Result<Run, String> {
    let (compiled, run) = (&reply["compile_result"], &reply["run_result"]);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let is_success = match reply["status"].as_str() {
        Some("Success") if run.is_object() => true,
        Some("Failed") if run.is_object() || compiled.is_object() => false,
        Some("SandboxError") => {
            return Err(format!("the server's sandbox failed: {:.300}", text(&reply["message"])));
        }
        _ => return Err(format!("the server's reply has no result: `{:.200}`", reply.to_string())),
    };
    if [compiled, run].iter().any(|result| result["status"] == "TimeLimitExceeded") {
        return Ok(Run::TimedOut);
    }
    Ok(Run::Ended { is_success, stdout: text(&run["stdout"]), stderr: text(&run["stderr"]) })
}
