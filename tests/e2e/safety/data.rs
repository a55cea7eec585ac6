//! Data is read as it was meant, and costs no more than its size.

use super::*;

#[test]
fn a_folder_is_not_trained_on_its_test_split() {
    let project = Project::new(MATH);
    project.write("set/train.jsonl", &sums(0..8)).write("set/test.jsonl", &sums(8..11));
    let line = format!("run config.yaml max_steps=4 {DATA}=set validation.data_args.file_name=set");
    let ended = project.reroll(&line).says(0, "training leaves out 1 file(s) of another split");
    assert!(ended.stdout.contains("(3 responses)"), "{ended:?}");
    assert!(project.rollouts("run", "row_id").iter().all(|id| id.starts_with("train.jsonl:")));
    fs::remove_file(project.path.join("set/train.jsonl")).unwrap();
    project.reroll(&format!("check config.yaml output_dir=b {DATA}=set")).says(2, "another split");
}

#[test]
fn files_of_one_name_do_not_share_row_ids() {
    let project = Project::new(MATH);
    project.write("a/rows.jsonl", &sums(0..4)).write("b/rows.jsonl", &sums(4..8));
    project.reroll(&format!("run config.yaml {DATA}=[a,b]")).ok();
    let ids = project.rollouts("run", "row_id");
    assert!(ids.len() == 8 && ids[0] == "a/rows.jsonl:1", "{ids:?}");
}

#[test]
fn what_a_spreadsheet_has_changed_or_added_is_refused_by_its_line() {
    let project = Project::new(MATH);
    let rows = String::from_iter((0..4).map(|n| format!("What is {n} + 3?\t{}\r\n", n + 3)));
    for (last, status) in
        [("5 / 2?\t2.5", 0), ("5 / 2?\t2,5", 2), ("3 / 6?\t2-Jan", 2), ("Total\t18", 2)]
    {
        project.write("sheet.tsv", &format!("question\tground_truth\r\n{rows}{last}\r\n"));
        let words = if status == 0 { "is valid" } else { "sheet.tsv:6: " };
        project.reroll(&format!("check config.yaml {DATA}=sheet.tsv")).says(status, words);
    }
}

#[test]
fn check_refuses_a_model_that_run_would() {
    let project = Project::new(MATH);
    let config = fs::read_to_string(project.path.join("model/config.json")).unwrap();
    project.write(
        "model/config.json",
        &config.replace("Llama", "Unheard").replace("llama", "unheard"),
    );
    for line in
        ["run config.yaml", "check config.yaml", &format!("check config.yaml {DATA}=absent.csv")]
    {
        project.reroll(line).says(2, "nheard");
    }
}

#[test]
fn large_columns_are_stored_once_and_still_reach_everything_that_reads_them() {
    const PAGE_BYTES: usize = 100_000;
    let grader = format!("def grade(page):\n    return len(page) == {PAGE_BYTES}\n");
    let project = Project::graded_by(&grader, "");
    let page = format!("{{\"page\": \"{}\", \"q", "x".repeat(PAGE_BYTES));
    project.write("train.jsonl", &sums(0..8).replace("{\"q", &page));
    project
        .reroll(&format!("run config.yaml max_steps=12 {VALIDATED}"))
        .says(0, "Q: What is 0 + 3?\n");
    project.reroll("fork run --step 11 output_dir=fork").ok();
    let blobs = files_in(&project.path.join("run/blobs"));
    let bytes: u64 = blobs.iter().map(|blob| blob.metadata().unwrap().len()).sum();
    assert!(bytes < 2 * 8 * PAGE_BYTES as u64, "{bytes}");
    project.reroll("replay fork").ok();
    assert_eq!(project.rollouts("fork", "score"), ["1.0"]);
    assert!(project.rollouts("fork", "columns").iter().all(|it| it.len() > PAGE_BYTES));
}

#[test]
fn a_huge_row_is_dropped_without_being_tokenized_whole() {
    let project = Project::new(MATH);
    let huge =
        format!("{{\"question\": \"{}\", \"ground_truth\": \"3\"}}\n", "1 + 2? ".repeat(500_000));
    project.write("train.jsonl", &(sums(0..8) + &huge));
    project.reroll("run config.yaml").says(
        0,
        "dropped 1 of 9 training rows longer than prompt_length (64); the longest has over 16384",
    );
}

#[test]
fn neither_thousands_of_files_nor_a_wide_group_overflow_an_event() {
    let grader = "def grade(responses):\n    \
                  return [{'score': len(it) % 2, **{f'{n:032}': n for n in range(16)}} for it in responses]\n";
    let project = Project::graded_by(grader, "");
    for n in 0..3000 {
        project.write(&format!("many/arithmetic-problem-{n:05}.jsonl"), &sums(n..n + 1));
    }
    let wide = "rollout_batch_size=1 num_return_sequences_in_group=512 response_length=2 \
                actor_train.training_args.per_device_train_batch_size=512";
    project.reroll(&format!("run config.yaml max_steps=1 {DATA}=many {wide}")).ok();
    project.reroll("fork run --step 1 output_dir=fork max_steps=2").ok();
    project.reroll("replay fork").says(0, "replayed 2 steps with 1024 responses");
}
