//! `python_code`: runs a block of the response in the sandbox, and shows what it printed.

use crate::environment::{Call, Fault};
use crate::semaphore::Semaphore;
use crate::tools::{Tool, ToolOutput};
use regex::Regex;
use reroll_config::PythonToolArgs;
use reroll_sandbox::{Ending, Limit, Limits, PYTHON, Sandbox};
use std::{sync::LazyLock, thread, time::Duration};

pub const RESULT_LABEL: &str = "Output of the code: ";
const INSTRUCTION: &str = "You may run Python by writing it between <code> and </code>. You will \
    see what it prints. Each block runs by itself, so it must define all that it uses.";

static BLOCKS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    ["(?s)<code>(.*?)</code>", "(?s)```python(.*?)```"]
        .map(|it| Regex::new(it).expect("it is valid"))
});

pub struct PythonTool {
    args: PythonToolArgs,
    sandbox: Sandbox,
    /// One permit for each core. More programs would slow each other past their wall-time limit.
    cores: Semaphore,
}

/// What running one block of code gave.
pub struct Execution {
    pub ended_well: bool,
    pub stdout: String,
    pub stderr: String,
}

impl PythonTool {
    pub fn open(args: PythonToolArgs) -> Result<Self, String> {
        let sandbox = match Sandbox::new() {
            Ok(sandbox) => sandbox,
            Err(cause) if args.allow_unsandboxed_code => Sandbox::unconfined_because(&cause),
            Err(cause) => {
                return Err(format!(
                    "the Python tool needs a sandbox, and none works here: {cause}. Install \
                     bubblewrap 0.7 or later, or set `allow_unsandboxed_code: true` in \
                     `tool_args` to let the model's code do whatever you can"
                ));
            }
        };
        let cores = Semaphore::new(thread::available_parallelism().map_or(1, usize::from));
        let tool = Self { args, sandbox, cores };
        // A missing interpreter must not look like the model's mistake.
        match tool.execute("", &|| false) {
            Ok(Execution { ended_well: true, .. }) => Ok(tool),
            Ok(Execution { stderr: cause, .. }) | Err(Fault::Broken(cause)) => {
                Err(format!("cannot run {PYTHON}: {cause}"))
            }
            Err(Fault::Cancelled) => unreachable!("nothing cancels it"),
        }
    }

    fn execute(&self, code: &str, is_cancelled: &dyn Fn() -> bool) -> Result<Execution, Fault> {
        let cpu_time = Duration::from_secs_f64(self.args.timeout);
        let limits = Limits {
            cpu_time,
            wall_time: Limits::generous_wall_time(cpu_time),
            memory_bytes: 1 << 30,
            processes: 32,
            output_bytes: 1 << 20,
        };
        let output = self.cores.run(|| {
            let running = self.sandbox.start(&[PYTHON, "-B", "-"], code.into(), limits);
            running.map(|running| running.finish(is_cancelled))
        });
        let output =
            output.map_err(|error| Fault::Broken(format!("the sandbox did not start: {error}")))?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let what = match output.ending {
            Ending::Exited(status) => {
                let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
                return Ok(Execution { ended_well: status == 0, stdout, stderr });
            }
            Ending::Exceeded(Limit::CpuTime | Limit::WallTime) => "it took too long",
            Ending::Exceeded(Limit::Memory) => "it took too much memory",
            Ending::Exceeded(Limit::Processes) => "it started too many processes",
            Ending::Exceeded(Limit::Output) => "it printed too much",
            Ending::Cancelled => return Err(Fault::Cancelled),
        };
        // What a stopped program had printed depends on timing, so it is left out.
        let stderr = format!("The code was stopped: {what}.");
        Ok(Execution { ended_well: false, stdout: String::new(), stderr })
    }
}

/// Runs the response's first complete code block with `execute`, and formats the output.
pub fn run_block(
    response: &str,
    execute: impl FnOnce(&str) -> Result<Execution, Fault>,
) -> Result<Option<ToolOutput>, Fault> {
    let blocks = BLOCKS.iter().filter_map(|pattern| pattern.captures(response)?.get(1));
    let Some(code) = blocks.min_by_key(|code| code.end()) else { return Ok(None) };
    let Execution { ended_well, stdout, stderr } = execute(code.as_str().trim())?;
    let printed = if stderr.is_empty() { stdout } else { format!("{stdout}\n{stderr}") };
    let printed = printed.trim_start();
    let succeeded = ended_well && !printed.is_empty();
    Ok(Some(ToolOutput { text: format!("{RESULT_LABEL}{printed}\n"), succeeded }))
}

impl Tool for PythonTool {
    fn instruction(&self) -> &str {
        INSTRUCTION
    }

    fn run(&self, call: &Call<'_>, response: &str) -> Result<Option<ToolOutput>, Fault> {
        run_block(response, |code| {
            let mut execution = self.execute(code, call.is_cancelled)?;
            if self.args.keep_error_last_line {
                let last_line = execution.stderr.trim_end().lines().next_back();
                execution.stderr = last_line.unwrap_or_default().to_owned();
            }
            Ok(execution)
        })
    }
}
