//! `prune` deletes only what can be rebuilt.

use crate::harness::*;
use crate::nats::Nats;
use serde_json::json;
use std::fs;

fn bytes(run: &Run) -> u64 {
    let files = entries(run.folder().checkpoints()).into_iter().flat_map(entries);
    files.map(|file| file.metadata().unwrap().len()).sum()
}

#[test]
fn pruning_keeps_the_latest_and_the_best_and_any_step_still_forks() {
    let run = Run::finished(&["save_steps=1", "eval_steps=1"]);
    let (before, best) = (bytes(&run), run.status()["best_step"].as_u64().unwrap());
    let pruned = run.command("prune", &["--json"]).ok().lines().remove(0);
    let kept = json!(Vec::from_iter((1..=6).filter(|step| [best, 6].contains(step))));
    assert_eq!([&pruned["kept"], &run.status()["checkpoints"]], [&kept, &kept]);
    assert!(bytes(&run) < before && pruned["freed_bytes"] == before - bytes(&run), "{pruned}");
    run.command("prune", &[]).says(0, "checkpoints deleted: none");
    run.command("replay", &["--weights"]).ok();
    assert_eq!(run.fork(5, &[]).0.digest(), run.digest());
}

#[test]
fn nothing_is_pruned_that_could_not_be_rebuilt() {
    let model = tempfile::tempdir().unwrap();
    let model = model.path().join("model");
    copy_folder("tests/fixtures/tiny-chat", &model);
    let run = Run::finished(&["~validation", &format!("pretrain={}", model.display())]);
    let batch = serde_json::from_value(run.events("AdvantagesComputed")[1]["batch"].take());
    let latest = entries(run.folder().checkpoints())[1].join("model.safetensors");
    for needed in [run.folder().blob(batch.unwrap()), latest, model.join("model.safetensors")] {
        let content = fs::read(&needed).unwrap();
        flip_bit(&needed);
        let ended = run.command("prune", &[]);
        assert!(ended.status != Some(0) && ended.stderr.contains("nothing is pruned"), "{ended:?}");
        fs::write(needed, content).unwrap();
    }
    assert_eq!(entries(run.folder().checkpoints()).len(), 2);

    let on_gpus = Run::finished(&["~validation", "actor_train.device_mapping=[0]"]);
    on_gpus.command("prune", &[]).says(2, "--inexact");
    on_gpus.command("prune", &["--inexact"]).says(0, "deleted: after 3 steps; kept: after 6");
}

#[test]
fn a_live_run_is_pruned_and_goes_on() {
    let settings = ["save_steps=1", "~validation"];
    let (run, nats) = (Run::new(&settings), Nats::start());
    let grader = TestGrader::allowing(3, &nats);
    let coordinator = run.launch_without_reward(&nats);
    wait_until("three are saved", || {
        entries(run.folder().checkpoints()).len() >= 3 && run.events("CheckpointSaved").len() == 3
    });
    run.command("prune", &[]).says(0, "deleted: after 1, 2 steps");
    grader.allow_all();
    coordinator.wait().says(0, &Run::finished(&settings).digest());
    assert_eq!(run.status()["checkpoints"], json!([3, 4, 5, 6]));
}
