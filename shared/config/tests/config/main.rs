//! The crate as its users see it: real files in, configs and messages out.

mod changes;
mod checks;
mod composition;
mod judge;
mod parity;
mod properties;
mod system_envs;
mod written;

use reroll_config::{Config, ConfigError, Loaded};
use tempfile::TempDir;

/// The least that a file must say, in 9 lines.
const MINIMAL: &str = "\
pretrain: some/model
adv_estimator: grpo
num_return_sequences_in_group: 8
response_length: 32
rewards:
  math_rule: {worker_cls: math}
  other: {worker_cls: math, tag_included: [x]}
actor_train:
  data_args: {file_name: train.jsonl, messages: messages, domain_interleave_probs: {math_rule: 1}}
";
const SHARES: &str = "actor_train.data_args.domain_interleave_probs";

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

fn owned(arguments: &[&str]) -> Vec<String> {
    arguments.iter().map(|&argument| argument.to_owned()).collect()
}

/// Loads [`MINIMAL`] with more lines and overrides.
fn load(more: &str, overrides: &[&str]) -> Result<Loaded, ConfigError> {
    let folder = folder_with(&[("main.yaml", &format!("{MINIMAL}{more}"))]);
    reroll_config::load(folder.path().join("main.yaml"), &owned(overrides))
}

fn config(overrides: &[&str]) -> Config {
    load("", overrides).unwrap_or_else(|error| panic!("{error}")).config
}

#[track_caller]
fn assert_says(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "expected `{expected}` in:\n{text}");
}
