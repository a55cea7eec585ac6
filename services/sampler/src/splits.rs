//! Which of a folder's files are for training and which are held out, as their names tell.

use std::path::{Path, PathBuf};

use reroll_protocol::Split;

/// The words that the `datasets` library knows each split by.
const TRAIN: [&str; 2] = ["train", "training"];
const VALIDATION: [&str; 4] = ["validation", "valid", "val", "dev"];
const TEST: [&str; 4] = ["test", "testing", "eval", "evaluation"];

fn is_named(path: &Path, split: &[&str]) -> bool {
    let name = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    name.split(|c: char| !c.is_alphabetic()).any(|word| split.contains(&word))
}

/// Divides a folder's files into those that `split` reads, and the others. Validation takes the
/// test files only if there are none of its own.
pub(crate) fn select(paths: Vec<PathBuf>, split: Split) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let is_train = |path: &PathBuf| is_named(path, &TRAIN);
    let is_of = |path: &PathBuf, words: &[&str]| is_named(path, words) && !is_train(path);
    let held_out =
        [VALIDATION, TEST].into_iter().find(|it| paths.iter().any(|path| is_of(path, it)));
    paths.into_iter().partition(|path| match (split, held_out) {
        (Split::Train, _) => !is_of(path, &VALIDATION) && !is_of(path, &TEST),
        (Split::Validation, Some(words)) => is_of(path, &words),
        (Split::Validation, None) => !is_train(path),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_file_is_both_trained_on_and_held_out_by_its_name() {
        for (files, trained, validated) in [
            ("train.jsonl test.jsonl", "train.jsonl", "test.jsonl"),
            ("a.csv gsm8k_Test2.csv dev-00000-of-00001.csv", "a.csv", "dev-00000-of-00001.csv"),
            ("contest.csv interval.csv", "contest.csv interval.csv", "contest.csv interval.csv"),
            ("train_test_cases.csv extra.csv", "train_test_cases.csv extra.csv", "extra.csv"),
        ] {
            let paths = |names: &str| Vec::from_iter(names.split(' ').map(PathBuf::from));
            assert_eq!(select(paths(files), Split::Train).0, paths(trained));
            assert_eq!(select(paths(files), Split::Validation).0, paths(validated));
        }
    }
}
