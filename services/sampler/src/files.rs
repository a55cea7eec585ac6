//! From the paths in a config to files pinned by digest.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use reroll_config::Config;
use reroll_protocol::{Digest, Failure, FileSource};

/// A data file is held in memory whole.
const FILE_GIB_MAX: u64 = 4;
const EXTENSIONS: [&str; 3] = ["jsonl", "json", "ndjson"];
/// Passing over these in a folder would silently train on part of its data.
const OTHER_DATA_EXTENSIONS: [&str; 9] =
    ["parquet", "arrow", "csv", "tsv", "xlsx", "gz", "zst", "zip", "bz2"];

/// The training files, in the order in which they are read.
pub fn train_files(config: &Config) -> Result<Vec<FileSource>, Failure> {
    expand(&config.actor_train.data_args.file_name, "actor_train.data_args.file_name")
}

/// The validation files, in the order in which they are read.
pub fn validation_files(config: &Config) -> Result<Vec<FileSource>, Failure> {
    expand(&config.validation.data_args.file_name, "validation.data_args.file_name")
}

/// The user's own chat templates, by the names that the config gives them.
pub fn template_files(config: &Config) -> Result<BTreeMap<String, FileSource>, Failure> {
    let files = template_names(config).into_iter().filter(|name| name.ends_with(".jinja"));
    let pinned = |name: &str| {
        pin(Path::new(name)).map_err(|cause| Failure::invalid(format!("chat template: {cause}")))
    };
    files.map(|name| Ok((name.to_owned(), pinned(name)?))).collect()
}

/// The template for rows whose tag has none of its own.
pub(crate) fn default_template(config: &Config) -> &str {
    config.global_template.as_ref().unwrap_or(&config.actor_train.data_args.template)
}

pub(crate) fn template_names(config: &Config) -> BTreeSet<&str> {
    config.tag_to_template.values().map(String::as_str).chain([default_template(config)]).collect()
}

fn expand(names: &[String], key: &str) -> Result<Vec<FileSource>, Failure> {
    let refuse = |cause: String| Failure::invalid(format!("{key}: {cause}"));
    let mut files = Vec::new();
    for path in names.iter().map(Path::new) {
        let paths =
            if path.is_dir() { folder_files(path).map_err(refuse)? } else { vec![path.to_owned()] };
        for path in paths {
            if path.exists() && !has_extension(&path, &EXTENSIONS) {
                let cause = format!(
                    "{} is not a .jsonl or .json file, and no other format is read",
                    path.display()
                );
                return Err(refuse(cause));
            }
            files.push(pin(&path).map_err(refuse)?);
        }
    }
    Ok(files)
}

fn folder_files(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let entries =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> =
        entries.map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
    paths.retain(|path| {
        let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !hidden && (has_extension(path, &EXTENSIONS) || has_extension(path, &OTHER_DATA_EXTENSIONS))
    });
    if paths.is_empty() {
        return Err(format!("the folder {} holds no .jsonl or .json file", folder.display()));
    }
    paths.sort();
    Ok(paths)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| {
        extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension))
    })
}

fn pin(path: &Path) -> Result<FileSource, String> {
    let path =
        std::path::absolute(path).map_err(|error| format!("`{}`: {error}", path.display()))?;
    let unreadable = |error| format!("cannot read {}: {error}", path.display());
    let metadata = fs::metadata(&path).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(format!("{} is not a regular file", path.display()));
    }
    if metadata.len() > FILE_GIB_MAX << 30 {
        return Err(format!("{} is larger than the limit of {FILE_GIB_MAX} GiB", path.display()));
    }
    let digest = Digest::of_file(&path).map_err(unreadable)?;
    Ok(FileSource { path, digest })
}
