//! Which files of a data set belong to a split, as their paths tell.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use reroll_protocol::Split;

/// The words that name each split.
const TRAIN: [&str; 2] = ["train", "training"];
const VALIDATION: [&str; 4] = ["validation", "valid", "val", "dev"];
const TEST: [&str; 6] = ["test", "testing", "eval", "evaluation", "holdout", "heldout"];

/// The part of a data set that is wanted.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    /// What it is used for, which picks the split unless that is `named`.
    pub usage: Split,
    pub named: Option<&'a str>,
    pub subset: Option<&'a str>,
}

fn has_word(path: &Path, words: &[&str]) -> bool {
    let name = path.with_extension("").to_string_lossy().to_lowercase();
    // As in `testset` and `testmini`.
    let stems = name.split(|c: char| !c.is_alphabetic()).map(|it| it.trim_end_matches("set"));
    stems.map(|it| it.trim_end_matches("mini")).any(|word| words.contains(&word))
}

/// Whether anything in the path names a split.
pub(crate) fn has_split(path: &Path) -> bool {
    has_word(path, &[&TRAIN[..], &VALIDATION, &TEST].concat())
}

/// The `train_sft` of `train_sft-00000-of-00003.parquet`, which is how the hub names shards.
fn shard_split(path: &Path) -> Option<&str> {
    let (split, _) = path.file_name()?.to_str()?.split_once("-of-")?.0.rsplit_once('-')?;
    Some(split)
}

/// The split that a shard's name or its folder gives a file to.
fn stated_split(path: &Path) -> Option<&str> {
    shard_split(path).into_iter().chain(folders(path)).find(|name| has_split(name.as_ref()))
}

fn folders(path: &Path) -> impl Iterator<Item = &str> {
    path.parent().into_iter().flatten().filter_map(|name| name.to_str())
}

/// The folders that a file lies in, without those that only name its split.
fn subset(path: &Path) -> String {
    let own = folders(path)
        .filter(|name| !["data", "default"].contains(name) && !has_split(name.as_ref()));
    Vec::from_iter(own).join("/")
}

