use crate::harness::*;
use crate::nats::Nats;
use std::fs;

#[test]
fn old_checkpoints_and_weights_are_deleted() {
    let (run, nats) = (
        Run::new(&["save_steps=1", "max_ckpt_to_keep=2", "async_generation_ratio=1"]),
        Nats::start(),
    );
    let grader = TestGrader::allowing(5, &nats);
    let coordinator = run.launch_without_reward(&nats);
    let versions = |folder| {
        Vec::from_iter(entries(folder).iter().map(|path| {
            path.file_name().unwrap().to_str().unwrap().chars().take(6).collect::<String>()
        }))
    };
    wait_until("only the policies in use are published, beside one spare file", || {
        versions(run.folder().weights()) == [".tmp-s", "000004", "000005"]
    });
    grader.allow_all();
    coordinator.wait().ok();
    assert_eq!(versions(run.folder().checkpoints()), ["000005", "000006"]);
    assert_eq!(run.fork(2, &[]).0.digest(), run.digest());
}

#[test]
fn the_copy_elsewhere_can_be_resumed_after_the_run_is_lost() {
    let elsewhere = tempfile::tempdir().unwrap();
    let copy_to = format!(
        "checkpoint_config={{type:file_system,output_dir:'{}'}}",
        elsewhere.path().display()
    );
    let settings = [&copy_to, "max_ckpt_to_keep=1"];
    drop(Run::finished(&settings));
    let copy = entries(elsewhere.path()).remove(0).to_str().unwrap().to_owned();
    assert_eq!(entries(format!("{copy}/checkpoints")).len(), 1);
    let digest = Run::finished(&["max_steps=8"]).digest();

    let latest =
        Run::new(&[&settings[..], &["resume_from_checkpoint=true", "max_steps=8"]].concat());
    latest.launch(&[]).wait().says(0, "the checkpoint at step 6").says(0, &digest);
    latest.launch(&[]).wait().says(0, "has finished");
    reroll(&["set", &copy, "max_steps=8"]).ok();
    reroll(&["run", &copy]).says(0, &digest);
}

#[test]
fn resume_from_checkpoint_takes_a_checkpoints_path() {
    let parent = Run::finished(&[]);
    let from =
        format!("resume_from_checkpoint={}", entries(parent.folder().checkpoints())[0].display());
    Run::new(&[&from])
        .launch(&[])
        .wait()
        .says(0, "resuming after 3 of 6 steps")
        .says(0, &parent.digest());
    parent.launch(&[&from]).wait().says(0, "the log goes further");
    Run::new(&["resume_from_checkpoint=/no/such/run"]).launch(&[]).wait().says(2, "/no/such/run");
}

#[test]
fn logging_dir_gets_the_terminals_lines() {
    let logs = tempfile::tempdir().unwrap();
    Run::finished(&[&format!("logging_dir={}", logs.path().display()), "logging_steps=2"]);
    let text = fs::read_to_string(logs.path().join("tiny/reroll.log")).unwrap();
    assert_eq!(text.lines().filter(|line| line.contains("tokens/s")).count(), 3);
}

#[test]
fn the_users_own_files_in_the_runs_folder_are_kept() {
    let run = Run::new(&[]);
    fs::create_dir_all(run.folder().checkpoints()).unwrap();
    let model = run.folder().checkpoints().join("sft");
    copy_folder("tests/fixtures/tiny-chat", &model);
    run.launch(&[&format!("pretrain={}", model.display())]).wait().ok();
    assert_eq!(entries(&model).len(), entries("tests/fixtures/tiny-chat").len());
}

#[test]
fn a_lost_run_resumes_from_its_own_copy_and_not_its_forks_even_if_the_model_moved() {
    let elsewhere = tempfile::tempdir().unwrap();
    let path = |name| elsewhere.path().join(name).display().to_string();
    copy_folder("tests/fixtures/tiny-chat", path("model"));
    let run = Run::finished(&[
        &format!("checkpoint_config.output_dir={}", path("copies")),
        &format!("pretrain={}", path("model")),
        "max_steps=3",
    ]);
    run.fork(1, &[&format!("{LEARNING_RATE}=0.01")]).1.ok();
    fs::remove_dir_all(&run.path).unwrap();
    fs::remove_dir_all(path("model")).unwrap();
    let again = ["resume_from_checkpoint=true", "max_steps=6", "pretrain=tests/fixtures/tiny-chat"];
    run.launch(&again).wait().says(0, "going on from step 3").says(0, &Run::finished(&[]).digest());
}

#[test]
fn a_run_resumed_from_a_checkpoint_takes_the_launchs_settings_and_outlives_its_origin() {
    let faster = format!("{LEARNING_RATE}=0.001");
    let origin = Run::finished(&["max_steps=4"]);
    origin.launch(&[&faster, "max_steps=6"]).wait().ok();
    let from =
        format!("resume_from_checkpoint={}", entries(origin.folder().checkpoints())[0].display());
    let run = Run::finished(&[&from, &faster]);
    assert_eq!(run.status()["metrics"][3]["actor/lr"], 0.001);
    let unrelated = Run::finished(&["max_steps=1"]);
    run.launch(&[&format!("resume_from_checkpoint={}", unrelated.path)])
        .wait()
        .says(2, "holds another run");
    drop(origin);
    run.launch(&["max_steps=7"]).wait().says(0, "finished 7 steps");
}
