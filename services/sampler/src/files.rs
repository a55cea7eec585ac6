//! From the paths in a config to files pinned by digest.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use reroll_config::{Config, DataArgs};
use reroll_protocol::{Digest, Failure, FileSource, Inputs, Split};
use serde_json::Value;
use walkdir::WalkDir;

use crate::formats::{FILE_GIB_MAX, Format, conversion};
use crate::splits::{self, Part, has_split};

/// What the `datasets` library writes next to its data.
const METADATA_FILES: [&str; 4] =
    ["dataset_dict.json", "dataset_info.json", "dataset_infos.json", "state.json"];
/// As in `SUBSET/data/SPLIT/FILE`.
const DEPTH_MAX: usize = 4;

/// The training files, in the order in which they are read.
pub fn train_files(config: &Config) -> Result<Vec<FileSource>, Failure> {
    let args = &config.actor_train.data_args;
    expand(&args.file_name, "actor_train.data_args.file_name", part(args, Split::Train))
}

/// The validation files, in the order in which they are read.
pub fn validation_files(config: &Config) -> Result<Vec<FileSource>, Failure> {
    let args = config.val_data_args();
    expand(&args.file_name, "validation.data_args.file_name", part(&args, Split::Validation))
}

fn part(args: &DataArgs, usage: Split) -> Part<'_> {
    Part { usage, named: args.split.as_deref(), subset: args.subset.as_deref() }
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
        let usage = if args.split == "train" { Split::Train } else { Split::Validation };
        // The split has a default here, which must not rule out a folder whose files name none.
        let named = Part { usage, named: Some(&args.split), subset: None };
        let has_no_splits =
            folder_files(name.as_ref()).is_ok_and(|it| !it.iter().any(|it| has_split(it)));
        let names = std::slice::from_ref(&name);
        let files = expand(names, &key, named).or_else(|failure| match has_no_splits {
            true => expand(names, &key, Part { named: None, ..named }),
            false => Err(failure),
        });
        found.insert(tag.clone(), files?);
    }
    Ok(found)
}

/// The user's own chat templates, by the names that the config gives them.
pub fn template_files(config: &Config) -> Result<BTreeMap<String, FileSource>, Failure> {
    let files = config.templates().into_iter().filter(|name| name.ends_with(".jinja"));
    let pinned = |name: &str| {
        pin(Path::new(name)).map_err(|cause| Failure::invalid(format!("chat template: {cause}")))
    };
    files.map(|name| Ok((name.to_owned(), pinned(name)?))).collect()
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
            unread.retain(|path| !read.contains(&folder.join(path)));
            notices.extend(unread.first().map(|first| {
                let (count, first) = (unread.len(), first.display());
                format!(
                    "{what} leaves out {count} file(s) of another split in {name}, such as {first}"
                )
            }));
        }
    }
    notices
}

fn expand(names: &[String], key: &str, part: Part<'_>) -> Result<Vec<FileSource>, Failure> {
    let refuse = |cause: String| Failure::invalid(format!("{key}: {cause}"));
    let mut files = Vec::new();
    for name in names {
        for path in matching(name).map_err(refuse)? {
            let paths = if path.is_dir() {
                split_files(&path, folder_files(&path).map_err(refuse)?, part).map_err(refuse)?
            } else if is_on_hub(name) {
                hub_files(name, part).map_err(|it| Failure::new(it.kind, format!("{key}: {it}")))?
            } else {
                vec![path]
            };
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

/// `OWNER/NAME`, unless it looks like a mistyped path, which is no business of the hub's.
fn is_on_hub(name: &str) -> bool {
    let is_path = |owner: &str| Path::new(owner).exists() || is_data(name.as_ref());
    reroll_text::is_hub_name(name) && name.split_once('/').is_some_and(|(owner, _)| !is_path(owner))
}

/// Downloads only the files of `part`.
fn hub_files(name: &str, part: Part<'_>) -> Result<Vec<PathBuf>, Failure> {
    let hub = reroll_text::Hub::from_env()?;
    let dataset = hub.dataset(name)?;
    let all = match &dataset.files {
        Some(listed) => Ok(data_files(listed.iter().map(PathBuf::from).collect(), true)),
        None => folder_files(&dataset.folder),
    };
    let chosen =
        all.and_then(|all| split_files(name.as_ref(), all, part)).map_err(Failure::invalid)?;
    let fetch = |path: PathBuf| {
        let file = path.strip_prefix(name).unwrap_or(&path);
        dataset.fetch(&file.to_string_lossy())?;
        Ok(dataset.folder.join(file))
    };
    chosen.into_iter().map(fetch).collect()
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

fn split_files(folder: &Path, all: Vec<PathBuf>, part: Part<'_>) -> Result<Vec<PathBuf>, String> {
    if all.is_empty() {
        return Err(format!("no data file lies in {}", folder.display()));
    }
    let chosen =
        splits::select(all, part).map_err(|cause| format!("{}: {cause}", folder.display()))?;
    Ok(chosen.into_iter().map(|path| folder.join(path)).collect())
}

/// The data files of a folder, by their paths from it.
fn folder_files(folder: &Path) -> Result<Vec<PathBuf>, String> {
    if let Some(shards) = saved_dataset(folder) {
        return Ok(shards);
    }
    let within = |depth| {
        let walk =
            WalkDir::new(folder).follow_links(true).min_depth(1).max_depth(depth).into_iter();
        let mut paths = Vec::new();
        for entry in walk.filter_entry(|it| !it.file_name().to_string_lossy().starts_with('.')) {
            let entry =
                entry.map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
            // Saving a data set again leaves the shards that it no longer has.
            let shards = entry.path().parent().and_then(saved_dataset);
            if shards.is_none_or(|all| all.iter().any(|it| it == entry.file_name())) {
                paths.extend(entry.path().strip_prefix(folder).map(Path::to_owned));
            }
        }
        Ok(data_files(paths, false))
    };
    within(1).and_then(|direct| if direct.is_empty() { within(DEPTH_MAX) } else { Ok(direct) })
}

/// Passing over a format that is not read would silently train on part of the data.
fn is_data(path: &Path) -> bool {
    Format::of(path).is_ok() || conversion(path).is_some()
}

/// A repository often has more beside its splits, such as results.
fn data_files(mut paths: Vec<PathBuf>, is_repository: bool) -> Vec<PathBuf> {
    paths.retain(|path| {
        let name = file_name(path);
        let is_cache = name.starts_with("cache-") && name.ends_with(".arrow");
        is_data(path) && !METADATA_FILES.contains(&&*name) && !is_cache
    });
    // Next to other data, a text file is a licence or a note.
    let is_text = |path: &PathBuf| Format::of(path) == Ok(Format::Text);
    if !paths.iter().all(is_text) {
        paths.retain(|path| !is_text(path));
    }
    if is_repository && paths.iter().any(|path| has_split(path)) {
        paths.retain(|path| has_split(path) || path.components().count() > 1);
    }
    paths.sort();
    paths
}

/// The shards of a folder that `save_to_disk` wrote. Its other Arrow files are caches.
fn saved_dataset(folder: &Path) -> Option<Vec<PathBuf>> {
    let state: Value = serde_json::from_slice(&fs::read(folder.join("state.json")).ok()?).ok()?;
    let shards = state["_data_files"].as_array().filter(|shards| !shards.is_empty())?;
    shards.iter().map(|entry| Some(entry["filename"].as_str()?.into())).collect()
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
