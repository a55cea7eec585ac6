use crate::harness::*;

#[test]
fn a_fork_without_changes_ends_on_its_parents_digest() {
    for ratio in ["async_generation_ratio=0", "async_generation_ratio=2"] {
        let parent = Run::finished(&[ratio]);
        for (step, plan) in [
            (0, "the initial model, and rebuilds 0"),
            (2, "the initial model, and rebuilds 2"),
            (3, "the checkpoint at step 3, and rebuilds 0"),
            (4, "the checkpoint at step 3, and rebuilds 1"),
            (6, "the checkpoint at step 6, and rebuilds 0"),
        ] {
            let (fork, ended) = parent.fork(step, &[]);
            ended.says(0, plan);
            assert_eq!(fork.digest(), parent.digest(), "{ratio}, step {step}");
        }
        parent.fork(7, &[]).1.says(2, "the run has 6");
    }
}

#[test]
fn a_fork_takes_other_data_and_outlives_its_parent() {
    let parent = Run::finished(&[]);
    let other_data = "actor_train.data_args.file_name=tests/fixtures/tiny-validation.jsonl";
    let (fork, ended) = parent.fork(4, &[other_data]);
    ended.ok();
    let rollouts = |run: &Run, steps| run.command("rollouts", &["--steps", steps]).ok().lines();
    assert_eq!(rollouts(&fork, "..4"), rollouts(&parent, "..4"));
    let other_rows = std::fs::read_to_string("tests/fixtures/tiny-validation.jsonl").unwrap();
    assert!(
        rollouts(&fork, "4..").iter().all(|row| other_rows.contains(&row["row_id"].to_string()))
    );
    parent
        .command("fork", &["--step", "4", &fork.output_dir(), other_data])
        .says(0, "has finished");
    parent.command("fork", &["--step", "3", &fork.output_dir()]).says(2, "holds another run");

    drop(parent);
    fork.launch(&[other_data, "max_steps=7"]).wait().ok();
    fork.command("replay", &["--weights"]).says(0, &fork.digest());
    assert_eq!(fork.fork(2, &[]).0.digest(), fork.digest());
}

#[test]
fn a_fork_needs_a_folder_and_keeps_its_model() {
    let parent = Run::finished(&["max_steps=1"]);
    parent.command("fork", &["--step", "1"]).says(2, "output_dir");
    parent.fork(1, &["pretrain=other"]).1.says(2, "pretrain cannot change");
    parent.command("fork", &["--step", "1", &parent.output_dir()]).says(2, "holds another run");
}
