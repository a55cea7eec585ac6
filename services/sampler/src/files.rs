//! From the paths in a config to files pinned by digest.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use reroll_config::Config;
use reroll_protocol::{Digest, Failure, FileSource};
use serde_json::Value;

use crate::formats::{FILE_GIB_MAX, Format, conversion};

/// What the `datasets` library writes next to its data.
const METADATA_FILES: [&str; 2] = ["dataset_info.json", "dataset_infos.json"];

/// The training files, in the order in which they are read.
pub fn train_files(config: &Config) -> Result<Vec<FileSource>, Failure> {
    expand(&config.actor_train.data_args.file_name, "actor_train.data_args.file_name")
}

/// The validation files, in the order in which they are read.
pub fn validation_files(config: &Config) -> Result<Vec<FileSource>, Failure> {
    expand(&config.validation.data_args.file_name, "validation.data_args.file_name")
}

/// The files of each tag that plays `roll_math`. Those that are `known` stay as they are.
pub fn problem_files(
    config: &Config,
    mut known: BTreeMap<String, Vec<FileSource>>,
) -> Result<BTreeMap<String, Vec<FileSource>>, Failure> {
    let mut found = BTreeMap::new();
    for (tag, env) in config.played_envs() {
        let Some(args) = env.dataset() else { continue };
        if let Some(files) = known.remove(tag) {
            found.insert(tag.clone(), files);
            continue;
        }
        let (key, name) = (format!("custom_envs.{tag}.env_config.dataset_name"), args.dataset_name);
        if !Path::new(&name).exists() {
            return Err(Failure::invalid(format!(
                "{key}: there is no file or folder `{name}`; fetch a data set of the hub first, \
                 with `hf download --repo-type dataset NAME --local-dir FOLDER`"
            )));
        }
        let paths = split_paths(name, &args.split)
            .map_err(|cause| Failure::invalid(format!("{key}: {cause}")))?;
        found.insert(tag.clone(), expand(&paths, &key)?);
    }
    Ok(found)
}

/// Where the hub's layouts keep a split: `train/`, `train.jsonl` or `data/train-00000.parquet`.
fn split_paths(name: String, split: &str) -> Result<Vec<String>, String> {
    const USUAL: [&str; 6] = ["train", "test", "validation", "valid", "val", "dev"];
    let folders = [PathBuf::from(&name), Path::new(&name).join("data")];
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|it| it.path());
    let entries = BTreeSet::from_iter(entries);
    let of = |split: &str| {
        let is_split = |path: &&PathBuf| file_name(path).split(['-', '.']).next() == Some(split);
        Vec::from_iter(entries.iter().filter(is_split).map(|it| it.display().to_string()))
    };
    let others = Vec::from_iter(USUAL.into_iter().filter(|other| !of(other).is_empty()));
    match of(split) {
        paths if !paths.is_empty() => Ok(paths),
        _ if others.is_empty() => Ok(vec![name]),
        _ => Err(format!("`{name}` has no split `{split}`, but {}", others.join(", "))),
    }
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
            if path.exists() {
                Format::of(&path).map_err(refuse)?;
            }
            files.push(pin(&path).map_err(refuse)?);
        }
    }
    Ok(files)
}

fn folder_files(folder: &Path) -> Result<Vec<PathBuf>, String> {
    if let Some(shards) = saved_dataset(folder)? {
        return Ok(shards);
    }
    let entries =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> =
        entries.map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
    paths.retain(|path| {
        let name = file_name(path);
        // Passing over a format that is not read would silently train on part of the data.
        let is_data = Format::of(path).is_ok() || conversion(path).is_some();
        is_data && !name.starts_with('.') && !METADATA_FILES.contains(&&*name)
    });
    // Next to other data, a text file is a licence or a note.
    let is_text = |path: &PathBuf| Format::of(path) == Ok(Format::Text);
    if !paths.iter().all(is_text) {
        paths.retain(|path| !is_text(path));
    }
    if paths.is_empty() {
        return Err(format!("no data file lies directly in the folder {}", folder.display()));
    }
    paths.sort();
    Ok(paths)
}

/// The shards of a folder that `save_to_disk` wrote. Its other Arrow files are caches.
fn saved_dataset(folder: &Path) -> Result<Option<Vec<PathBuf>>, String> {
    let metadata = |name: &str| -> Value {
        let bytes = fs::read(folder.join(name)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    };
    if let Some(splits) = metadata("dataset_dict.json")["splits"].as_array() {
        let splits: Vec<_> = splits.iter().filter_map(Value::as_str).collect();
        return Err(format!(
            "{} holds a data set's splits; name one of the folders in it: {}",
            folder.display(),
            splits.join(", ")
        ));
    }
    let state = metadata("state.json");
    let shard = |entry: &Value| Some(folder.join(entry["filename"].as_str()?));
    let shards = state["_data_files"].as_array().filter(|shards| !shards.is_empty());
    Ok(shards.and_then(|shards| shards.iter().map(shard).collect()))
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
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
