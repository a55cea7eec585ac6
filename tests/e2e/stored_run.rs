//! A run in each stored format. Every later version must open them: never regenerate one.

use crate::harness::*;

#[test]
fn a_run_in_format_1_opens_replays_and_goes_on() {
    let run = Run::new(&[]);
    copy_folder("tests/fixtures/stored-run-1", &run.path);
    let status = run.status();
    assert!(
        status["step"] == 3
            && status["finished"] == true
            && status["metrics"][2]["actor/lr"] == 2e-4
    );
    assert_eq!(run.command("rollouts", &[]).ok().lines().len(), 48);
    run.command("replay", &[]).says(0, "replayed 3 steps");

    assert_eq!(run.events("RunStarted")[0]["setup"]["inputs"]["sums_components"], true);

    let other = "actor_train.training_args.learning_rate=0.5";
    run.launch(&[other]).wait().says(2, "holds another experiment");

    // Its inputs are found again by digest, and its checkpoint needs no rebuild.
    run.launch(&["max_steps=4"]).wait().says(0, "resuming after 3 of 4 steps");
    assert_eq!(run.events("CheckpointLost").len() + run.events("Rebased").len(), 0);
}

/// Its grader imports a module and reads a large column, its first record is in a blob, and one
/// of its variables is not stored.
#[test]
fn a_run_in_format_2_opens_and_replays() {
    let run = Run::new(&[]);
    copy_folder("tests/fixtures/stored-run-2", &run.path);
    let rollouts = run.command("rollouts", &[]).ok().lines();
    assert_eq!(rollouts.len(), 32);
    assert!(rollouts.iter().all(|row| row["columns"]["page"].as_str().unwrap().len() == 600));
    let replay = ["replay", &run.path, "--trust"];
    reroll(&replay).says(1, "VARIANT is not set here");
    spawn_with(&replay, &[("VARIANT", "v2")]).wait().says(0, "replayed 2 steps");
}
