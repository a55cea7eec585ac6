//! No command loses, overwrites or leaks anything, and none succeeds on wrong input.

mod data;
mod files;
mod identity;
mod programs;
mod secrets;
mod workers;

use crate::harness::*;
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const CONFIG: &str = "\
pretrain: model
output_dir: run
threads: 1
max_steps: 2
rollout_batch_size: 4
num_return_sequences_in_group: 2
prompt_length: 64
response_length: 4
adv_estimator: grpo
entropy_loss_coef: 0.01
actor_train:
  training_args: {learning_rate: 1.0e-4, lr_scheduler_type: constant, per_device_train_batch_size: 8}
  data_args: {file_name: train.jsonl, question: question}
";
const MATH: &str = "rewards:\n  sums:\n    worker_cls: math\n";
const PYTHON: &str = "rewards:\n  sums:\n    worker_cls: python\n    grader_file: grader.py\n";
const BY_LENGTH: &str = "def grade(response):\n    return len(response) % 2\n";
const DATA: &str = "actor_train.data_args.file_name";
const VALIDATED: &str = "validation.data_args.file_name=train.jsonl";

/// A user's folder, with a config, data and a model that name each other by relative paths.
struct Project {
    outer: TempDir,
    path: PathBuf,
}

fn sums(numbers: std::ops::Range<usize>) -> String {
    let row =
        |n| format!("{{\"question\": \"What is {n} + 3?\", \"ground_truth\": \"{}\"}}\n", n + 3);
    numbers.map(row).collect()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let within = |path: PathBuf| if path.is_dir() { files_in(&path) } else { vec![path] };
    entries(folder).into_iter().flat_map(within).filter(|path| path.is_file()).collect()
}

impl Project {
    /// `rest` ends the config.
    fn new(rest: &str) -> Self {
        let outer = TempDir::new().unwrap();
        let project = Self { path: outer.path().join("my project"), outer };
        project.write("config.yaml", &format!("{CONFIG}{rest}")).write("train.jsonl", &sums(0..8));
        copy_folder("tests/fixtures/tiny-chat", project.path.join("model"));
        fs::create_dir(project.temporary()).unwrap();
        project
    }

    /// `rest` goes on with the reward's keys.
    fn graded_by(grader: &str, rest: &str) -> Self {
        let project = Self::new(&format!("{PYTHON}{rest}"));
        project.write("grader.py", grader);
        project
    }

    fn temporary(&self) -> PathBuf {
        self.outer.path().join("tmp")
    }

    fn write(&self, name: &str, text: &str) -> &Self {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path.join(from), self.path.join(to)).unwrap();
    }

    /// `line` is split at spaces. The user's home is the folder around the project.
    fn spawn(&self, line: &str, variables: &[(&str, &str)]) -> Process {
        let (home, temporary) = (self.outer.path().to_str().unwrap(), self.temporary());
        let own = [("HOME", home), ("XDG_STATE_HOME", ""), ("TMPDIR", temporary.to_str().unwrap())];
        spawn_in(&self.path, &Vec::from_iter(line.split(' ')), &[&own, variables].concat())
    }

    fn reroll(&self, line: &str) -> Ended {
        self.spawn(line, &[]).wait()
    }

    fn status(&self, run: &str) -> Value {
        self.reroll(&format!("status {run} --json")).ok().lines().remove(0)
    }

    /// The distinct values of one field of the run's rollouts.
    fn rollouts(&self, run: &str, field: &str) -> Vec<String> {
        let rows = self.reroll(&format!("rollouts {run}")).ok().lines();
        let text = |row: &Value| row[field].as_str().map_or(row[field].to_string(), str::to_owned);
        Vec::from_iter(std::collections::BTreeSet::from_iter(rows.iter().map(text)))
    }

    fn wait_for_steps(&self, run: &str, steps: u64) {
        wait_until("the run has trained", || {
            let status = self.reroll(&format!("status {run} --json"));
            status.status == Some(0) && status.lines()[0]["step"].as_u64() >= Some(steps)
        });
    }
}
