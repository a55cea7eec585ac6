//! `draw_by_history`.

use crate::harness::*;
use std::{collections::BTreeSet, fs};

/// Only the ten rows of the first twenty that are sums get rewards that differ.
const GRADER: &str = "
def grade(responses, tag):
    return [at % 2 if tag == 'sum' else 0 for at, _ in enumerate(responses)]
";

fn run_with(settings: &[&str]) -> Run {
    let mut run =
        Run::new(&[&["max_steps=30", "~validation", "save_steps=100"], settings].concat());
    let [grader, data] = ["grader.py", "rows.jsonl"].map(|name| run.dir.path().join(name));
    let rows = fs::read_to_string("tests/fixtures/tiny-train.jsonl").unwrap();
    fs::write(&data, String::from_iter(rows.split_inclusive('\n').take(20))).unwrap();
    fs::write(&grader, GRADER).unwrap();
    run.settings.extend([
        format!("rewards.arithmetic={{worker_cls:python,grader_file:'{}'}}", grader.display()),
        format!("actor_train.data_args.file_name={}", data.display()),
    ]);
    run
}

/// Each group's row, from step 10 on.
fn late_rows(run: &Run) -> Vec<String> {
    let responses = run.command("rollouts", &["--steps", "10.."]).ok().lines();
    responses.iter().step_by(4).map(|it| it["row_id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn rows_that_teach_nothing_are_drawn_less_but_not_never() {
    let [plain, chosen] = ["false", "true"].map(|is_on| {
        let run = run_with(&[&format!("draw_by_history={is_on}")]);
        run.launch(&[]).wait().ok();
        late_rows(&run)
    });
    let idle = |rows: &[String]| rows.iter().filter(|row| row.starts_with("difference")).count();
    assert_eq!((plain.len(), chosen.len(), idle(&plain)), (80, 80, 40));
    assert!((1..20).contains(&idle(&chosen)), "{chosen:?}");
    assert!(chosen.chunks(4).all(|batch| BTreeSet::from_iter(batch).len() == 4));
}

#[test]
fn kills_and_forks_draw_the_same_rows() {
    let filter =
        "rewards.arithmetic.query_filter_config={type:std_filter,filter_args:{std_threshold:0}}";
    for setting in ["async_generation_ratio=0", "async_generation_ratio=2"] {
        let [calm, killed] = [(); 2].map(|()| run_with(&["draw_by_history=true", setting]));
        let more = if setting.ends_with('0') { &[filter][..] } else { &[] };
        calm.launch(more).wait().ok();
        for steps in [7, 16] {
            let _killed_when_dropped = killed.launch(more);
            killed.wait_for_steps(steps);
        }
        killed.launch(more).wait().says(0, &calm.digest());
        calm.fork(12, &[]).1.says(0, &calm.digest());
        calm.command("replay", &["--weights"]).ok();
    }
}
