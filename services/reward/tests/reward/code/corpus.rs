//! HumanEval and MBPP as they are published, and converted to ROLL's columns:
//! `REROLL_CODE_STRIDE=1` takes every row. Then responses to LeetCodeDataset and APPS.

use super::{reason, run, settings};
use crate::math::corpus;
use crate::{Bench, row};
use reroll_protocol::Reason::{Correct, Wrong};
use serde_json::{Value, json};
use std::path::Path;
use std::time::Instant;

/// A row's columns, a reference solution, and responses that hold no solution.
type Form = (Value, String, Vec<String>);

fn check(name: &str, forms: impl Fn(&Value) -> Vec<Form> + Sync) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data").join(name);
    let text = std::fs::read_to_string(&path).unwrap();
    let stride = std::env::var("REROLL_CODE_STRIDE").map_or(31, |text| text.parse().unwrap());
    let (lines, start) = (Vec::from_iter(text.lines().step_by(stride)), Instant::now());
    let surprises_in = |lines: &[&str]| {
        let mut bench = Bench::new(settings());
        let mut surprises = Vec::new();
        for line in lines {
            let published: Value = serde_json::from_str(line).unwrap();
            for (form, (columns, reference, emptied)) in forms(&published).into_iter().enumerate() {
                let (id, prompt) = (&published["task_id"], row(columns));
                let emptied = emptied.into_iter().map(|code| (code, Wrong));
                for (code, expected) in emptied.chain([(reference, Correct)]) {
                    let reason = run(&mut bench, &prompt, &code);
                    if reason != expected {
                        surprises.push(format!("{id}, form {form}: {reason:?} for {code:.40}"));
                    }
                }
            }
        }
        surprises
    };
    let (first, second) = lines.split_at(lines.len() / 2);
    let surprises = std::thread::scope(|scope| {
        let other = scope.spawn(|| surprises_in(first));
        [surprises_in(second), other.join().unwrap()].concat()
    });
    println!("{name}: {} rows in {:.1?}", lines.len(), start.elapsed());
    assert!(surprises.is_empty(), "{surprises:#?}");
}

#[test]
#[ignore = "needs user namespaces and ../shared/data"]
fn sandboxed_humaneval_solutions_pass_and_emptied_ones_fail() {
    check("humaneval/HumanEval.jsonl", |row| {
        let [stub, body] = ["prompt", "canonical_solution"].map(|name| row[name].as_str().unwrap());
        // Models answer with the whole function or with its body.
        let start = if body.len() % 2 == 0 { stub } else { "" };
        let [test, entry] = ["test", "entry_point"].map(|name| row[name].as_str().unwrap());
        let converted = |case_type: &str, case: Value| {
            let columns = json!({ "case_type": case_type, "test_cases": [case] });
            (columns, format!("{stub}{body}"), vec!["pass".to_owned(), stub.to_owned()])
        };
        vec![
            (row.clone(), format!("{start}{body}"), vec![format!("{start}    pass")]),
            converted("check_based", json!({ "assert_code": test, "entry_point": entry })),
            converted("assert", json!({ "assert_code": format!("{test}\ncheck({entry})") })),
        ]
    });
}

#[test]
#[ignore = "needs user namespaces and ../shared/data"]
fn sandboxed_mbpp_solutions_pass_and_emptied_ones_fail() {
    check("mbpp/mbpp.jsonl", |row| {
        let code = row["code"].as_str().unwrap();
        let names = code.lines().filter_map(|line| line.strip_prefix("def ")?.split('(').next());
        let emptied = String::from_iter(names.map(|name| format!("def {name}(*_): pass\n")));
        let setup = row["test_setup_code"].as_str().unwrap();
        let converted = |before_test: &str, after_code: &str| {
            let tests = row["test_list"].as_array().unwrap().iter().map(|test| {
                json!({ "assert_code": format!("{before_test}\n{}", test.as_str().unwrap()) })
            });
            let columns = json!({ "case_type": "assert", "test_cases": Vec::from_iter(tests) });
            (columns, format!("{code}\n{after_code}"), vec![format!("pass\n{after_code}")])
        };
        let mut forms = vec![(row.clone(), code.to_owned(), vec![emptied]), converted(setup, "")];
        forms.extend((!setup.is_empty()).then(|| converted("", setup)));
        forms
    });
}

#[test]
#[ignore = "needs user namespaces and ../shared/data"]
fn sandboxed_corpus_of_graded_responses_gets_its_verdicts() {
    let (rows, mut bench) = (corpus("data/graded/code.jsonl"), Bench::new(settings()));
    assert!(!rows.is_empty());
    for (line, columns) in (1..).zip(rows) {
        let given =
            reason(&mut bench, &row(columns.clone()), columns["response"].as_str().unwrap());
        assert_eq!(given == Correct, columns["expected"] == true, "line {line}: {given:?}");
    }
}