/// Those of a data set's `paths`, which start at its folder, that make up `part`.
pub(crate) fn select(mut paths: Vec<PathBuf>, part: Part<'_>) -> Result<Vec<PathBuf>, String> {
    let listed = |names: BTreeSet<String>| format!("{:.300}", Vec::from_iter(names).join(", "));
    let subsets = BTreeSet::from_iter(paths.iter().map(|path| subset(path)));
    match part.subset {
        Some(name) => {
            paths.retain(|path| subset(path) == name || folders(path).any(|it| it == name))
        }
        None if subsets.len() > 1 && !subsets.contains("") => {
            return Err(format!(
                "it has several subsets, so set `subset` to one of: {}",
                listed(subsets)
            ));
        }
        None => paths.retain(|path| subsets.len() == 1 || subset(path).is_empty()),
    }
    if paths.is_empty() {
        return Err(format!(
            "it has no subset `{}`, but: {}",
            part.subset.unwrap_or_default(),
            listed(subsets)
        ));
    }

    let is_train = |path: &Path| has_word(path, &TRAIN);
    let is_of = |path: &Path, words: &[&str]| has_word(path, words) && !is_train(path);
    let held_out =
        [&VALIDATION[..], &TEST].into_iter().find(|it| paths.iter().any(|path| is_of(path, it)));
    let is_named = |path: &Path, name: &str| {
        shard_split(path) == Some(name)
            || path.file_stem() == Some(name.as_ref())
            || folders(path).any(|it| it == name)
    };
    let has_exact_name = part.named.is_some_and(|name| paths.iter().any(|it| is_named(it, name)));
    let is_wanted = |path: &&PathBuf| match (part.named, part.usage, held_out) {
        (Some(name), ..) if has_exact_name => is_named(path, name),
        (Some(name), ..) => stated_split(path).is_none() && has_word(path, &[name]),
        (None, Split::Train, _) => !is_of(path, &VALIDATION) && !is_of(path, &TEST),
        // The test files serve only if there are no others for validation.
        (None, Split::Validation, Some(words)) => is_of(path, words),
        (None, Split::Validation, None) => !is_train(path),
    };
    let own = Vec::from_iter(paths.iter().filter(is_wanted).cloned());
    let splits = own.iter().filter_map(|path| stated_split(path));
    let (splits, first) = (BTreeSet::from_iter(splits.map(str::to_owned)), paths[0].display());
    match part.named {
        Some(name) if own.is_empty() => {
            let stem = |path: &PathBuf| path.with_extension("").display().to_string();
            let names =
                paths.iter().map(|it| shard_split(it).map_or_else(|| stem(it), str::to_owned));
            Err(format!("it has no split `{name}`, but {}", listed(names.collect())))
        }
        None if own.is_empty() => Err(format!(
            "by their names, all its files belong to another split; to use one all the same, set `split` or name the file: {first}"
        )),
        None if splits.len() > 1 => Err(format!("set `split` to one of: {}", listed(splits))),
        _ => Ok(own),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(files: &str, usage: Split, named: Option<&str>, subset: Option<&str>) -> String {
        let found =
            select(files.split(' ').map(PathBuf::from).collect(), Part { usage, named, subset });
        let names = |paths: Vec<PathBuf>| {
            Vec::from_iter(paths.iter().map(|it| it.display().to_string())).join(" ")
        };
        found.map_or_else(|cause| cause, names)
    }

    #[test]
    fn a_split_is_known_by_the_words_in_its_paths() {
        for (files, train, validation) in [
            ("a.csv gsm8k_Test2.csv dev-00000-of-00001.csv", "a.csv", "dev-00000-of-00001.csv"),
            ("contest.csv interval.csv", "contest.csv interval.csv", "contest.csv interval.csv"),
            ("train_test_cases.csv extra.csv", "train_test_cases.csv extra.csv", "extra.csv"),
            ("latest.csv Test_2.csv train-eval.csv", "latest.csv train-eval.csv", "Test_2.csv"),
            ("holdout.csv testmini.csv train.csv", "train.csv", "holdout.csv testmini.csv"),
            ("dev.json test.json train.json", "train.json", "dev.json"),
            ("test/0.parquet train/0.parquet", "train/0.parquet", "test/0.parquet"),
            ("data/test.csv data/train.csv extra/train.csv", "data/train.csv", "data/test.csv"),
        ] {
            assert_eq!(chosen(files, Split::Train, None, None), train);
            assert_eq!(chosen(files, Split::Validation, None, None), validation);
        }
        assert!(chosen("test.jsonl", Split::Train, None, None).contains("another split"));
        assert!(chosen("train.jsonl", Split::Validation, None, None).contains("another split"));
    }

    #[test]
    fn a_choice_between_splits_or_subsets_is_left_to_the_user() {
        let files = "data/train_gen-00000-of-00001.parquet data/train_sft-00000-of-00001.parquet";
        assert!(chosen(files, Split::Train, None, None).ends_with("one of: train_gen, train_sft"));
        assert!(chosen(files, Split::Train, Some("train_sft"), None).starts_with("data/train_sft"));
        assert!(chosen(files, Split::Train, Some("train"), None).contains("no split `train`"));
        let files = "train_gen/data-00000-of-00001.arrow train_sft/data-00000-of-00001.arrow";
        assert!(chosen(files, Split::Train, None, None).ends_with("one of: train_gen, train_sft"));
        let files = "train.csv train_socratic.csv";
        assert_eq!(chosen(files, Split::Train, Some("train"), None), "train.csv");
        let files = "main/test.csv main/train.csv socratic/train.csv";
        assert!(chosen(files, Split::Train, None, None).ends_with("one of: main, socratic"));
        assert_eq!(chosen(files, Split::Train, Some("test"), Some("main")), "main/test.csv");
        assert!(chosen(files, Split::Train, None, Some("man")).contains("no subset `man`"));
    }
}
