//! The Python program that runs tests, what it is given and what it reports. The protocol is
//! described in `harness/supervisor.py`.

use super::extract::Solution;
use super::output;
use super::suite::{Convention, Suite, Test};
use reroll_config::Reward;
use reroll_protocol::Reason;
use serde_json::{Value, json};

pub const BOOT: &str = include_str!("harness/boot.py");
pub const PRELUDE: &str = include_str!("harness/prelude.py");
/// The first line, printed before any code of the response runs.
pub const READY: &str = "ready";

/// The source of each harness module by its name, as JSON that is also a Python literal.
pub fn modules() -> String {
    let modules = json!({
        "candidate": include_str!("harness/candidate.py"),
        "examiner": include_str!("harness/examiner.py"),
        "link": include_str!("harness/link.py"),
        "prelude": PRELUDE,
        "pytest": include_str!("harness/pytest_subset.py"),
        "supervisor": include_str!("harness/supervisor.py"),
        "usage": include_str!("harness/usage.py"),
        "wire": include_str!("harness/wire.py"),
    });
    modules.to_string()
}

pub fn input(settings: &Reward, suite: &Suite, solution: &Solution<'_>, tests: &[Test]) -> String {
    let solution = json!({
        "code": solution.code,
        "response": solution.text,
        "prefix": suite.prefix,
        "cpu_seconds": settings.code_timeout,
        "output_bytes": settings.code_output_kib << 10,
    });
    let tests = tests.iter().map(|test| match test {
        Test::Script { source, entry_point } => {
            // The first test also checks that some test of the row uses the solution.
            let checks_use =
                std::ptr::eq(test, &suite.tests[0]) && entry_point.is_none() && !suite.reads_text;
            let row_scripts = Vec::from_iter(suite.scripts().take_while(|_| checks_use));
            json!({ "script": source, "entry_point": entry_point, "row_scripts": row_scripts })
        }
        Test::Calls { function, calls } => json!({
            "function": function,
            "calls": calls,
            "may_be_wrapped": suite.convention != Convention::LiveCodeBench,
            "has_number_keys": suite.convention == Convention::Apps,
        }),
        Test::Program { stdin, .. } => json!({ "stdin": stdin }),
    });
    let record = |value: Value| {
        let json = value.to_string();
        format!("{:010}{json}", json.len())
    };
    [solution].into_iter().chain(tests).map(record).collect()
}

/// What the harness's line about one test means.
pub fn read_report(
    line: &str,
    suite: &Suite,
    test: &Test,
    solution: &Solution<'_>,
) -> Result<Reason, String> {
    Ok(match (line.split_once(' ').unwrap_or((line, "")), test) {
        (("printed", printed), Test::Program { expected, .. }) => compare(printed, expected, suite),
        (("passed", ""), Test::Script { .. } | Test::Calls { .. }) => Reason::Correct,
        (("broken", cause), _) => return Err(format!("a test {cause:.300}")),
        (("unparsable", ""), _) if !solution.is_fenced => Reason::NoAnswer,
        (("over_budget", ""), _) => Reason::OverBudget,
        _ => Reason::Wrong,
    })
}

pub fn compare(printed: &str, expected: &str, suite: &Suite) -> Reason {
    if output::matches(printed, expected, suite.convention) {
        Reason::Correct
    } else {
        Reason::Wrong
    }
}
