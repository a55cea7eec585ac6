//! Runs a response's tests in one sandbox on this machine.

use super::extract::{self, Solution};
use super::harness;
use super::suite::Suite;
use crate::Grading;
use reroll_config::Reward;
use reroll_protocol::{Failure, Reason};
use reroll_sandbox::{Ending, Limits, PYTHON, Sandbox};
use std::time::Duration;

/// The harness's supervisor and examiner, which do not count towards the solution's limit.
const HARNESS_PROCESSES: u64 = 2;
/// Room for a report's own words beside a program's output.
const REPORT_BYTES: u64 = 1024;
/// Compiles the harness to bytecode. It runs once, since it takes longer than most tests.
const COMPILE: &str = "import json, marshal, sys
code = {name: compile(text, name, 'exec') for name, text in json.load(sys.stdin).items()}
sys.stdout.buffer.write(marshal.dumps(code))";

pub struct Runner {
    sandbox: Sandbox,
    compiled_harness: Vec<u8>,
}

impl Runner {
    pub fn open(grading: &Grading<'_>) -> Result<Self, Failure> {
        let sandbox = match Sandbox::new() {
            Ok(sandbox) => sandbox,
            Err(cause) if grading.settings.allow_unsandboxed_code => {
                Sandbox::unconfined_because(&cause)
            }
            Err(cause) => {
                let advice = format!(
                    "the code reward needs a sandbox, and none works here: {cause}. Install \
                     bubblewrap 0.7 or later (on Debian or Ubuntu: sudo apt-get install \
                     bubblewrap) and allow user namespaces. Or use a server with `code_url`, or \
                     set `rewards.{}.allow_unsandboxed_code=true` to let the model's code do \
                     whatever you can",
                    grading.domain
                );
                return Err(grading.invalid("worker_cls", advice));
            }
        };
        let compiled_harness = compile_harness(&sandbox).map_err(|cause| {
            let advice = "on Debian or Ubuntu: sudo apt-get install python3";
            let cause = format!("the code reward cannot run {PYTHON} ({advice}): {cause}");
            grading.invalid("worker_cls", cause)
        })?;
        Ok(Self { sandbox, compiled_harness })
    }

    pub fn run(
        &self,
        group: &Grading<'_>,
        suite: &Suite,
        solution: &Solution<'_>,
    ) -> Result<Reason, String> {
        if solution.language != extract::PYTHON {
            return Ok(Reason::NoAnswer);
        }
        let is_cancelled = || group.job.check_cancelled().is_err();
        let boot = format!("{}boot(read_compiled({}))", harness::BOOT, self.compiled_harness.len());
        let input = harness::input(group.settings, suite, solution, &suite.tests);
        let input = [self.compiled_harness.as_slice(), input.as_bytes()].concat();
        let mut running = (self.sandbox)
            .start(&[PYTHON, "-SBc", &boot], input, limits(group.settings))
            .map_err(|error| format!("the sandbox did not start: {error}"))?;
        if running.next_stage(is_cancelled) != Ok(harness::READY.into()) {
            let cause = running.finish(|| true).complaint();
            return Err(format!("the sandbox did not start: {cause}"));
        }
        for test in &suite.tests {
            let reason = match running.next_stage(is_cancelled) {
                Ok(line) => {
                    harness::read_report(&String::from_utf8_lossy(&line), suite, test, solution)?
                }
                Err(Ending::Exceeded(_)) => Reason::OverBudget,
                // The solution can kill the harness, and must gain nothing by it.
                Err(Ending::Exited(_)) => Reason::Wrong,
                Err(Ending::Cancelled) => return Err("the task was cancelled".to_owned()),
            };
            if reason != Reason::Correct {
                return Ok(reason);
            }
        }
        Ok(Reason::Correct)
    }
}

fn compile_harness(sandbox: &Sandbox) -> Result<Vec<u8>, String> {
    let command = [PYTHON, "-SBc", COMPILE];
    let running = sandbox.start(&command, harness::modules().into(), limits(&Reward::default()));
    let output = running.map_err(|error| error.to_string())?.finish(|| false);
    if output.ending == Ending::Exited(0) { Ok(output.stdout) } else { Err(output.complaint()) }
}

fn limits(settings: &Reward) -> Limits {
    let cpu_time = Duration::from_secs(settings.code_timeout);
    Limits {
        cpu_time,
        wall_time: Limits::generous_wall_time(cpu_time),
        memory_bytes: settings.code_memory_mib << 20,
        processes: settings.code_processes + HARNESS_PROCESSES,
        output_bytes: (settings.code_output_kib << 10) + REPORT_BYTES,
    }
}
