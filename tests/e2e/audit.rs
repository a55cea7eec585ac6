//! `check --graders`.

use crate::harness::*;
use std::fs;

fn audit(more: &[&str]) -> Ended {
    let run = Run::new(&[]);
    reroll(&[&["check", TINY, "--graders", &run.output_dir()], more].concat())
}

/// The audit of a Python grader whose `grade` returns `result`.
fn audit_of(result: &str) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("grader.py");
    fs::write(&path, format!("def grade(response, ground_truth):\n    return {result}\n")).unwrap();
    let file = format!("rewards.arithmetic.grader_file={}", path.display());
    audit(&["rewards.arithmetic.worker_cls=python", &file])
}

#[test]
fn the_audit_finds_no_hole_in_the_math_reward() {
    let ended = audit(&[]).says(0, "no cheat pays more than guessing");
    ended.says(0, "the commonest answer, `8`, is right for 7 of these rows");
    audit(&["--rows", "5"]).says(0, "arithmetic: 5 of 60 rows");
}

#[test]
fn the_audit_finds_the_hole_in_a_search_for_the_answer() {
    let ended = audit_of("float(ground_truth in response)");
    let ended = ended.says(1, "a list of candidates pays on 60 of the rows: sum-6-5, ");
    assert!(!ended.stdout.contains("nothing pays"), "{}", ended.stdout);
    audit_of("1.0").says(1, "nothing pays on 60 of the rows");
}

#[test]
fn the_audit_writes_answers_as_the_grader_wants_them() {
    audit_of("float(response == '#### ' + ground_truth)").ok();
    // A little for the format alone is no hole.
    audit_of("1.0 if response == ground_truth else 0.1").ok();
}

#[test]
fn the_audit_names_rows_whose_own_answer_fails_and_a_grader_that_fails() {
    audit_of("float(response == ground_truth != '15')")
        .says(1, "of the rows: sum-6-9")
        .says(1, "the row's own answer fails on ");
    audit_of("1 / len(response) * 0").says(1, "ZeroDivisionError");
}

#[test]
fn the_audit_needs_graders() {
    let offline = [
        "check",
        "tests/fixtures/tiny-offline.yaml",
        "--graders",
        "pipeline=sft",
        "response_key=chosen",
    ];
    reroll(&offline).says(2, "--graders audits `rewards`");
    audit(&["--rows", "0"]).says(2, "--rows");
}
