//! HumanEval and MBPP as they are published. `REROLL_CODE_STRIDE=1` takes every row.

use super::{run, settings};
use crate::{Bench, row};
use reroll_protocol::Reason::{Correct, Wrong};
use serde_json::Value;
use std::path::Path;
use std::time::Instant;

/// `solutions` gives a row's reference solution, and the same with its functions emptied.
fn check(name: &str, solutions: impl Fn(&Value) -> [String; 2] + Sync) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data").join(name);
    let Ok(text) = std::fs::read_to_string(&path) else {
        eprintln!("skipped: {} is absent", path.display());
        return;
    };
    let stride = std::env::var("REROLL_CODE_STRIDE").map_or(31, |text| text.parse().unwrap());
    let (lines, start) = (Vec::from_iter(text.lines().step_by(stride)), Instant::now());
    let surprises_in = |lines: &[&str]| {
        let mut bench = Bench::new(settings());
        Vec::from_iter(lines.iter().filter_map(|line| {
            let columns: Value = serde_json::from_str(line).unwrap();
            let prompt = row(columns.clone());
            let reasons = solutions(&columns).map(|code| run(&mut bench, &prompt, &code));
            (reasons != [Correct, Wrong]).then(|| format!("{}: {reasons:?}", columns["task_id"]))
        }))
    };
    let (first, second) = lines.split_at(lines.len() / 2);
    let surprises = std::thread::scope(|scope| {
        let other = scope.spawn(|| surprises_in(first));
        [surprises_in(second), other.join().unwrap()].concat()
    });
    println!("{name}: {} responses in {:.1?}", 2 * lines.len(), start.elapsed());
    assert!(surprises.is_empty(), "{surprises:#?}");
}

#[test]
fn humaneval_solutions_pass_and_emptied_ones_fail() {
    check("humaneval/HumanEval.jsonl", |row| {
        let [stub, body] = ["prompt", "canonical_solution"].map(|name| row[name].as_str().unwrap());
        // Models answer with the whole function or with its body.
        let start = if body.len() % 2 == 0 { stub } else { "" };
        [format!("{start}{body}"), format!("{start}    pass")]
    });
}

#[test]
fn mbpp_solutions_pass_and_emptied_ones_fail() {
    check("mbpp/mbpp.jsonl", |row| {
        let code = row["code"].as_str().unwrap();
        let names = code.lines().filter_map(|line| line.strip_prefix("def ")?.split('(').next());
        [code.to_owned(), String::from_iter(names.map(|name| format!("def {name}(*_): pass\n")))]
    });
}
