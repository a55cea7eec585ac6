//! From the paths in a config to files pinned by digest.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use reroll_config::Config;
use reroll_protocol::{Digest, Failure, FileSource, Inputs, Split};
use serde_json::Value;

use crate::formats::{FILE_GIB_MAX, Format, conversion};
use crate::splits;

/// What the `datasets` library writes next to its data.
const METADATA_FILES: [&str; 2] = ["dataset_info.json", "dataset_infos.json"];

/// The training files, in the order in which they are read.
pub fn train_files(config: &Config) -> Result<Vec<FileSource>, Failure> {
    expand(&config.actor_train.data_args.file_name, "actor_train.data_args.file_name", Split::Train)
}

/// The validation files, in the order in which they are read.
pub fn validation_files(config: &Config) -> Result<Vec<FileSource>, Failure> {
    expand(
        &config.validation.data_args.file_name,
        "validation.data_args.file_name",
        Split::Validation,
    )
}

/// The first data file or folder of the config that is not on this machine.
pub fn absent_data(config: &Config) -> Option<String> {
    let of_rows =
        config.actor_train.data_args.file_name.iter().chain(&config.validation.data_args.file_name);
    let of_episodes = config.played_envs().filter_map(|(_, env)| Some(env.dataset()?.dataset_name));
    let is_there = |name: &String| matching(name).is_ok_and(|paths| paths[0].exists());
    of_rows.cloned().chain(of_episodes).find(|name| !is_there(name))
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
        let split = if args.split == "train" { Split::Train } else { Split::Validation };
        found.insert(tag.clone(), expand(&paths, &key, split)?);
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

/// Names the files of a data folder that are not read, since their names give them to another split.
pub(crate) fn split_notices(config: &Config, inputs: &Inputs) -> Vec<String> {
    let uses = [
        ("training", &config.actor_train.data_args.file_name, &inputs.train),
        ("validation", &config.validation.data_args.file_name, &inputs.validation),
    ];
    let mut notices = Vec::new();
    for (what, names, read) in uses {
        let read = BTreeSet::from_iter(read.iter().map(|file| &file.path));
        for name in names {
            let folder = std::path::absolute(name).unwrap_or_default();
            let mut unread = folder_files(&folder).unwrap_or_default();
            unread.retain(|path| !read.contains(path));
            notices.extend(unread.first().map(|first| {
                let (count, first) = (unread.len(), file_name(first));
                format!(
                    "{what} leaves out {count} file(s) of another split in {name}, such as {first}"
                )
            }));
        }
    }
    notices
}

fn expand(names: &[String], key: &str, split: Split) -> Result<Vec<FileSource>, Failure> {
    let refuse = |cause: String| Failure::invalid(format!("{key}: {cause}"));
    let mut files = Vec::new();
    for name in names {
        for path in matching(name).map_err(refuse)? {
            let paths =
                if path.is_dir() { split_files(&path, split).map_err(refuse)? } else { vec![path] };
            for path in paths {
                if path.exists() {
                    Format::of(&path).map_err(refuse)?;
                }
                files.push(pin(&path).map_err(refuse)?);
            }
        }
    }
    Ok(with_distinct_names(files))
}

/// What a shell would make of a name with wildcards, unless a file has that very name.
fn matching(name: &str) -> Result<Vec<PathBuf>, String> {
    if Path::new(name).exists() || !name.contains(['*', '?', '[']) {
        return Ok(vec![name.into()]);
    }
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let found = glob::glob_with(name, options).map_err(|error| format!("`{name}`: {error}"))?;
    let paths: Vec<_> = found.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    if paths.is_empty() { Err(format!("no file matches `{name}`")) } else { Ok(paths) }
}

/// Files of one name in several folders are named with those, so that no two rows share an id.
fn with_distinct_names(files: Vec<FileSource>) -> Vec<FileSource> {
    let mut namesakes = BTreeMap::<_, BTreeSet<_>>::new();
    for file in &files {
        namesakes.entry(file.name()).or_default().insert(file.path.clone());
    }
    let rename = |file: FileSource| {
        let all = &namesakes[&file.name()];
        let is_shared = |folder: &&Path| all.iter().all(|path| path.starts_with(folder));
        let shared = file.path.ancestors().skip(1).find(is_shared).unwrap_or(Path::new(""));
        let name = file.path.strip_prefix(shared).unwrap_or(&file.path).display().to_string();
        FileSource::named(file.path.clone(), file.digest, name)
    };
    files.into_iter().map(rename).collect()
}

fn split_files(folder: &Path, split: Split) -> Result<Vec<PathBuf>, String> {
    match splits::select(folder_files(folder)?, split) {
        (own, others) if own.is_empty() => Err(format!(
            "by their names, all files in {} belong to another split; to use one all the same, name it: {}",
            folder.display(),
            others[0].display()
        )),
        (own, _) => Ok(own),
    }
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

fn file_name(path: &Path) -> String {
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
    Ok(FileSource::new(path, digest))
}
