//! A run written with the first stored format. Every later version must open it: never regenerate it.

use crate::harness::*;

#[test]
fn the_stored_run_opens_replays_and_goes_on() {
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

    // Its inputs are found again by digest, and its checkpoint needs no rebuild.
    run.launch(&["max_steps=4"]).wait().says(0, "resuming after 3 of 4 steps");
    assert_eq!(run.events("CheckpointLost").len() + run.events("Rebased").len(), 0);
}
