use crate::harness::*;
use std::{fs, net::TcpListener};

#[track_caller]
fn assert_refused(more: &[&str], status: i32, words: &str) {
    let run = Run::new(&[]);
    let ended = run.launch(more).wait().says(status, words);
    assert_eq!(ended.stderr.lines().count(), 1, "{}", ended.stderr);
    assert!(!run.folder().0.exists(), "a refused launch leaves nothing behind");
}

#[test]
fn missing_files_and_unknown_keys_are_named() {
    reroll(&["run", "no-such.yaml"]).says(2, "no-such.yaml");
    assert_refused(&["actor_train.data_args.file_name=no-such.jsonl"], 2, "no-such.jsonl");
    assert_refused(&["max_step=3"], 2, "did you mean `max_steps`");
    assert_refused(&["logging_dir=Cargo.toml/logs"], 2, "logging_dir: cannot write to");
    assert_refused(&["--services", "coordinator"], 2, "--nats");
    for command in ["status", "log", "replay", "rollouts", "pause", "resume", "stop"] {
        reroll(&[command, "no-such-run"]).says(2, "no-such-run holds no run");
    }
}

#[test]
fn a_bad_row_is_named_with_its_file_and_line() {
    let data = tempfile::Builder::new().suffix(".jsonl").tempfile().unwrap();
    let rows = fs::read_to_string("tests/fixtures/tiny-validation.jsonl").unwrap();
    for bad in ["{not json", r#"{"messages": [{"role": "user", "content": "Hi"}]}"#] {
        fs::write(&data, format!("{rows}{bad}\n")).unwrap();
        let path = data.path().display();
        assert_refused(
            &[&format!("actor_train.data_args.file_name={path}")],
            2,
            &format!("{path}:13"),
        );
    }
}

#[test]
fn a_wrong_model_is_named() {
    assert_refused(&["pretrain=./no/such/folder"], 2, "no/such/folder");
    let dir = tempfile::tempdir().unwrap();
    let model = dir.path().join("model");
    copy_folder("tests/fixtures/tiny-chat", &model);
    let config = fs::read_to_string(model.join("config.json")).unwrap();
    fs::write(
        model.join("config.json"),
        config.replace("Llama", "Mambo").replace("llama", "mambo"),
    )
    .unwrap();
    assert_refused(&[&format!("pretrain={}", model.display())], 2, "ambo");
}

#[test]
fn an_unreachable_nats_is_named_without_its_password() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let url = format!("nats://user:secret@{closed}");
    assert_refused(&["--nats", &url], 1, &format!("cannot reach NATS at {closed}"));
    assert!(
        !reroll(&["serve", "reward", "--nats", &url])
            .says(1, "cannot reach NATS")
            .stderr
            .contains("secret")
    );
    assert_refused(&["--nats", "http://"], 2, "--nats");
}
