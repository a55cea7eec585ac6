//! Other people's data, models and rewards, held against the libraries that they were made for.

use std::process::Command;

pub fn passes(script: &str) {
    let mut python = Command::new("python3");
    python
        .arg(format!("tests/e2e/{script}.py"))
        .env("PYTHONPATH", "tests/fixtures:tests/e2e/faithful")
        .env("REROLL", env!("CARGO_BIN_EXE_reroll"));
    let output = python.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn layouts_and_hub_data_sets_need_no_converting() {
    passes("faithful/data");
}

#[test]
fn an_export_generates_in_transformers_as_in_reroll() {
    passes("faithful/exports");
}

#[test]
fn rewards_of_trl_and_verl_and_reward_models_give_their_own_numbers() {
    passes("faithful/rewards");
}

#[test]
fn other_families_train_on_libtorch_and_end_alike_after_a_kill() {
    passes("faithful/families");
}

#[test]
fn any_other_model_trains_through_transformers_and_survives_a_kill() {
    passes("faithful/through_transformers");
}
